"""A model of transformers', by its name on the Hub, its folder, or as it is loaded."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy
import torch

from executorch_aoti._errors import Error, InputError
from executorch_aoti._export import failures
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._export.targets.settings import Settings
from executorch_aoti._sources import recipe as recipes
from executorch_aoti._sources.recipe import Recipe

_OWN_FUNCTION = (
    "Write a function that returns the model and its inputs, and export file.py:function"
)


def export_pretrained(
    model: str | os.PathLike[str] | torch.nn.Module,
    folder: str | os.PathLike[str],
    *,
    device: str | torch.device = "cuda",
    dtype: torch.dtype | None = None,
    max_length: int | None = None,
    **options: Any,
) -> Path:
    """Export a text encoder, an image model, a causal language model or Whisper.

    `model` is a name on the Hugging Face Hub, a folder, or a model that transformers loaded.
    `dtype` is what a name or folder is loaded in, by default float32. `max_length` is the most
    tokens that the program takes or keeps. `options` are `export`'s, such as `architectures`.
    It returns the path of `folder/model.pte`; `Generator(folder)` gives text.
    """
    target = options.get("architectures"), options.get("autotune", False)
    settings = Settings.checked(str(device), *target, platform=options.get("platform", "linux"))
    recipes.refuse_foreign_manifest(Path(folder))
    if isinstance(model, str | os.PathLike):
        STEPS.info("load %s", os.fspath(model))
        model = _load(os.fspath(model), dtype or torch.float32)
    elif not isinstance(model, _transformers().PreTrainedModel):
        raise InputError(f"a {type(model).__name__} is not a model of transformers'. Use export")
    elif dtype:
        raise InputError("dtype is for a name or a folder. Convert a loaded model with .to(dtype)")
    with failures.explained():
        recipe = _recipe(model, max_length, for_gpu=settings.device == "cuda")
    return recipes.write(recipe, Path(folder), device=device, **options)


def _transformers() -> Any:
    try:
        return import_module("transformers")
    except ImportError as error:
        fix = "Run `pip install transformers` in this environment"
        raise Error(f"this needs transformers, which does not import: {error}. {fix}") from None


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        said = " ".join(str(error).split())
        if "trust_remote_code" in said:
            raise InputError(f"{name} would run code of its own. {_OWN_FUNCTION}") from error
        fix = (
            "Install what it names"
            if isinstance(error, ImportError)
            else "Check the name and the network; a gated model needs `hf auth login`"
        )
        raise Error(
            f"{name} could not be loaded. {fix}. {type(error).__name__}: {said[:400]}"
        ) from error


def _load(name: str, dtype: torch.dtype) -> Any:
    transformers = _transformers()
    with _loading(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        saved_as = next(iter(config.architectures or ()), "")
        if config.model_type == "timm_wrapper":
            saved_as = "TimmWrapperForImageClassification" if config.num_labels else ""
        kind = getattr(transformers, saved_as, transformers.AutoModel)
        if kind is not transformers.AutoModel:
            _task(kind, config)  # Before the weights are fetched.
        model, report = kind.from_pretrained(
            name, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        STEPS.warning("%s has no values for %s, so those are random", name, ", ".join(missing[:5]))
    if getattr(model.config, "_experts_implementation", None) in ("auto", "grouped_mm"):
        model.set_experts_implementation("batched_mm")  # The other ways branch on values.
    return model.eval()


def _task(kind: type[Any], config: Any) -> str:
    causal = import_module("transformers.models.auto.modeling_auto")
    names = {each.__name__ for each in kind.__mro__}
    if "WhisperForConditionalGeneration" in names:
        return "speech"
    if names & {*causal.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()}:
        return "language"
    task = {"input_ids": "text", "pixel_values": "images"}.get(kind.main_input_name)
    has_decoder = config.is_encoder_decoder and kind.can_generate()
    if task is None or has_decoder or {"text_config", "vision_config"} <= {*config.sub_configs}:
        raise InputError(
            f"{kind.__name__} is not a text encoder, an image model, a causal language model or "
            f"Whisper. {_OWN_FUNCTION}"
        )
    return task


def _recipe(model: Any, max_length: int | None, for_gpu: bool) -> Recipe:
    from executorch_aoti._sources import encoders, language, whisper  # They import transformers.

    task = _task(type(model), model.config)
    if task == "images":
        if max_length is not None:
            raise InputError("an image model has no length. Leave that out")
        return encoders.for_images(model, _image_shape(model))
    tokenizer = _tokenizer(model)
    if task == "language":
        recipe = language.recipe(model, tokenizer, max_length, for_gpu)
    elif task == "speech":
        usual = _transformers().WhisperFeatureExtractor(model.config.num_mel_bins)
        extractor = _companion(model, "AutoFeatureExtractor") or usual
        recipe = whisper.recipe(model, extractor, max_length)
    elif tokenizer is None:
        raise InputError(f"the model has no tokenizer to say what it takes. {_OWN_FUNCTION}")
    else:
        recipe = encoders.for_text(model, tokenizer, max_length)
    if not hasattr(tokenizer, "backend_tokenizer"):
        STEPS.warning("the model has no tokenizer.json, so the program will take only token ids")
        return recipe
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    return dataclasses.replace(recipe, tokenizer=tokenizer.backend_tokenizer.to_str())


def _companion(model: Any, kind: str) -> Any:
    """What was saved with the model, or None."""
    with contextlib.suppress(OSError, ValueError, TypeError, ImportError):
        if model.name_or_path:
            loader = getattr(_transformers(), kind)
            return loader.from_pretrained(model.name_or_path, trust_remote_code=False)
    return None


def _tokenizer(model: Any) -> Any:
    """Where there are no files for one, transformers makes one that knows no word."""
    tokenizer = _companion(model, "AutoTokenizer")
    is_real = tokenizer is not None and len(tokenizer) > len(tokenizer.all_special_ids) + 1
    return tokenizer if is_real else None


def _image_shape(model: Any) -> tuple[int, ...]:
    channels = getattr(model.config, "num_channels", 3)
    if processor := _companion(model, "AutoImageProcessor"):
        blank = import_module("PIL.Image").fromarray(numpy.zeros((256, 256, 3), "uint8"))
        return channels, *processor(blank, return_tensors="pt")["pixel_values"].shape[-2:]
    size = getattr(model.config, "image_size", 224)
    return (channels, size, size) if isinstance(size, int) else (channels, *size)
