"""Models of transformers' that take a batch of texts or images, and answer in one call."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from executorch_aoti._compat.trees import tree_map_only
from executorch_aoti._sources.recipe import Recipe, checked_length

_LARGEST_BATCH = 64
_USUAL_LENGTH = 512
_EXAMPLES = ["The quick brown fox jumps over the lazy dog.", "Hello."]


def for_text(model: Any, tokenizer: Any, max_length: int | None) -> Recipe:
    # RoBERTa's first positions are not a token's, which only its tokenizer says.
    limits = getattr(model.config, "max_position_embeddings", 0), tokenizer.model_max_length
    length = checked_length(max_length, min(filter(None, limits)), _USUAL_LENGTH)
    batch = tokenizer(
        _EXAMPLES, padding=True, truncation=True, max_length=length - 1, return_tensors="pt"
    )
    takes = inspect.signature(model.forward).parameters
    inputs = {name: value.to(model.device) for name, value in batch.items() if name in takes}
    return _recipe(model, inputs, {1: Dim("length", min=1, max=length)})


def for_images(model: Any, shape: tuple[int, ...]) -> Recipe:
    images = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    return _recipe(model, {"pixel_values": images.to(model.device)}, {})


def _recipe(model: Any, inputs: dict[str, Tensor], sizes: dict[int, Any]) -> Recipe:
    sizes = {0: Dim("batch", min=1, max=_LARGEST_BATCH), **sizes}
    wrapped = _InFloat32(model, list(inputs)).eval()
    return Recipe(
        {"model": wrapped, "kwargs": inputs, "dynamic_shapes": dict.fromkeys(inputs, sizes)}
    )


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
