"""Arrays of any framework to and from DLPack, without importing a framework that is not in use."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from executorch_aoti._compat.running import current_stream
from executorch_aoti._errors import InputError

_DLPACK_CUDA = 2
_LEGACY_DEFAULT_STREAM = 1  # DLPack's name for it, and CUDA's handle too.

Wrap = Callable[[Any], Any]


def unwrap(inputs: Sequence[Any]) -> tuple[list[object], int, Wrap]:
    """The native arguments, the stream that they are ready on, and how to wrap each output."""
    torch = sys.modules.get("torch")
    arguments: list[object] = []
    torch_stream = _torch_stream(torch, inputs)
    stream = 0
    wrap: Wrap | None = None
    for value in inputs:
        if torch is not None and isinstance(value, torch.Tensor):
            if not stream and torch_stream and value.is_cuda:
                stream, wrap = torch_stream, _to_torch
            arguments.append(_torch_capsule(torch, value, len(arguments)))
            wrap = wrap or _to_torch
        elif isinstance(value, list | tuple | dict):
            raise InputError(
                f"input {len(arguments)} is a {type(value).__name__}, but a program takes each "
                "tensor as an argument of its own, in the order of the export's examples. Unpack "
                "it, load with structured=True, or make numbers a tensor"
            )
        elif not hasattr(value, "__dlpack__"):
            arguments.append(value)
        elif value.__dlpack_device__()[0] == _DLPACK_CUDA:
            if not stream:
                stream, wrap = torch_stream or _LEGACY_DEFAULT_STREAM, _wrapper_for(value)
            arguments.append(value.__dlpack__(stream=stream))
        else:
            arguments.append(value)
            wrap = wrap or _wrapper_for(value)
    return arguments, stream, wrap or (_to_numpy if torch is None else _to_torch)


def follows_stream(wrap: Wrap) -> bool:
    """Another framework may use outputs on any stream, and DLPack says that they must be ready."""
    return wrap is _to_torch


def _torch_stream(torch: Any, inputs: Sequence[Any]) -> int:
    """The stream of torch's GPU inputs, or 0. Other frameworks are asked to be ready on it too."""
    for value in inputs if torch is not None else ():
        if isinstance(value, torch.Tensor) and value.is_cuda:
            return current_stream(value) or _LEGACY_DEFAULT_STREAM
    return 0


def _torch_capsule(torch: Any, tensor: Any, index: int) -> object:
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    try:
        return torch.utils.dlpack.to_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise InputError(
            f"input {index} is not a dense tensor on the CPU or a CUDA GPU: {error}"
        ) from None


def _to_torch(array: Any) -> Any:
    return sys.modules["torch"].utils.dlpack.from_dlpack(array.__dlpack__())


def _to_numpy(array: Any) -> Any:
    import numpy

    try:
        return numpy.from_dlpack(array)
    except (BufferError, RuntimeError):
        raise InputError(
            "NumPy cannot hold this model's output, which is probably bfloat16. "
            "Pass torch tensors, or export a model that returns float32"
        ) from None


def _wrapper_for(example: Any) -> Wrap:
    package = type(example).__module__.partition(".")[0]
    if package == "numpy":
        return _to_numpy
    standard = getattr(example, "__array_namespace__", None)
    namespace = standard() if standard else sys.modules.get(package)
    wrap: Wrap = getattr(namespace, "from_dlpack", lambda array: array)
    return wrap
