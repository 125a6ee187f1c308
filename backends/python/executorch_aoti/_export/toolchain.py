"""The toolkit and compiler that the install chose, so that export works in a new shell."""

import contextlib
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


@contextlib.contextmanager
def applied(device: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, recorded_environment()))
        compiler = os.environ.get("CXX") or "g++"
        if not shutil.which(compiler):
            raise Error(
                f"export compiles C++, and {compiler} was not found. Install it, or set CXX"
            )
        cache = os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")
        for variable, folder in (
            ("TMPDIR", tempfile.gettempdir()),
            ("TORCHINDUCTOR_CACHE_DIR", cache),
        ):
            if re.search(r"[\s'\"\\]", folder):
                raise Error(
                    f"torch cannot compile in {folder}, whose path has a space or a quote. "
                    f"Set {variable} to a folder without one"
                )
        # torch read these variables when it was imported.
        stack.enter_context(config.patch({"cpp.cxx": (None, compiler)}))
        home = os.environ.get("CUDA_HOME") or cpp_extension.CUDA_HOME
        if device == "cuda" and not home:
            raise Error("export needs the CUDA toolkit's headers. Set CUDA_HOME, or install again")
        stack.enter_context(mock.patch.object(cpp_extension, "CUDA_HOME", home))
        yield
