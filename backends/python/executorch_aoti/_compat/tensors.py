"""Tensors without data, and what torch keeps private of tensors and modules."""

from typing import Any

from torch import Tensor, nn
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily

__all__ = ["FakeTensor", "FakeTensorMode", "suggest_memory_format", "unset_fake_temporarily"]


def writes_to(tensor: Tensor) -> int:
    """A count that grows with each change in place."""
    return tensor._version


def buffer_table(module: nn.Module) -> dict[str, Any]:
    """The module's own dict, so that a change to it changes the module."""
    return module._buffers


def parameter_table(module: nn.Module) -> dict[str, Any]:
    return module._parameters
