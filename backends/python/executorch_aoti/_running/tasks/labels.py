"""Logits as scores, and scores as labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy

Scoring = Literal["softmax", "sigmoid", "tanh", "none"]


@dataclasses.dataclass(frozen=True)
class Labels:
    names: Sequence[str]
    scoring: Scoring

    def ranked(self, logits: Any, scoring: Scoring | None) -> list[dict[str, Any]]:
        scores = scored(logits, scoring or self.scoring)
        return [{"label": self.names[at], "score": float(scores[at])} for at in best_first(scores)]


def scored(logits: Any, scoring: Scoring) -> Any:
    """Along the last axis."""
    if scoring == "softmax":
        powers = numpy.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)
    if scoring == "sigmoid":
        return numpy.exp(-numpy.logaddexp(0, -logits))
    return numpy.tanh(logits) if scoring == "tanh" else logits


def best_first(scores: Any) -> list[int]:
    order: list[int] = numpy.argsort(-scores, kind="stable").tolist()
    return order
