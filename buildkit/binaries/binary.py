"""What a shared library or program needs and offers, read from ELF or PE without loading it."""

import io
import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pefile  # type: ignore[import-untyped]
from elftools.elf.elffile import ELFFile

from buildkit.binaries.cursor import Malformed
from buildkit.data.contract import MAX_ITEMS, MAX_TEXT_BYTES

Version = tuple[int, ...]

_MAX_VERSIONS = 256
_LOCAL, _WEAK = 0, 2
_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", 0x8664: "x86_64", 0xAA64: "aarch64"}


@dataclass(frozen=True)
class Binary:
    platform: str  # as the compatibility table spells it: "linux-x86_64"
    needed: tuple[str, ...] = ()
    run_paths: tuple[str, ...] = ()
    imports: frozenset[str] = frozenset()  # without the weak ones, which may stay unresolved
    exports: frozenset[str] = frozenset()
    versions_needed: frozenset[str] = frozenset()  # "GLIBC_2.34"
    versions_defined: frozenset[str] = frozenset()
    is_program: bool = False
    hands_run_path_on: bool = False  # to the libraries that it loads: RPATH does, and RUNPATH not


def newest(family: str, versions: Iterable[str]) -> Version:
    """The highest symbol version of a family such as "GLIBCXX", or () if there is none."""
    found = (re.fullmatch(rf"{family}_(\d{{1,4}}(?:\.\d{{1,4}})*)", name) for name in versions)
    return max((tuple(map(int, each[1].split("."))) for each in found if each), default=())


def is_binary(head: bytes) -> bool:
    return head.startswith((b"\x7fELF", b"MZ"))


def read_binary(image: memoryview, *, symbols: bool = True) -> Binary:
    """Reading the symbols takes most of the time, so they can be left out."""
    if not is_binary(bytes(image[:4])):
        raise Malformed("is neither an ELF nor a PE binary")
    read = _read_pe if bytes(image[:2]) == b"MZ" else _read_elf
    try:
        return read(image, symbols)
    except Exception as error:  # on damaged input both libraries raise nearly anything
        raise Malformed(f"is a damaged binary ({type(error).__name__}: {error})") from error


def _symbols(table: Any) -> Iterator[tuple[str, bool, bool]]:
    """Each name, whether it is defined, and whether it is weak.

    pyelftools would take ten seconds over libtorch's.
    """
    names = table.stringtable.data()
    for at, info, section in islice(struct.iter_unpack("<IBxH16x", table.data()), MAX_ITEMS):
        name = names[at : names.index(0, at, at + MAX_TEXT_BYTES)]
        if name and info >> 4 != _LOCAL:
            yield name.decode(errors="replace"), section != 0, info >> 4 == _WEAK


def _read_elf(image: memoryview, with_symbols: bool) -> Binary:
    # A library of half a gigabyte is read in place, since a mapping is a stream too.
    whole = isinstance(image.obj, mmap.mmap) and len(image.obj) == len(image)
    stream: Any = image.obj if whole else io.BytesIO(image)
    elf: Any = ELFFile(stream)

    def sections(kind: str) -> list[Any]:
        return list(islice(elf.iter_sections(kind), 1))

    tags = [tag for table in sections("SHT_DYNAMIC") for tag in islice(table.iter_tags(), 4096)]
    tables = sections("SHT_DYNSYM") if with_symbols and elf.elfclass == 64 else []
    symbols = [symbol for table in tables for symbol in _symbols(table)]

    def versions(kind: str) -> frozenset[str]:
        return frozenset(
            version.name
            for table in sections(kind)
            for _, entries in islice(table.iter_versions(), _MAX_VERSIONS)
            for version in islice(entries, _MAX_VERSIONS)
        )

    can_start = elf["e_type"] == "ET_EXEC" or elf.get_section_by_name(".interp") is not None
    return Binary(
        platform=f"linux-{_MACHINES.get(elf['e_machine'], elf['e_machine'])}",
        needed=tuple(tag.needed for tag in tags if hasattr(tag, "needed")),
        run_paths=tuple(
            path
            for tag in tags
            for name in ("rpath", "runpath")
            if hasattr(tag, name)
            for path in getattr(tag, name).split(":")
        ),
        imports=frozenset(name for name, defined, weak in symbols if not (defined or weak)),
        exports=frozenset(name for name, defined, _ in symbols if defined),
        versions_needed=versions("SHT_GNU_verneed"),
        versions_defined=versions("SHT_GNU_verdef"),
        hands_run_path_on=any(hasattr(tag, "rpath") for tag in tags),
        is_program=can_start and not any(hasattr(tag, "soname") for tag in tags),
    )


def _read_pe(image: memoryview, with_symbols: bool) -> Binary:
    pe = pefile.PE(data=bytes(image), fast_load=True)
    tables = ("IMPORT", "EXPORT") if with_symbols else ("IMPORT",)
    pe.parse_data_directories(
        [pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{name}"] for name in tables]
    )
    imported = getattr(pe, "DIRECTORY_ENTRY_IMPORT", [])
    exported = pe.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(pe, "DIRECTORY_ENTRY_EXPORT") else []
    return Binary(
        platform=f"windows-{_MACHINES.get(pe.FILE_HEADER.Machine, pe.FILE_HEADER.Machine)}",
        needed=tuple(entry.dll.decode().lower() for entry in imported),
        imports=frozenset(
            symbol.name.decode()
            for entry in (imported if with_symbols else [])
            for symbol in entry.imports
            if symbol.name
        ),
        exports=frozenset(symbol.name.decode() for symbol in exported if symbol.name),
        is_program=not pe.FILE_HEADER.IMAGE_FILE_DLL,
    )
