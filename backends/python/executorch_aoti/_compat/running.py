"""What running a model needs of a torch that its caller has imported. This imports none."""

import sys
from typing import Any


def current_stream(tensor: Any) -> int:
    """On that tensor's GPU. The public current_stream() takes ten times as long."""
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(tensor.get_device())
    return stream


def loaded_trees() -> Any:
    """torch's module for nested containers, or None."""
    return sys.modules.get("torch.utils._pytree")
