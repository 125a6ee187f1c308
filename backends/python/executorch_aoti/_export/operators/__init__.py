"""Operators that a compiled model leaves to the delegate's shims, or to a user's kernels.

A file defines its operators when it is imported, so each is listed here.
"""

from executorch_aoti._export.operators import (
    attention,
    cached_attention,
    checks,
    convolution,
    definition,
    detection,
    fourier,
    norms,
    quantized,
    recurrence,
    user_kernels,
)

__all__ = [
    "attention",
    "cached_attention",
    "checks",
    "convolution",
    "detection",
    "fourier",
    "norms",
    "quantized",
    "recurrence",
]


def shim_declarations(device: str) -> dict[object, list[str]]:
    """What Inductor needs in order to call them as C functions."""
    return definition.declarations(device) | user_kernels.declarations(device)
