"""torch's symbolic sizes."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import FloorDiv, IntTrueDiv, Max, Min, Mod, PythonMod, TruncToInt
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from executorch_aoti._compat.patching import Private, changed

__all__ = ["FloorDiv", "Max", "Mod", "PythonMod", "ValueRanges", "bound_sympy", "int_oo"]

_SIMPLIFY = Private("torch.fx.experimental.symbolic_shapes:ShapeEnv.simplify")
_POOLING_QUOTIENT = Private("torch._meta_registrations:div_rtn")


@contextlib.contextmanager
def truncating_sizes_exactly() -> Iterator[None]:
    """torch takes int(a / b) for a // b, which is one less where the quotient is negative."""

    def simplify(theirs: Any, shapes: ShapeEnv, formula: Any, *rest: Any, **named: Any) -> Any:
        formula = shapes.replace(formula)
        for each in formula.atoms(TruncToInt):
            if isinstance(each.args[0], IntTrueDiv):
                a, b = each.args[0].args
                if any(bound_sympy(part, shapes.var_to_range).lower < 0 for part in (a, b)):
                    exact = Max(FloorDiv(a, b), 0) + Min(-FloorDiv(-a, b), 0)
                    formula = formula.xreplace({each: exact})
        return theirs(shapes, formula, *rest, **named)

    with _SIMPLIFY.intercepted(simplify):
        shapes = ShapeEnv()
        size = shapes.create_unbacked_symint().node.expr
        if shapes.simplify(TruncToInt(IntTrueDiv(4 - size, 2))).subs(size, 5) != 0:
            raise changed("it rounds int(-1 / 2) down")
        yield


def pooling_any_size() -> contextlib.AbstractContextManager[None]:
    """Older releases ask whether the stride divides a size, and then take only such sizes."""
    return _POOLING_QUOTIENT.replaced(operator.floordiv)


def as_python(formula: sympy.Basic) -> str:
    return str(PythonPrinter().doprint(formula))


def assumptions_of(program: ExportedProgram) -> list[str]:
    """What its trace assumed of the inputs, as Python that finds them in `L`."""
    return program._guards_code


def assume(condition: Any) -> None:
    torch._check(condition)
