"""Every C++ compiler on the machine, known by its number and not by its name or product year."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from buildkit.data.facts import Compiler
from buildkit.data.settings import CUDA_HOST_SETTINGS, CXX_SETTINGS
from buildkit.probing.named_programs import read_program
from buildkit.probing.running import all_on_path, ask, side_by_side

_NAMES = ("cl",) if os.name == "nt" else ("g++", "c++", "g++-[0-9]*", "clang++", "clang++-[0-9]*")
_LAUNCHERS = ("ccache", "sccache")


def identify(compiler: Compiler, text: str) -> Compiler:
    """Reads predefined macros, which no language setting changes; or else a banner."""
    macros = dict(re.findall(r"^#define (\w+) (\d{1,4})$", text, re.MULTILINE))
    if major := macros.get("__clang_major__"):
        return replace(
            compiler, family="clang", version=f"{major}.{macros.get('__clang_minor__', 0)}"
        )
    if major := macros.get("__GNUC__"):
        return replace(compiler, family="gcc", version=f"{major}.{macros.get('__GNUC_MINOR__', 0)}")
    if "Microsoft" in text and (found := re.search(r"\b(\d\d\.\d\d)\.\d{4,}", text, re.ASCII)):
        return replace(compiler, family="msvc", version=found[1])
    if found := re.search(r"clang\D{1,20}(\d{1,3}\.\d{1,3})", text):
        return replace(compiler, family="clang", version=found[1])
    if found := re.search(r"[gc]\+\+\S{0,20} \(.{0,200}\) (\d{1,3}\.\d{1,3})", text):
        return replace(compiler, family="gcc", version=found[1])
    return compiler


def _describe(compiler: Compiler) -> Compiler:
    if Path(compiler.path).stem.lower() == "cl":
        return identify(compiler, ask([compiler.path]).text)
    answer = ask([compiler.path, "-dM", "-E", "-x", "c++", os.devnull])
    if answer.status != 0:  # half installed, perhaps: the test compile will say what is wrong
        answer = ask([compiler.path, "--version"], limit=3)
    return identify(compiler, answer.text) if answer.status == 0 else compiler


def _named(setting: str, value: str) -> Compiler:
    named = read_program(setting, value)
    return Compiler(named.path, None, origin=setting, flags=named.flags, launcher=named.launcher)


def _visual_studios() -> Iterator[Compiler]:
    """Each toolset of each installation: an older one often lies beside the newest."""
    installer = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer")
    vswhere = shutil.which("vswhere", path=installer) or shutil.which("vswhere")
    if vswhere is None:
        return
    query = ["-products", "*", "-prerelease", "-utf8", "-property", "installationPath"]
    for line in filter(None, ask([vswhere, *query]).text.splitlines()):
        script = Path(line, "VC/Auxiliary/Build/vcvarsall.bat")
        for toolset in sorted(Path(line, "VC/Tools/MSVC").glob("*"), reverse=True):
            if cl := shutil.which("cl", path=toolset / "bin/Hostx64/x64"):
                setup = (str(script), "x64", f"-vcvars_ver={toolset.name}")
                yield Compiler(cl, None, origin="search", setup=setup)


def probe_compilers(settings: Mapping[str, str]) -> tuple[Compiler, ...]:
    """Those that a setting names, then the default one, then the rest; each found one once."""
    names = (*CXX_SETTINGS, *CUDA_HOST_SETTINGS)
    named = [_named(name, settings[name]) for name in names if settings.get(name, "").strip()]
    found = [Compiler(str(path), None) for name in _NAMES for path in all_on_path(name)]
    unique: dict[tuple[Path, str], Compiler] = {}
    for compiler in (*found, *_visual_studios()):
        real = Path(compiler.path).resolve()
        masquerade = Path(compiler.path).name if real.stem in _LAUNCHERS else ""
        first = unique.setdefault((real, masquerade), compiler)
        unique[real, masquerade] = replace(first, setup=first.setup or compiler.setup)
    for index, compiler in enumerate(named):
        if twin := unique.get((Path(compiler.path).resolve(), "")):
            named[index] = replace(compiler, setup=twin.setup)
    return tuple(side_by_side(_describe, [*named, *unique.values()]))


def msvc_variables(setup: tuple[str, ...]) -> dict[str, str]:
    """The variables that vcvarsall.bat sets: without them, Ninja finds no headers or libraries."""
    if not setup:
        return {}
    # The path travels in a variable, so that cmd.exe takes none of its characters for syntax.
    command = f'cmd.exe /d /s /c "chcp 65001 >nul & "%VCVARS%" {" ".join(setup[1:])} >nul && set"'
    answer = ask(command, limit=120, env={"VCVARS": setup[0]})
    found = re.findall(r"^(PATH|INCLUDE|LIB|LIBPATH)=(.*)$", answer.text, re.MULTILINE | re.I)
    return {name.upper(): value for name, value in found}
