"""Gives a compiled wheel what is known only afterwards: version, requirements, tag and record.

No date, owner or order of this machine gets into the archive.
"""

import base64
import csv
import hashlib
import io
import re
import stat
import zipfile
from collections.abc import Mapping
from pathlib import Path

from buildkit.data import wheel_record
from buildkit.data.wheel_record import Record


def _metadata(text: str, record: Record) -> str:
    head, _, description = text.replace("\r\n", "\n").partition("\n\n")
    ours = [f"Requires-Dist: {each}" for each in record.requires]
    ours += ["Provides-Extra: export", f'Requires-Dist: torch=={record.torch}; extra == "export"']
    lines = [
        f"Version: {record.version}" if line.startswith("Version:") else line
        for line in head.splitlines()
        if line not in ours  # the project's own requirements, or an earlier packing's
    ]
    return "\n".join([*lines, *ours, "", description])


def _listing(files: Mapping[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
        rows.writerow([name, f"sha256={digest.decode()}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


def pack(
    compiled: Path,
    record: Record,
    folder: Path,
    platform: str | None = None,
    added: Mapping[str, bytes] | None = None,
) -> Path:
    """Only a wheel that is to travel is compressed."""
    project, version, python, abi, own_platform = compiled.stem.split("-")
    stem, tag = f"{project}-{record.version}", f"{python}-{abi}-{platform or own_platform}"
    files, programs = dict(added or {}), set()
    with zipfile.ZipFile(compiled) as archive:
        for entry in archive.infolist():
            name = re.sub(rf"^{re.escape(f'{project}-{version}')}(?=\.)", stem, entry.filename)
            files[name] = archive.read(entry)
            if entry.external_attr >> 16 & stat.S_IXUSR:
                programs.add(name)

    info = f"{stem}.dist-info"
    del files[f"{info}/RECORD"]
    files[f"{info}/METADATA"] = _metadata(files[f"{info}/METADATA"].decode(), record).encode()
    files[f"{info}/WHEEL"] = re.sub(
        rb"(?m)^Tag: \S+", f"Tag: {tag}".encode(), files[f"{info}/WHEEL"]
    )
    files = dict(sorted(files.items(), key=lambda item: (item[0].startswith(info), item[0])))
    files[f"{info}/{wheel_record.FILE}"] = record.to_json().encode()
    files[f"{info}/RECORD"] = _listing(files, f"{info}/RECORD")

    wheel = folder / f"{stem}-{tag}.whl"
    method = zipfile.ZIP_DEFLATED if record.portable else zipfile.ZIP_STORED
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, whose modes these are
            entry.external_attr = (stat.S_IFREG | (0o755 if name in programs else 0o644)) << 16
            archive.writestr(entry, data, method)
    return wheel
