"""How a tokenizer of transformers' is used without transformers."""

from collections.abc import Sequence
from typing import Any

import torch

from executorch_aoti._compat.trees import tree_leaves
from executorch_aoti._running.tasks.texts import FIELDS, Reading
from executorch_aoti._sources.tasks.common import NoTask, Part, agree

_PROBE = " Héllo, wörld:  it's 42 Ω!"
_NO_LIMIT = 10**6  # A tokenizer that has none says 1e30.


def limit_of(config: Any, tokenizer: Any) -> int | None:
    """RoBERTa's first positions are not a token's, which only its tokenizer says."""
    limits = getattr(config, "max_position_embeddings", 0) or 0, tokenizer.model_max_length
    return min((int(each) for each in limits if 0 < each < _NO_LIMIT), default=None)


def reading_of(
    tokenizer: Any, inputs: Sequence[Any], longest: int, cut_at: int | None, padding: int | None
) -> Reading:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise NoTask("its tokenizer cannot be saved as a tokenizer.json")
    if others := {*inputs} - {*FIELDS}:
        raise NoTask(f"its tokenizer also gives {', '.join(sorted(others))}")
    for texts in ([_PROBE], [_PROBE, _PROBE]):
        expected, found = tokenizer(*texts), tokenizer.backend_tokenizer.encode(*texts)
        if any(expected[name] != getattr(found, FIELDS[name]) for name in inputs):
            raise NoTask(f"{type(tokenizer).__name__} does more than its tokenizer.json says")
    return Reading(list(inputs), longest, cut_at, tokenizer.truncation_side, padding)


@torch.no_grad()
def harmless_padding(part: Part, token: int | None, dtype: torch.dtype) -> int | None:
    """`token`, if a text gives the same with it after its end. Some models mix it in."""
    if token is None or "attention_mask" not in part.inputs:
        return None
    # In a text of two tokens, the padding is near enough to reach all that a head reads.
    ends = part.inputs["attention_mask"][0].nonzero()[[0, -1], 0]
    alone = {name: each[:1, ends] for name, each in part.inputs.items()}
    padded = {
        name: torch.nn.functional.pad(each, (0, 5), value=token if name == "input_ids" else 0)
        for name, each in alone.items()
    }
    expected, found = (tree_leaves(part.module(**each))[0] for each in (alone, padded))
    return token if agree(found[:, : expected.shape[1]], expected, dtype) else None
