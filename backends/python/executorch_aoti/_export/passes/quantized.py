"""Quantised weights stay quantised: their users go to shims that unpack them as they multiply."""

import dataclasses
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from executorch_aoti._export.graphs.nodes import (
    constant_value,
    erase_if_unused,
    named_arguments,
    redirect,
)
from executorch_aoti._export.operators import quantized as operators

aten = torch.ops.aten

_FORMATS = (torch.int8, torch.float8_e4m3fn)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_GROUP_STEP = 8  # See ops/quantized.h.
_NARROW_ALIGNMENT = 16  # cuBLASLt's, for operands of one byte.


@dataclasses.dataclass(frozen=True)
class _Weight:
    """Each tensor has the depth last. `is_flipped` says that the graph has it first."""

    codes: Node
    scales: Node | None = None
    zeros: Node | None = None
    is_flipped: bool = False

    def arguments(self) -> dict[str, Any]:
        codes = constant_value(self.codes)
        is_int4 = codes.dtype == torch.int8 and bool(codes.min() >= -8 and codes.max() <= 7)
        has_zeros = self.zeros is not None and bool(constant_value(self.zeros).any())
        zeros = self.zeros if has_zeros else None
        # The kernel for int4 subtracts in half precision, which holds no large zero exactly.
        is_int4 &= zeros is None or bool(constant_value(zeros).int().abs().max() <= 8)
        return {"codes": self.codes, "scales": self.scales, "zeros": zeros, "is_int4": is_int4}


def rewrite(node: Node) -> None:
    if node.target in (aten.linear.default, aten.mm.default, aten.matmul.default):
        x, operand, *bias = named_arguments(node).values()
        weight, is_linear = _unpacked_by(operand), node.target is aten.linear.default
        if weight and weight.is_flipped != is_linear and node.meta["val"].dtype in _FLOATS:
            redirect(node, linear, x=x, bias=bias[0] if bias else None, **weight.arguments())
            erase_if_unused(operand)  # Or the weights would look shared.
    elif node.target is aten.embedding.default:
        table, indices = node.args[:2]
        weight, dtype = _unpacked_by(table), node.meta["val"].dtype
        if weight and not weight.is_flipped and dtype in _FLOATS:
            redirect(node, embedding, indices=indices, dtype=dtype, **weight.arguments())
            erase_if_unused(table)
    elif node.target is aten._int_mm.default:
        node.target = int_mm
    elif node.target is aten._weight_int8pack_mm.default:
        node.target = int8pack_mm
    elif node.target is aten._scaled_mm.default:
        given = named_arguments(node)
        x, weight, *scales = (given[name] for name in ("self", "mat2", "scale_a", "scale_b"))
        rows, columns = node.meta["val"].shape
        by_line = all(
            each.meta["val"].numel() == 1 or each.meta["val"].shape == shape
            for each, shape in zip(scales, [(rows, 1), (1, columns)], strict=True)
        )
        if by_line and given["scale_result"] is None:
            dtype = node.meta["val"].dtype
            redirect(
                node, scaled_mm, x=x, weight=weight, scales=scales, bias=given["bias"], dtype=dtype
            )


def _unpacked_by(node: Any) -> _Weight | None:
    """Follows the steps by which torchao turns a weight of one byte into floats."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(value, Tensor) or value.dim() != 2 or value.numel() == 0:
        return None
    if node.op == "get_attr":
        return (
            _Weight(node) if value.dtype in _FORMATS and value.shape[1] % _GROUP_STEP == 0 else None
        )
    is_affine = str(node.target) == "torchao.dequantize_affine.default"
    steps = (aten.t.default, aten._to_copy.default, aten.to.dtype, aten.mul.Tensor)
    weight = _unpacked_by(node.args[0]) if is_affine or node.target in steps else None
    if weight is None:
        return None
    if node.target is aten.t.default:
        return dataclasses.replace(weight, is_flipped=not weight.is_flipped)
    if not value.is_floating_point() or value.element_size() == 1:
        return None
    if node.target is aten.mul.Tensor:
        scales = node.args[1]
        if weight.is_flipped:
            is_transposed = getattr(scales, "target", None) is aten.t.default
            scales = scales.args[0] if is_transposed else None
        return _scaled(weight, scales, None, weight.codes.meta["val"].shape[1])
    if not is_affine:
        return weight
    _, (lines, group), scales, zeros = node.args[:4]
    return None if lines != 1 or weight.is_flipped else _scaled(weight, scales, zeros, group)


def _scaled(weight: _Weight, scales: Any, zeros: Any, group: int) -> _Weight | None:
    codes = weight.codes.meta["val"]
    shape = (codes.shape[0], codes.shape[1] // group)

    def is_stored(node: Any, *types: torch.dtype) -> bool:
        is_weight = isinstance(node, Node) and node.op == "get_attr"
        return is_weight and node.meta["val"].shape == shape and node.meta["val"].dtype in types

    fits = weight.scales is None and group % _GROUP_STEP == 0 and is_stored(scales, *_FLOATS)
    fits &= zeros is None or (is_stored(zeros, torch.int8) and codes.dtype == torch.int8)
    return dataclasses.replace(weight, scales=scales, zeros=zeros) if fits else None


def _stored(codes: Tensor, scales: Tensor | None, zeros: Tensor | None, is_int4: bool) -> list[Any]:
    codes = operators.packed_int4(codes) if is_int4 else codes
    return [codes, None if scales is None else scales.float(), zeros]


def linear(
    x: Tensor,
    codes: Tensor,
    scales: Tensor | None,
    zeros: Tensor | None,
    is_int4: bool,
    bias: Tensor | None,
) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    out: Tensor = operators.quantized_linear(rows, *_stored(codes, scales, zeros, is_int4))
    out = out.reshape(*x.shape[:-1], codes.shape[0])
    return out if bias is None else out + bias


def embedding(indices: Tensor, dtype: torch.dtype, **weight: Any) -> Tensor:
    rows = [
        None if each is None else functional.embedding(indices, each) for each in _stored(**weight)
    ]
    return operators.dequantized(*rows).to(dtype)  # type: ignore[arg-type]


def int8pack_mm(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    x, codes = (_padded(each, 1, _GROUP_STEP) for each in (x, codes))
    return linear(x, codes, scales[:, None], None, False, None)


def int_mm(x: Tensor, weight: Tensor) -> Tensor:
    if x.dtype == torch.uint8:  # torchao has it so on some processors.
        centred = (x.int() - 128).to(torch.int8)
        return int_mm(centred, weight) + 128 * weight.sum(0, dtype=torch.int32)
    return _narrow_product(x, weight.T).int()


def scaled_mm(
    x: Tensor, weight: Tensor, scales: list[Tensor], bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    out = _narrow_product(x, weight.T) * scales[0] * scales[1]
    return (out if bias is None else out + bias).to(dtype)


def _narrow_product(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weight.T, with no rounding but a float32 sum's."""
    columns = weight.shape[0]
    x, weight = (_padded(each, 1, _NARROW_ALIGNMENT) for each in (x, weight))
    out: Tensor
    if x.is_cuda:
        out = operators.narrow_product(x, _padded(weight, 0, _NARROW_ALIGNMENT))[:, :columns]
    elif weight.dtype in _FORMATS:
        # float32 holds every sum of int8 products only up to this depth.
        is_exact = x.is_floating_point() or x.shape[1] <= 1024
        out = operators.quantized_linear(x.float() if is_exact else x.double(), weight, None, None)
    else:
        out = x.float() @ weight.float().T
    return out


def _padded(x: Tensor, dimension: int, step: int) -> Tensor:
    missing = -x.shape[dimension] % step
    return functional.pad(x, (0, missing) if dimension else (0, 0, 0, missing)) if missing else x
