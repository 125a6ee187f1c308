import ctypes
from pathlib import Path

import executorch
import torch

_library = ctypes.CDLL(str(Path(__file__).with_name("libtiny.so")))
_library.executorch_aoti_built_for.restype = ctypes.c_char_p
if _library.executorch_aoti_built_for().decode() != f"{torch.VERSION} {executorch.VERSION}":
    raise ImportError("built for another torch or executorch")
