"""Operators that Inductor leaves to libtorch, written with ones that it compiles.

Inductor traces these after functionalising, so none may change a tensor in place.
"""

from executorch_aoti._export.decompositions import (
    arithmetic,
    assertions,
    distances,
    order,
    products,
    random,
    resampling,
    selection,
)
from executorch_aoti._export.decompositions.table import TABLE

__all__ = [
    "TABLE",
    "arithmetic",
    "assertions",
    "distances",
    "order",
    "products",
    "random",
    "resampling",
    "selection",
]
