"""Models of transformers' that take a batch of texts or images, and answer in one call."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from executorch_aoti._compat.trees import tree_map_only
from executorch_aoti._running.tasks.task import LARGEST_BATCH
from executorch_aoti._sources.tasks.common import Part

EXAMPLES = ["The quick brown fox jumps over the lazy dog.", "Hello."]


def seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def for_text(model: Any, tokenizer: Any, length: int, is_filled: bool = False) -> Part:
    """With `is_filled`, every text is padded to `length`."""
    padding, most = ("max_length", length) if is_filled else (True, length - 1)
    batch = tokenizer(
        EXAMPLES, padding=padding, truncation=True, max_length=most, return_tensors="pt"
    )
    takes, device = inspect.signature(model.forward).parameters, next(model.parameters()).device
    inputs = {name: batch[name].to(device) for name in takes if name in batch}
    return _part(model, inputs, {} if is_filled else {1: Dim("length", min=1, max=length)})


def for_images(model: Any, shape: tuple[int, ...]) -> Part:
    images = torch.randn(2, *shape, generator=seeded())
    return _part(model, {"pixel_values": images.to(model.device)}, {})


def _part(model: Any, inputs: dict[str, Tensor], sizes: dict[int, Any]) -> Part:
    sizes = {0: Dim("batch", min=1, max=LARGEST_BATCH), **sizes}
    module = _InFloat32(model, list(inputs)) if hasattr(model, "config") else model
    return Part(module.eval(), inputs, sizes)


class _InFloat32(nn.Module):
    """Whatever type the model computes in, its callers need none that NumPy lacks."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model = model
        options = {"use_cache": False} if getattr(model.config, "use_cache", False) else {}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        ordered = [name for name in inspect.signature(model.forward).parameters if name in names]
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in ordered])

        def forward(*args: Tensor, **kwargs: Tensor) -> Any:
            inputs = _as(model.dtype, dict(signature.bind(*args, **kwargs).arguments))
            return _as(torch.float32, model(**inputs, **options))

        forward.__signature__ = signature  # type: ignore[attr-defined]
        self.forward = forward


def _as(dtype: torch.dtype, values: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, values)
