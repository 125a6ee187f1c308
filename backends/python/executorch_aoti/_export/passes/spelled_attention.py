"""Attention that a model spells out, as a product, a softmax and a product, becomes one operator.

The steps from the first product to the softmax scale, add and hide. What they make of a score of
zero is therefore the mask.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from executorch_aoti._export.graphs.nodes import redirect, sole_user, traced_value
from executorch_aoti._export.graphs.sizes import are_equal
from executorch_aoti._export.passes import attention
from executorch_aoti._export.passes.context import Context

aten = torch.ops.aten

_PRODUCTS = (aten.matmul.default, aten.bmm.default)
_SOFTMAXES = (aten.softmax.int, aten._softmax.default)
_SCALINGS = (aten.mul.Tensor, aten.div.Tensor)
_MASKINGS = (aten.add.Tensor, aten.masked_fill.Scalar)
_COPIES = (aten.reshape.default, aten.clone.default, aten.alias.default, aten._to_copy.default)


def rewrite(graph: Graph, context: Context) -> None:
    masks: dict[tuple[Any, ...], Node] = {}  # Layers share theirs.
    for softmax in [node for node in graph.nodes if node.target in _SOFTMAXES]:
        before, after = _steps_before(softmax), _steps_after(softmax)
        if not (before and after and _is_attention(before, softmax, after, context)):
            continue
        result, rank = after[-1], softmax.meta["val"].dim()
        with graph.inserting_before(result):
            attended = _attended(before, softmax, result, _mask(before, rank, masks))
        redirect(result, _with_rank, x=attended, rank=result.meta["val"].dim())
        for node in reversed([*before, softmax, *after[:-1]]):
            graph.erase_node(node)


def _steps_before(softmax: Node) -> list[Node]:
    """From a product on, with no other reader of the scores. Empty if there is none."""
    steps: list[Node] = []
    source = softmax.args[0]
    while isinstance(source, Node) and len(source.users) == 1:
        steps.insert(0, source)
        if source.target in _PRODUCTS:
            return steps
        if source.target not in (*_SCALINGS, *_MASKINGS, *_COPIES):
            break
        source = source.args[0]
    return []


def _steps_after(softmax: Node) -> list[Node]:
    steps = [softmax]
    while step := sole_user(steps[-1], *_COPIES, *_PRODUCTS):
        if steps[-1] in step.args[1:]:
            break
        steps.append(step)
        if step.target in _PRODUCTS:
            return steps[1:]
    return []


def _is_attention(before: list[Node], softmax: Node, after: list[Node], context: Context) -> bool:
    weights = softmax.meta["val"]
    query, keys, value = map(traced_value, (*before[0].args, after[-1].args[1]))
    if weights.dim() not in (3, 4) or softmax.args[1] not in (-1, weights.dim() - 1):
        return False
    if not isinstance(heads := _heads(weights), int) or query.dtype != value.dtype:
        return False

    def has_its_batch(x: Tensor) -> bool:
        flat = [math.prod(weights.shape[:-2])]
        return are_equal(x.shape[:-2], weights.shape[:-2]) or are_equal(x.shape[:-2], flat)

    def holds_scores(x: Tensor) -> bool:
        is_exact = x.dtype in (query.dtype, torch.float32)
        return is_exact and has_its_batch(x) and are_equal(x.shape[-2:], weights.shape[-2:])

    def is_foldable(step: Node) -> bool:
        own, last = step.meta["val"], step.args[-1]
        if step.kwargs or own.dtype != query.dtype or own.dim() != weights.dim():
            return False
        if step.target is aten.add.Tensor:
            return isinstance(last, Node) and last is not step.args[0]
        if not isinstance(last, int | float):
            return False
        return 0 < last < math.inf if step.target in _SCALINGS else last <= attention.HIDING_SCORE

    return (
        all(map(has_its_batch, (query, keys, value, after[-1].meta["val"])))
        and all(holds_scores(step.meta["val"]) for step in (*before, softmax, *after[:-1]))
        and all(is_foldable(step) for step in before[1:] if step.target not in _COPIES)
        and attention.fits(context, *(_in_heads(x, heads) for x in (query, keys.mT, value)))
    )


def _heads(weights: Tensor) -> int:
    return weights.shape[1] if weights.dim() == 4 else 1


def _in_heads(x: Tensor, heads: int) -> Tensor:
    return x if x.dim() == 4 else torch.unflatten(x, 0, (-1, heads))


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return x.flatten(0, 4 - rank)


def _call(beside: Node, function: Any, *arguments: Any, **named: Any) -> Node:
    node = beside.graph.call_function(function, arguments, named)
    with beside.meta["val"].fake_mode:
        node.meta["val"] = function(*map_arg(arguments, traced_value), **named)
    return node


def _mask(before: list[Node], rank: int, known: dict[tuple[Any, ...], Node]) -> Node | None:
    steps = [(step.target, *step.args[1:]) for step in before[1:] if step.target not in _COPIES]
    while steps and steps[0][0] in _SCALINGS:
        del steps[0]
    traced, call = before[0].meta["val"], functools.partial(_call, before[0])
    if steps and (key := (traced.dtype, rank, *steps)) not in known:
        mask = call(aten.zeros.default, [1] * rank, dtype=traced.dtype, device=traced.device)
        for function, *others in steps:
            mask = call(function, mask, *others)
        known[key] = call(_undefined_where_all_is_hidden, call(_in_heads, mask, 1))
    return known[key] if steps else None


def _undefined_where_all_is_hidden(mask: Tensor) -> Tensor:
    """As a softmax has it. The operator would give zeros."""
    return mask.where((mask != -torch.inf).any(-1, keepdim=True), torch.nan)


def _attended(before: list[Node], softmax: Node, result: Node, mask: Node | None) -> Node:
    call, heads = functools.partial(_call, softmax), _heads(softmax.meta["val"])
    query, keys = before[0].args
    parts = query, call(aten.transpose.int, keys, -2, -1), result.args[1]
    factors: list[tuple[Any, Any]] = [(step.target, step.args[-1]) for step in before]
    scale = math.prod(
        by if how is aten.mul.Tensor else 1 / by for how, by in factors if how in _SCALINGS
    )
    operands = *(call(_in_heads, part, heads) for part in parts), mask
    target = aten.scaled_dot_product_attention.default
    node = softmax.graph.call_function(target, operands, {"scale": float(scale)})
    node.meta["val"] = _in_heads(result.meta["val"], heads)
    return node
