"""What the recipes of tasks share."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from executorch_aoti._compat.trees import tree_leaves
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._running.tasks.labels import Labels, Scoring
from executorch_aoti._sources.recipe import TOLERANCES, Recipe

Record = Mapping[str, Any]


class NoTask(Exception):
    """The model can be exported, but what surrounds it cannot be matched."""

    def record(self) -> Record:
        refusal = f"{self}. Prepare its inputs yourself, and call it with executorch_aoti.load"
        STEPS.warning("the program takes only tensors: %s", self)
        return {"refusal": refusal}


@dataclasses.dataclass(frozen=True)
class Part:
    """A method. Its sizes are those of each input."""

    module: nn.Module
    inputs: dict[str, Tensor]
    sizes: dict[int, Any]
    # More inputs to verify it on, such as those of another shape.
    others: Sequence[tuple[Tensor, ...]] = ()

    @torch.no_grad()
    def first_output(self) -> Tensor:
        output: Tensor = tree_leaves(self.module(**self.inputs))[0]
        return output


def recipe_of(parts: Mapping[str, Part], task: Record | None) -> Recipe:
    arguments = {
        "model": {name: (each.module.eval(), None) for name, each in parts.items()},
        "kwargs": {name: each.inputs for name, each in parts.items()},
        "dynamic_shapes": {n: dict.fromkeys(each.inputs, each.sizes) for n, each in parts.items()},
    }
    calls = [
        (name, inputs)
        for name, each in parts.items()
        for inputs in (tuple(each.inputs.values()), *each.others)
    ]
    return Recipe(arguments, calls, task=task)


def has_head(model: Any, ending: str) -> bool:
    return any(ending in each.__name__ for each in type(model).__mro__)


def names_of(config: Any) -> list[str]:
    return [str(config.id2label.get(at, f"LABEL_{at}")) for at in range(config.num_labels)]


def labels_of(config: Any) -> Labels:
    kind = getattr(config, "problem_type", None)
    is_apart = kind == "multi_label_classification" or config.num_labels == 1
    scoring: Scoring = "none" if kind == "regression" else "sigmoid" if is_apart else "softmax"
    return Labels(names_of(config), scoring)


def agree(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """As far as the rounding of a model in `dtype` lets them."""
    if actual.shape != expected.shape:
        return False
    error = (actual.float() - expected.float()).norm()
    return bool(error <= TOLERANCES[dtype] / 4 * expected.float().norm())


def is_bare(model: Any) -> bool:
    """Whether its first output is its last states."""
    name = type(model).__name__
    return name.endswith("Model") and "Head" not in name and "For" not in name.replace("Former", "")
