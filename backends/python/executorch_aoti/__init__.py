"""Export PyTorch models for ExecuTorch, and run them without libtorch.

Importing this package also registers its delegates with `executorch.runtime`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from executorch_aoti import _build
from executorch_aoti._errors import Error, InputError, ModelError, OutOfMemoryError
from executorch_aoti._module import Method, Module, Pending, load

if TYPE_CHECKING:
    from executorch_aoti._export import CudaPartitioner, HostPartitioner, export
    from executorch_aoti._running.generation import Generator
    from executorch_aoti._running.pipelines import pipeline
    from executorch_aoti._sources.pretrained import export_pretrained

__all__ = [
    "CudaPartitioner",
    "Error",
    "Generator",
    "HostPartitioner",
    "InputError",
    "Method",
    "ModelError",
    "Module",
    "OutOfMemoryError",
    "Pending",
    "export",
    "export_pretrained",
    "load",
    "pipeline",
]
_HOMES = {
    "Generator": "_running.generation",
    "export_pretrained": "_sources.pretrained",
    "pipeline": "_running.pipelines",
}

_build.refuse_if_stale()
_build.register_backends()


def __getattr__(name: str) -> object:
    # The exporter's names need torch, and running a model does not.
    if name in __all__:
        return getattr(import_module(f"executorch_aoti.{_HOMES.get(name, '_export')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
