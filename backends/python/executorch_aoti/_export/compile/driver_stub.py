"""Something for `-lcuda` to link against.

NVIDIA's wheels have no stub of the driver library, and WSL 2 and containers keep the real one
where the linker does not look, or only as libcuda.so.1.
"""

import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

from executorch_aoti._errors import Error


def folder_with_stub(header: Path, compiler: str, cache: Path) -> Path:
    """It defines all that cuda.h names: a linker drops a library of which nothing is used."""
    names = sorted(set(re.findall(r"\bcu[A-Z]\w+", header.read_text(errors="replace"))))
    source = "".join(f'extern "C" void {name}() {{}}\n' for name in names)
    folder = cache / hashlib.sha256(f"{compiler}{source}".encode()).hexdigest()[:16]
    if not (folder / "libcuda.so").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "libcuda.so")
            command = [compiler, "-shared", "-fPIC", "-fvisibility=default", "-nostdlib"]
            command += ["-Wl,-soname,libcuda.so.1", "-x", "c++", "-", "-o", str(draft)]
            done = subprocess.run(
                command, input=source, capture_output=True, text=True, errors="replace"
            )
            if done.returncode:
                raise Error(f"{compiler} cannot build a library: {done.stderr.strip()[:500]}")
            draft.replace(folder / draft.name)
    return folder
