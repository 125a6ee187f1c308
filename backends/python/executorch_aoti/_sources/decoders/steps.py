"""The step that a model is in, for the layers that keep something between steps."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from executorch_aoti._running.settings import Line


class Unsuited(Exception):
    """The model does something that the engine's cache cannot serve."""


@dataclasses.dataclass
class Cache:
    """`length` is that of a plain call's, and `context` the most that the engine gives it."""

    length: int
    context: int
    for_gpu: bool
    caps_scores: bool  # transformers leaves a soft cap out of some kinds of attention.
    layers: list[Line] = dataclasses.field(default_factory=list)  # Found in the first step.


@dataclasses.dataclass
class Step:
    cache: Cache
    positions: Tensor  # [batch, length]
    # In a rehearsal, Python keeps all that each layer was given.
    rehearsed: dict[int, list[tuple[Tensor, ...]]] | None = None
    layer: int = -1

    def next_layer(self, describe: Callable[[], Line]) -> Line:
        """Layers are numbered in the order in which they run."""
        self.layer += 1
        if self.layer == len(self.cache.layers):
            self.cache.layers.append(describe())
        return self.cache.layers[self.layer]

    def with_past(self, dimension: int, *new: Tensor) -> list[Tensor]:
        assert self.rehearsed is not None
        (kept := self.rehearsed.setdefault(self.layer, [])).append(new)
        return [torch.cat(each, dimension) for each in zip(*kept, strict=True)]


_CURRENT: contextvars.ContextVar[Step] = contextvars.ContextVar("step")
current = _CURRENT.get


@contextlib.contextmanager
def taking(step: Step) -> Iterator[None]:
    before = _CURRENT.set(step)
    try:
        yield
    finally:
        _CURRENT.reset(before)
