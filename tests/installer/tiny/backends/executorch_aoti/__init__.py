import ctypes
from importlib import import_module, util
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name("libtiny.so")))
_library.executorch_aoti_built_for.restype = ctypes.c_char_p
_torch, _executorch = _library.executorch_aoti_built_for().decode().split()
if _executorch != import_module("executorch").VERSION or (
    util.find_spec("torch") and _torch != import_module("torch").VERSION
):
    raise ImportError("built for another torch or executorch")
