"""Models such as CLIP and SigLIP: an encoder for images, and one for texts."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from executorch_aoti._errors import InputError
from executorch_aoti._running.tasks.vision import ZeroShotImageClassification
from executorch_aoti._sources import encoders, loading
from executorch_aoti._sources.recipe import Recipe, checked_length
from executorch_aoti._sources.tasks import common, image, pixels, reading
from executorch_aoti._sources.tasks.common import NoTask, Part

_SIGLIP_LENGTH = 64


def _unit(output: Any) -> Tensor:
    vectors = output if isinstance(output, Tensor) else output.pooler_output
    return nn.functional.normalize(vectors.float(), dim=-1)


class _Images(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, pixel_values: Tensor) -> Tensor:
        return _unit(self.model.get_image_features(pixel_values.to(self.model.dtype)))


class _Texts(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        return _unit(self.model.get_text_features(input_ids, attention_mask=attention_mask))


def recipe(model: Any, tokenizer: Any, processor: Any, max_length: int | None) -> Recipe:
    try:
        return _recipe(model, tokenizer, processor, max_length)
    except NoTask as refusal:
        name = type(model).__name__
        raise InputError(f"{name} cannot be exported: {refusal}. {loading.OWN_FUNCTION}") from None


@torch.no_grad()
def _recipe(model: Any, tokenizer: Any, processor: Any, max_length: int | None) -> Recipe:
    framing, prepare = pixels.matched(processor)
    if not image.has_one_size(framing):
        raise NoTask("its processor gives images of many sizes")
    shape = image.shape_for(model.config.vision_config, processor)
    images = dataclasses.replace(encoders.for_images(model, shape), module=_Images(model))

    is_siglip = "siglip" in model.config.model_type
    limit = reading.limit_of(model.config.text_config, tokenizer)
    length = _SIGLIP_LENGTH if is_siglip else checked_length(max_length, limit, 512)
    if max_length not in (None, length):
        raise InputError(f"this model's texts always have {length} tokens. Leave the length out")
    texts = encoders.for_text(_Texts(model), tokenizer, length, is_filled=is_siglip)
    padding = reading.harmless_padding(texts, tokenizer.pad_token_id, model.dtype)

    scale = float(getattr(model, "logit_scale", torch.zeros(())).exp())
    bias = float(getattr(model, "logit_bias", 0))
    cosines = images.first_output() @ texts.first_output().T
    values = images.inputs["pixel_values"].to(model.dtype)
    logits = model(**texts.inputs, pixel_values=values).logits_per_image.float()
    if not torch.allclose((logits - bias) / scale, cosines, atol=torch.finfo(model.dtype).eps * 99):
        raise NoTask("its scores are not the scaled cosines of two vectors")
    settings = ZeroShotImageClassification.Settings(
        framing,
        reading.reading_of(tokenizer, list(texts.inputs), length, length, padding),
        scale,
        bias,
        "sigmoid" if is_siglip else "softmax",
        tokenizer.pad_token_id if is_siglip else None,
    )
    parts: dict[str, Part] = {"encode_image": images, "encode_text": texts}
    parts["prepare"] = pixels.preparing(prepare, images)
    return common.recipe_of(parts, ZeroShotImageClassification.record(settings))
