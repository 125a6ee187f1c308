"""Attention over a cache that lies outside the graph, in pages that the delegate keeps.

Python has no such cache, so these bodies say what the first call of a sequence computes.
"""

import torch
from torch import Tensor

from executorch_aoti._export.operators.definition import ANY_LAYOUT, CONTIGUOUS, own_operator
from executorch_aoti._export.operators.norms import normed


def _resumed(tokens: Tensor, *_: object) -> Tensor:
    return tokens.new_empty(3, *tokens.shape)


@own_operator(CONTIGUOUS, _resumed)
def resume(tokens: Tensor, positions: Tensor, own_length: int, is_recurrent: bool) -> Tensor:
    """Each token, its position, and the length of its whole sequence, or 0 if that is unknown.

    In a step of the engine they are its sessions'. Any other call has a cache of `own_length`,
    and in a model that `is_recurrent` it must start at 0 or where the last one ended.
    """
    return torch.stack([tokens, positions.expand_as(tokens), torch.zeros_like(tokens)])


@own_operator(CONTIGUOUS, lambda embeddings: embeddings.new_empty(embeddings.shape))
def with_images(embeddings: Tensor) -> Tensor:
    """In a step of the engine, an image's float32 embeddings replace those of its tokens."""
    return embeddings.clone(memory_format=torch.contiguous_format)


@own_operator(CONTIGUOUS, lambda passed, *_: passed.new_empty(passed.shape))
def seeing_ahead(passed: Tensor, is_on: Tensor, token_bytes: list[int], own_length: int) -> Tensor:
    """Gives `passed`. From here on, the tokens of a plain call all attend to each other, or not.

    `is_on` is one float32. `token_bytes` has those of each layer.
    """
    return passed.clone(memory_format=torch.contiguous_format)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sinks: Tensor | None,
    window: int,
    scale: float,
    soft_cap: float,
) -> Tensor:
    """The last query belongs to the last key. A `window` or `soft_cap` of 0 is none."""
    group, length = query.shape[1] // key.shape[1], key.shape[2]
    key, value = (each.float().repeat_interleave(group, 1) for each in (key, value))
    scores = query.float() @ key.mT * scale
    if soft_cap:
        scores = torch.tanh(scores / soft_cap) * soft_cap
    places = torch.arange(length, device=query.device)
    behind = places[-query.shape[2] :, None] - places
    scores = scores.masked_fill((behind < 0) | (behind >= (window or length)), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    out = scores.softmax(-1)[..., :length] @ value
    return out.to(query.dtype).transpose(1, 2).contiguous()


def rotated(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cosines + torch.cat([-x[..., half:], x[..., :half]], -1) * sines


def _attended(query: Tensor, *_: object) -> Tensor:
    batch, heads, length, width = query.shape
    return query.new_empty(batch, length, heads, width)


@own_operator(ANY_LAYOUT, _attended)
def paged_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    positions: Tensor,
    sinks: Tensor | None,
    layer: int,
    own_length: int,
    window: int,
    scale: float,
    soft_cap: float,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    query_scale: Tensor | None = None,
    key_scale: Tensor | None = None,
    epsilon: float = 0.0,
) -> Tensor:
    """Stores the keys and values at `positions`, and attends to all that the layer holds.

    With angles, queries and keys are turned first. With scales too, they are normed before that.
    """
    if cosines is not None and sines is not None:
        query = rotated(normed(query, query_scale, epsilon), cosines, sines)
        key = rotated(normed(key, key_scale, epsilon), cosines, sines)
    return attend(query, key, value, sinks, window, scale, soft_cap)
