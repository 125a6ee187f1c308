"""The toolkit and compiler that the install chose, so that export works in a new shell."""

import contextlib
import functools
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from torch._inductor import config
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.utils import cpp_extension

from executorch_aoti._errors import Error

_RECORD = Path(sys.prefix, "share", "buildkit", "toolchain.json")
_SEARCH_PATHS = ("PATH", "LIBRARY_PATH")


def recorded_environment() -> dict[str, str]:
    """The install's variables, where the user has not set them."""
    recorded = json.loads(_RECORD.read_bytes())["env"] if _RECORD.exists() else {}
    return {
        name: os.pathsep.join(filter(None, (value, os.environ.get(name))))
        if name in _SEARCH_PATHS
        else os.environ.get(name) or value
        for name, value in recorded.items()
    }


@functools.cache
def _plainly_named(folder: str) -> str:
    """torch's compile commands split at a space or a quote, so such a folder gets another name.

    The descriptor stays open, since torch remembers paths from one export to the next.
    """
    if not re.search(r"[\s'\"\\]", folder):
        return folder
    return f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"


@contextlib.contextmanager
def applied(device: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, recorded_environment()))
        compiler = os.environ.get("CXX") or "g++"
        if not shutil.which(compiler):
            raise Error(
                f"export compiles C++, and {compiler} was not found. Install it, or set CXX"
            )
        temporary = _plainly_named(tempfile.gettempdir())
        os.environ.update(TMPDIR=temporary, TORCHINDUCTOR_CACHE_DIR=_plainly_named(cache_dir()))
        stack.enter_context(mock.patch.object(tempfile, "tempdir", temporary))
        # torch read these variables when it was imported.
        stack.enter_context(config.patch({"cpp.cxx": (None, compiler)}))
        home = os.environ.get("CUDA_HOME") or cpp_extension.CUDA_HOME
        if device == "cuda" and not home:
            raise Error("export needs the CUDA toolkit's headers. Set CUDA_HOME, or install again")
        stack.enter_context(mock.patch.object(cpp_extension, "CUDA_HOME", home))
        yield
