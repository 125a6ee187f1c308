"""The kinds of model that can be exported by name, and what makes a recipe of each."""

import dataclasses
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy
import transformers
from transformers.models.auto import modeling_auto

from executorch_aoti._errors import InputError
from executorch_aoti._sources import encoders, language, loading, towers, whisper
from executorch_aoti._sources.checkpoint import Checkpoint
from executorch_aoti._sources.recipe import Choices, Recipe


@dataclasses.dataclass(frozen=True)
class Loaded:
    model: Any
    tokenizer: Any  # None if it has none.
    checkpoint: Checkpoint | None

    def processor(self, kind: str) -> Any:
        return loading.processor_of(self.checkpoint, kind) if self.checkpoint else None


@dataclasses.dataclass(frozen=True)
class Family:
    name: str
    has: Callable[[Any, Any], bool]  # Takes a model's class and its config.
    recipe: Callable[[Loaded, Choices], Recipe]


def _is_one_of(kind: Any, *names: str) -> bool:
    return any(each.__name__ in names for each in kind.__mro__)


def towers_of(config: Any) -> list[str]:
    """The parts that see or hear."""
    named = (name for name in config.sub_configs if getattr(config, name, None) is not None)
    return [name for name in named if re.search("vision|visual|image|video|audio|speech", name)]


def _is_language(kind: Any, config: Any) -> bool:
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
    has_towers = bool(towers_of(config)) and kind.can_generate() and not config.is_encoder_decoder
    return _is_one_of(kind, *causal) or has_towers


def _encodes(name: str) -> Callable[[Any, Any], bool]:
    def has(kind: Any, config: Any) -> bool:
        has_decoder = config.is_encoder_decoder and kind.can_generate()
        return kind.main_input_name == name and not has_decoder and not towers_of(config)

    return has


def _speech(loaded: Loaded, choices: Choices) -> Recipe:
    usual = transformers.WhisperFeatureExtractor(loaded.model.config.num_mel_bins)
    extractor = loaded.processor("AutoFeatureExtractor") or usual
    return whisper.recipe(loaded.model, extractor, choices.max_length)


def _language(loaded: Loaded, choices: Choices) -> Recipe:
    model, tower = loaded.model, None
    if towers_of(model.config) and not choices.text_only:
        tower = towers.Tower(model, loaded.processor("AutoProcessor"))
    return language.recipe(model, loaded.tokenizer, choices.max_length, choices.for_gpu, tower)


def _text(loaded: Loaded, choices: Choices) -> Recipe:
    if loaded.tokenizer is None:
        raise InputError(f"the model has no tokenizer to say what it takes. {loading.OWN_FUNCTION}")
    return encoders.for_text(loaded.model, loaded.tokenizer, choices.max_length)


def _images(loaded: Loaded, choices: Choices) -> Recipe:
    if choices.max_length is not None:
        raise InputError("an image model has no length. Leave that out")
    size = getattr(loaded.model.config, "image_size", 224)
    if processor := loaded.processor("AutoImageProcessor"):
        blank = import_module("PIL.Image").fromarray(numpy.zeros((256, 256, 3), "uint8"))
        size = processor(blank, return_tensors="pt")["pixel_values"].shape[-2:]
    channels = getattr(loaded.model.config, "num_channels", 3)
    sizes = (size, size) if isinstance(size, int) else size
    return encoders.for_images(loaded.model, (channels, *sizes))


# The first that has a model takes it.
FAMILIES = (
    Family("Whisper", lambda kind, _: _is_one_of(kind, "WhisperForConditionalGeneration"), _speech),
    Family("a causal language model", _is_language, _language),
    Family("a text encoder", _encodes("input_ids"), _text),
    Family("an image model", _encodes("pixel_values"), _images),
)


def family_of(kind: Any, config: Any, choices: Choices) -> Family:
    family = next((each for each in FAMILIES if each.has(kind, config)), None)
    if family is None:
        names = ", ".join(each.name for each in FAMILIES)
        raise InputError(f"{kind.__name__} is none of: {names}. {loading.OWN_FUNCTION}")
    if family.recipe is _language and towers_of(config) and not choices.text_only:
        towers.refuse_unknown(kind, config)
    return family
