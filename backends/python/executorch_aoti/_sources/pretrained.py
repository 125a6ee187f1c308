"""A model of transformers', by its name on the Hub, its folder, or as it is loaded."""

import contextlib
import copy
import dataclasses
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from executorch_aoti._errors import InputError
from executorch_aoti._export import failures
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._export.targets.settings import Settings
from executorch_aoti._pace import hurried
from executorch_aoti._running import extras, records
from executorch_aoti._sources import folders
from executorch_aoti._sources.recipe import Choices, Recipe

Model = str | os.PathLike[str] | torch.nn.Module


@hurried
def export_pretrained(
    model: Model,
    folder: str | os.PathLike[str],
    *,
    device: str | torch.device = "cuda",
    dtype: torch.dtype | None = None,
    max_length: int | None = None,
    revision: str | None = None,
    text_only: bool = False,
    quantize: str | None = None,
    verify: bool = True,
    **options: Any,
) -> Path:
    """Export a model of transformers' with all that its task needs.

    `model` is a name on the Hugging Face Hub, a folder, or a model that transformers loaded.
    `dtype` is what a name or folder is loaded in, by default its own type for a GPU, and float32
    for the host. `quantize` is "int8", "int4" or "fp8". `max_length` is the most tokens that the
    program takes or keeps. `text_only` leaves out the parts that see or hear.
    `options` are `export`'s, such as `architectures`. Where the program can run, it must match
    transformers before it replaces what `folder` holds. It returns the path of `folder/model.pte`.
    """
    target = options.get("architectures"), options.get("autotune", False)
    settings = Settings.checked(str(device), *target, platform=options.get("platform", "linux"))
    destination = folders.Destination(Path(folder), {"device": device, **options}, verify)
    destination.refuse_to_lose_files()
    asked = {"max_length": max_length, "revision": revision, "text_only": text_only}
    choices = Choices.of(settings, Path(folder), dtype=dtype, quantize=quantize, **asked)
    with recipe_of(model, choices) as recipe:
        folders.write(recipe, destination)
    return Path(folder, records.PROGRAM)


@contextlib.contextmanager
def recipe_of(model: Any, choices: Choices) -> Iterator[Recipe]:
    extras.require("a model of transformers'", "transformers")
    from executorch_aoti._sources import (  # They import transformers.
        families,
        loading,
        needs,
        quantizing,
    )

    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = _checkpoint(model, choices, Path(scratch))
        is_named = isinstance(model, str | os.PathLike)
        config = loading.config_of(checkpoint) if is_named else model.config
        kind = loading.class_of(config) if is_named else type(model)
        family = families.family_of(kind, config, choices)  # Before the weights are fetched.
        quantizing.refuse_other_schemes(config, choices.quantize)
        tokenizer = loading.tokenizer_of(checkpoint) if checkpoint else None
        loaded = model
        if is_named:
            dtype = choices.dtype or _usual_type(config, choices)
            with failures.explained():
                needs.check(kind, config, dtype, choices)
            loaded = quantizing.unpacked(loading.model_of(checkpoint, kind, dtype))
        elif choices.quantize:
            loaded = copy.deepcopy(model)
        with _for_inference(loaded):
            with failures.explained():
                quality = (
                    _quantized(loaded, tokenizer, choices.quantize) if choices.quantize else {}
                )
                recipe = family.recipe(families.Loaded(loaded, tokenizer, checkpoint), choices)
            source = checkpoint.source if is_named else {}
            known: dict[str, Any] = {
                "tokenizer": _as_json(tokenizer, recipe),
                "source": source,
                "quality": quality,
            }
            yield dataclasses.replace(recipe, **known)


def _usual_type(config: Any, choices: Choices) -> torch.dtype:
    """The host computes in float32 whatever it stores."""
    own = config.dtype or config.get_text_config().dtype
    halves = [torch.float16, *([torch.bfloat16] if choices.has_bfloat16 else [])]
    return own if choices.for_gpu and own in halves else torch.float32


def _quantized(model: Any, tokenizer: Any, scheme: str) -> dict[str, float]:
    """What that cost a language model."""
    from executorch_aoti._sources import quantizing

    STEPS.info("quantize to %s", scheme)
    continues_text = model.can_generate() and not model.config.is_encoder_decoder
    judge = quantizing.judge_of(model, tokenizer) if tokenizer and continues_text else dict
    quantizing.quantize(model, scheme)
    return judge()


def _checkpoint(model: Any, choices: Choices, scratch: Path) -> Any:
    """None for a model that was not loaded from files, or whose files are gone."""
    import transformers

    from executorch_aoti._sources.checkpoint import Checkpoint

    if isinstance(model, str | os.PathLike):
        STEPS.info("load %s", os.fspath(model))
        return Checkpoint(os.fspath(model), choices.revision, scratch)
    if not isinstance(model, transformers.PreTrainedModel):
        fix = "Pass its merge_and_unload()" if hasattr(model, "peft_config") else "Use export"
        raise InputError(f"a {type(model).__name__} is not a model of transformers'. {fix}")
    if choices.dtype or choices.revision:
        raise InputError(
            "dtype and revision are for a name or a folder. Convert a loaded model with .to(dtype)"
        )
    name = str(model.name_or_path)
    if Path(name).is_dir():
        return Checkpoint(name, None, scratch) if name else None
    is_on_hub = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
    commit = getattr(model.config, "_commit_hash", None)
    return Checkpoint(name, commit, scratch) if is_on_hub else None


@contextlib.contextmanager
def _for_inference(model: Any) -> Iterator[None]:
    """It is left as its owner had it. Quantised weights cannot be traced with gradients."""
    learning = [each for each in model.parameters() if each.requires_grad]
    training = [each for each in model.modules() if each.training]
    model.eval().requires_grad_(False)
    try:
        yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)
        for module in training:
            module.training = True


def _as_json(tokenizer: Any, recipe: Recipe) -> str | None:
    if not hasattr(tokenizer, "backend_tokenizer"):
        if recipe.decoding or (tokenizer and not recipe.task):
            STEPS.warning("the model has no tokenizer.json, so the program takes only token ids")
        return None
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    return str(tokenizer.backend_tokenizer.to_str())
