"""What tracing and compiling assumed about dynamic sizes, beyond each one's range.

A compiled model checks none of it, and gives wrong answers where it does not hold. So each
condition becomes a formula in postfix, which common/shape_conditions.cpp evaluates on every call.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from traceback import FrameSummary
from typing import Any

import executorch
import sympy
import torch
from torch.utils._sympy import functions
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

Step = tuple[str, float]

_TORCH = Path(torch.__file__).parent
_COMPILERS = (_TORCH, *executorch.__path__, Path(__file__).parent)

_OPERATIONS = {
    "Add": "+",
    "Mul": "*",
    "FloatTrueDiv": "/",
    "IntTrueDiv": "/",
    "FloorDiv": "/_",
    "CleanDiv": "/_",
    "Mod": "%",
    "PythonMod": "%",
    "Pow": "^",
    "PowByNatural": "^",
    "Max": "|",
    "Or": "|",
    "Min": "&",
    "And": "&",
    "Equality": "=",
    "Unequality": "=!",
    "StrictLessThan": "<",
    "GreaterThan": "<!",
    "StrictGreaterThan": ">",
    "LessThan": ">!",
}
_FUNCTIONS = {"ToFloat": "", "Identity": "", "FloorToInt": "_", "TruncToInt": "_", "Not": "!"}


@dataclasses.dataclass(frozen=True)
class Condition:
    text: str
    steps: list[Step]


def conditions_for(inputs: Sequence[torch.Tensor]) -> list[Condition]:
    """Call it after compiling, which adds assumptions of its own."""
    names = [f"input{i}.shape[{d}]" for i, x in enumerate(inputs) for d in range(x.dim())]
    places = [sympy.Symbol(name, integer=True) for name in names]
    sizes: list[Any] = [size for x in inputs for size in x.shape]
    dynamic = {p: s.node for p, s in zip(places, sizes, strict=True) if not isinstance(s, int)}
    if not dynamic:
        return []
    shapes = next(iter(dynamic.values())).shape_env
    expressions = {place: node.expr for place, node in dynamic.items()}
    known = _solve(expressions)

    # A derived size, as in 2 * batch, must be what its formula gives. Equal ones have a rule.
    wanted = [sympy.Eq(place, size) for place, size in expressions.items() if not size.is_Atom]
    guards = [(shapes.replace(guard.expr), guard.sloc.framework_loc) for guard in shapes.guards]
    wanted += [guard for guard, _ in guards if _matters(guard)]
    branches = [guard for guard, frame in guards if guard.free_symbols and _is_branch(frame)]

    conditions = []
    for guard in dict.fromkeys(wanted + branches):
        relation = guard.xreplace(known)
        formula = relation if guard in branches else _sparing_ones(relation)
        # One that is about another partition's sizes, or has a rare function, stays unchecked.
        with contextlib.suppress(KeyError, ValueError):
            steps = list(_postfix(formula, places))
            conditions.append(Condition(PythonPrinter().doprint(relation), steps))
    return conditions


def _solve(expressions: dict[sympy.Symbol, sympy.Expr]) -> dict[sympy.Symbol, sympy.Expr]:
    """Each of torch's symbols, from the simplest size that is linear in it."""
    known = {}
    for place, size in sorted(expressions.items(), key=lambda each: sympy.count_ops(each[1])):
        offset, term = size.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol and symbol not in known:
            known[symbol] = functions.FloorDiv(place - offset, factor)
    return known


def _is_branch(frame: object) -> bool:
    """Whether the model's own Python asked, as in `if length == 4`: no operator or pass did."""
    if not isinstance(frame, FrameSummary) or frame.filename.startswith("<eval_with_key>"):
        return False
    file = Path(frame.filename)
    in_strict_export = file.is_relative_to(_TORCH / "_dynamo/variables")
    return in_strict_export or not any(map(file.is_relative_to, _COMPILERS))


def _matters(guard: Any) -> bool:
    """torch also notes each shortcut that it passed up, as for a size of 1 or a whole slice."""
    if isinstance(guard, sympy.Ne):
        remainders = guard.atoms(functions.Mod, functions.PythonMod)
        return any(each.args[1].is_Integer for each in remainders)
    if isinstance(guard, sympy.Eq) or not guard.is_Relational:
        return bool(guard.free_symbols)
    quotients = {each: sympy.Dummy(integer=True) for each in guard.atoms(functions.FloorDiv)}
    above_one = {
        each: ValueRanges(2, int_oo) for each in (*guard.free_symbols, *quotients.values())
    }
    return bound_sympy(guard.xreplace(quotients), above_one).lower is not sympy.true


def _sparing_ones(relation: Any) -> Any:
    """torch traces as if each size were at least 2, so its inequalities say nothing of 1."""
    if isinstance(relation, sympy.Eq):
        return relation
    return sympy.Or(relation, *(size < 2 for size in relation.free_symbols))


def _postfix(formula: Any, places: list[sympy.Symbol]) -> Iterator[Step]:
    kind = type(formula).__name__
    if formula.is_Number:
        yield "#", float(formula)
    elif formula.is_Symbol:
        yield "s", places.index(formula)
    elif kind == "CeilToInt":
        yield from _postfix(-functions.FloorToInt(-formula.args[0]), places)
    else:
        operations = _FUNCTIONS[kind] if len(formula.args) == 1 else _OPERATIONS[kind]
        for index, argument in enumerate(formula.args):
            yield from _postfix(argument, places)
            if index or len(formula.args) == 1:
                yield from ((operation, 0) for operation in operations)
