"""Attention goes to the fused kernels where they fit. What is left is decomposed."""

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from executorch_aoti._export.graphs.nodes import (
    constant_value,
    named_arguments,
    redirect,
)
from executorch_aoti._export.operators.attention import attention, wide_product
from executorch_aoti._export.passes.context import Context

aten = torch.ops.aten

# These limits are the CUDA shim's: see cuda/shims/attention.cuh.
_MAX_WIDTH = 256
_MAX_FLOAT32_TENSOR_CORE_WIDTH = 128
_MAX_ROWS_WITHOUT_TENSOR_CORES = 16

HIDING_SCORE = -1e18  # Whatever score is added to one as low is lost in rounding.


def rewrite(graph: Graph, context: Context) -> None:
    for node in graph.find_nodes(
        op="call_function", target=aten.scaled_dot_product_attention.default
    ):
        _rewrite(node, context)


def _rewrite(node: Node, context: Context) -> None:
    given = named_arguments(node)
    query, key, value = (given[name].meta["val"] for name in ("query", "key", "value"))
    if given["dropout_p"]:
        return
    if not fits(context, query, key, value):
        is_alike = statically_known_true(sym_eq(query.shape[:-2], key.shape[:-2]))
        is_alike &= statically_known_true(sym_eq(key.shape[:-2], value.shape[:-2]))
        if is_alike and query.element_size() == 2 and query.dim() > 2 and context.architecture:
            del given["dropout_p"], given["enable_gqa"]
            redirect(node, attend_in_steps, **given)
        return
    sources = [_before_repeating(given["key"]), _before_repeating(given["value"])]
    if not fits(context, query, *(source.meta["val"] for source in sources)):
        sources = [given["key"], given["value"]]
    scale = query.shape[-1] ** -0.5 if given["scale"] is None else given["scale"]
    mask, causal = _without_trivial_mask(given["attn_mask"], given["is_causal"], query, key)
    redirect(
        node,
        attend,
        query=given["query"],
        key=sources[0],
        value=sources[1],
        mask=mask,
        causal=causal,
        scale=float(scale),
    )


def fits(context: Context, query: Tensor, key: Tensor, value: Tensor) -> bool:
    if not query.dim() == key.dim() == value.dim() == 4:
        return False
    batch, heads, rows, width = query.shape
    agree = (
        key.shape[0] == batch,
        value.shape[0] == batch,
        key.shape[1] == value.shape[1],
        heads % key.shape[1] == 0,
        value.shape[3] == width,
    )
    if not isinstance(width, int) or width % 8 or not all(map(statically_known_true, agree)):
        return False
    is_half = query.dtype in (torch.float16, torch.bfloat16)
    if not context.architecture:
        return is_half or query.dtype == torch.float32
    is_tiled = context.architecture >= 80 and (is_half or width <= _MAX_FLOAT32_TENSOR_CORE_WIDTH)
    has_kernel = is_tiled or statically_known_true(rows <= _MAX_ROWS_WITHOUT_TENSOR_CORES)
    return has_kernel and width <= _MAX_WIDTH and (is_half or query.dtype == torch.float32)


def _without_trivial_mask(
    mask: Node | None, causal: bool, query: Tensor, key: Tensor
) -> tuple[Node | None, bool]:
    """When traced, transformers builds a mask even where it hides nothing, or only the future."""
    value = None if mask is None else constant_value(mask)
    if value is None:
        return mask, causal
    if value.is_floating_point():
        if not ((value == 0) | (value.float() <= HIDING_SCORE)).all():
            return mask, causal
        value = value == 0
    if value.all():
        return None, causal
    is_whole = statically_known_true(
        sym_eq(tuple(value.shape[-2:]), (query.shape[2], key.shape[2]))
    )
    if is_whole and torch.equal(value, torch.ones_like(value).tril()):
        return None, True
    return mask, causal


def _before_repeating(node: Node) -> Node:
    """Look through `repeat_interleave` or `x[:, :, None].expand().reshape()`, which share heads."""
    if node.target is aten.repeat_interleave.self_int:
        return node.all_input_nodes[0] if named_arguments(node)["dim"] in (1, -3) else node
    source = node
    for wanted in (aten.reshape.default, aten.expand.default, aten.unsqueeze.default):
        if source.target is not wanted:
            return node
        last, source = source, source.all_input_nodes[0]
        while source.target in (aten.clone.default, aten.alias.default):
            source = source.all_input_nodes[0]
    before, after = source.meta["val"], node.meta["val"]
    if last.args[1] != 2 or before.dim() != 4:
        return node
    expanded = node.all_input_nodes[0].meta["val"].shape
    same = [after.shape[d] == before.shape[d] for d in (0, 2, 3)] + [expanded[1] == before.shape[1]]
    same.append(after.shape[1] == expanded[1] * expanded[2])
    return source if all(map(statically_known_true, same)) else node


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    out: Tensor = attention(query, key, value, mask, causal, scale)
    return out.transpose(1, 2)


def attend_in_steps(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    """For 16 bits, which torch's own steps would multiply as float32, without tensor cores."""
    products: Tensor = wide_product(query.flatten(0, -3), key.flatten(0, -3).mT)
    factor = 1 / torch.sym_sqrt(query.shape[-1]) if scale is None else scale
    scores: Tensor = products.view(*query.shape[:-1], key.shape[-2]) * factor
    if is_causal:
        attn_mask = query.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is None:
        return scores.softmax(-1).to(value.dtype) @ value
    is_bool = attn_mask.dtype == torch.bool
    scores = scores.where(attn_mask, -torch.inf) if is_bool else scores + attn_mask
    # As in torch, a row with every key masked gives zeros.
    weights = scores.softmax(-1).where((scores != -torch.inf).any(-1, keepdim=True), 0)
    return weights.to(value.dtype) @ value
