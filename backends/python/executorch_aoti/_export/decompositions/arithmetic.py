"""Arithmetic for which Inductor's own result is not eager's, or that it lacks."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from executorch_aoti._export.decompositions.rules import Rules, aten

RULES = Rules()


_BYTES = (torch.int8, torch.uint8)
_SHORT_INTEGERS = (*_BYTES, torch.int16)
_EXTREMES = (aten.amax.default, aten.amin.default, aten.max.default, aten.min.default)
_WITH_PLACES = (aten.argmax.default, aten.argmin.default, aten.max.dim, aten.min.dim)
_TOTALS = (aten.sum.default, aten.sum.dim_IntList, aten.prod.default, aten.prod.dim_int)


def _long_division(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """The floored quotient of floats and its remainder, both from the exact `fmod`."""
    dtype, like = torch.result_type(a, b), a if isinstance(a, Tensor) else b
    wide = torch.promote_types(dtype, torch.float32)
    a, b = (
        each.to(wide) if isinstance(each, Tensor) else like.new_full((), each, dtype=wide)
        for each in (a, b)
    )
    rest = a.fmod(b)
    borrows = (rest != 0) & (rest < 0).logical_xor(b < 0)
    whole = (((a - rest) / b).round() - borrows.to(wide)).copysign(a / b).where(b != 0, a / b)
    return whole.to(dtype), (rest + b).where(borrows, rest).to(dtype)


@RULES.replace(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _(a: Any, b: Any, *, rounding_mode: str | None) -> Any:
    """Inductor floors the rounded quotient, so that 1 // 0.1 is 10. It is 9."""
    if rounding_mode != "floor" or not torch.result_type(a, b).is_floating_point:
        return NotImplemented
    return _long_division(a, b)[0]


@RULES.replace(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _(a: Any, b: Any) -> Any:
    return _long_division(a, b)[1] if torch.result_type(a, b).is_floating_point else NotImplemented


@RULES.replace(aten.pow.Scalar)
def _(base: Any, exponent: Tensor) -> Any:
    """Integer powers of two, which Inductor leaves to libtorch."""
    dtype = torch.result_type(base, exponent)
    if not isinstance(base, int) or base != 2 or dtype.is_floating_point or dtype.is_complex:
        return NotImplemented
    exponent = exponent.to(dtype)
    fits = (exponent >= 0) & (exponent < torch.iinfo(dtype).bits)
    return fits.to(dtype) << exponent.where(fits, 0)


def _in_32_bits(operator: Any, x: Tensor, *arguments: Any, **named: Any) -> Any:
    """On the host short integers fill only part of a vector, and Inductor reduces all of it.

    On a GPU, torch 2.11 gives a position in the type of the values.
    """
    finds_place = operator in _WITH_PLACES
    dtype = named.get("dtype") if operator in _TOTALS else x.dtype
    is_short = dtype in _SHORT_INTEGERS or (dtype == torch.bool and finds_place)
    if dtype is None or not is_short or not (x.is_cpu or finds_place):
        return NotImplemented
    wider = {"dtype": torch.int32} if operator in _TOTALS else {}
    result = operator(x.to(dtype).int(), *arguments, **named | wider)
    if isinstance(result, tuple):
        return result[0].to(dtype), result[1]
    return result if finds_place else result.to(dtype)


RULES.update({each: partial(_in_32_bits, each) for each in (*_EXTREMES, *_WITH_PLACES, *_TOTALS)})


@RULES.replace(aten.any.default, aten.any.dim, aten.any.dims)
def _(x: Tensor, *arguments: Any, **named: Any) -> Any:
    """Of bytes it is a byte."""
    if x.dtype != torch.uint8:
        return NotImplemented
    return aten.any(x != 0, *arguments, **named).to(x.dtype)


@RULES.replace(aten.cat.default)
def _(parts: list[Tensor], dim: int = 0) -> Any:
    """On the host Inductor leaves bytes to libtorch."""
    if not all(each.is_cpu and each.dtype in _BYTES for each in parts):
        return NotImplemented
    joined = torch.cat([each.short() for each in parts], dim)
    return joined.to(parts[0].dtype) if len({each.dtype for each in parts}) == 1 else joined
