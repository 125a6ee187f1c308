"""Writes a wheel. No date, owner or order of this machine gets into the archive."""

import base64
import csv
import hashlib
import io
import stat
import zipfile
from collections.abc import Container, Mapping
from pathlib import Path


def _listing(files: Mapping[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
        rows.writerow([name, f"sha256={digest.decode()}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


def write_wheel(
    path: Path, files: Mapping[str, bytes], programs: Container[str] = (), *, compress: bool = True
) -> Path:
    """The RECORD is written anew. `programs` are the files that may be executed."""
    info = "-".join(path.name.split("-")[:2]) + ".dist-info"
    names = sorted(
        files.keys() - {f"{info}/RECORD"}, key=lambda name: (name.startswith(info), name)
    )
    contents = {name: files[name] for name in names}
    contents[f"{info}/RECORD"] = _listing(contents, f"{info}/RECORD")
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, whose modes these are
            entry.external_attr = (stat.S_IFREG | (0o755 if name in programs else 0o644)) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED)
    return path
