"""All that an export needs to know of a model, and the folder that is made from that."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor

from executorch_aoti import _signature
from executorch_aoti._compat.tensors import writes_to
from executorch_aoti._compat.trees import tree_leaves, tree_map_only
from executorch_aoti._errors import Error, InputError
from executorch_aoti._export import export, failures, staging
from executorch_aoti._export.capture.methods import Method, methods_of
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._running import records

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
# For the norm of the difference over the norm, after all of a deep model's layers.
TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}


@dataclasses.dataclass(frozen=True)
class Recipe:
    arguments: Mapping[str, Any]  # For `export`.
    # The calls to record, as methods' names and inputs. By default, each on its examples.
    calls: Sequence[tuple[str, tuple[Any, ...]]] = ()
    decoding: records.Decoding | None = None
    tokenizer: str | None = None  # As JSON.

    def methods(self) -> dict[str, Method]:
        names = ("model", "inputs", "kwargs", "dynamic_shapes")
        with failures.explained():
            return methods_of(*(self.arguments.get(name) for name in names))


def refuse_foreign_manifest(folder: Path) -> None:
    if records.files_of(folder) is None:
        raise InputError(
            f"{folder / records.MANIFEST} is not from an export, and would be lost. Move it, or "
            "choose another folder"
        )


def write(recipe: Recipe, folder: Path, **options: Any) -> Path:
    """`options` are `export`'s. The manifest goes first: it tells the old files from the new."""
    refuse_foreign_manifest(folder)
    with staging.drafting_in(folder) as draft:
        export(**{**recipe.arguments, **options}, folder=draft)
        STEPS.info("record eager PyTorch's outputs")
        methods = recipe.methods()
        try:
            if recipe.tokenizer:
                (draft / records.TOKENIZER).write_text(recipe.tokenizer, encoding="utf-8")
            calls = _recorded(methods, recipe.calls, draft)
            records.write(draft, records.Records(calls, _tolerance(methods), recipe.decoding))
            stale = (records.files_of(folder) or set()) - {path.name for path in draft.iterdir()}
            staging.publish(draft, folder, first=records.MANIFEST)
            for name in stale:
                (folder / name).unlink(missing_ok=True)
        except OSError as error:
            fix = "Free some space, or choose another folder"
            raise Error(f"cannot write to {folder}: {error.strerror or error}. {fix}") from None
    return folder / records.PROGRAM


def _recorded(
    methods: Mapping[str, Method], calls: Sequence[tuple[str, tuple[Any, ...]]], folder: Path
) -> list[records.Call]:
    """Eager's outputs are left out from where it draws random numbers, or cannot run here."""
    chosen: list[tuple[str, Any]] = [(name, (args, {})) for name, args in calls]
    chosen = chosen or [(name, (each.args, each.kwargs)) for name, each in methods.items()]
    paths = {stem: _paths(folder, stem) for stem in ("input", "expected")}
    recorded, is_repeatable = [], True
    for name, examples in chosen:
        outputs = _eager(methods[name].model, examples) if is_repeatable else None
        is_repeatable = outputs is not None
        inputs = [_saved(each, paths["input"]) for each in tree_leaves(examples)]
        expected = [_saved(each, paths["expected"]) for each in outputs or ()]
        recorded.append(records.Call(name, inputs, expected))
    return recorded


def _eager(model: torch.nn.Module, examples: Any) -> list[Any] | None:
    """As a flat call gives them: the inputs that changed, and then the model's own."""
    args, named = copies = tree_map_only(Tensor, lambda each: each.detach().clone(), examples)
    versions = [(each, writes_to(each)) for each in tree_leaves(copies) if isinstance(each, Tensor)]
    before = _random_states()
    try:
        with torch.no_grad():
            outputs = tree_leaves(model(*args, **named))
    except (RuntimeError, IndexError, ValueError, AssertionError) as error:
        STEPS.warning("eager PyTorch failed on the examples, so nothing can be verified: %s", error)
        return None
    if not all(map(torch.equal, before, _random_states())):
        STEPS.warning("the model draws random numbers, so its outputs cannot be verified")
        return None
    return [*(each for each, version in versions if writes_to(each) != version), *outputs]


def _random_states() -> list[Tensor]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    return [torch.get_rng_state(), *on_gpus]


def _paths(folder: Path, stem: str) -> Iterator[Path]:
    return (folder / f"{stem}_{index}.npy" for index in itertools.count())


def _saved(value: Any, paths: Iterator[Path]) -> Any:
    if not isinstance(value, Tensor):
        return _signature.plain(value)
    is_foreign = (
        value.is_floating_point() and value.element_size() < 4 and value.dtype != torch.half
    )
    array = (value.float() if is_foreign else value).contiguous().numpy(force=True)
    numpy.save(path := next(paths), array)
    return path


def _tolerance(methods: Mapping[str, Method]) -> float:
    types = {
        each.dtype
        for method in methods.values()
        for each in (*method.model.parameters(), *tree_leaves((method.args, method.kwargs)))
        if isinstance(each, Tensor)
    }
    return max(TOLERANCES[each] for each in {torch.float32} | (types & TOLERANCES.keys()))
