"""What tracing and compiling assumed about dynamic sizes, beyond each one's range.

A compiled model checks none of it, and gives wrong answers where it does not hold. So each
condition becomes a formula in postfix, which common/shape_conditions.cpp evaluates on every call.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from executorch_aoti._compat.symbols import (
    FloorDiv,
    Max,
    Mod,
    PythonMod,
    ValueRanges,
    as_python,
    bound_sympy,
    int_oo,
)
from executorch_aoti._compat.trees import tree_leaves
from executorch_aoti._errors import Error
from executorch_aoti._export.graphs.nodes import graphs, named_arguments
from executorch_aoti._export.graphs.sizes import solve
from executorch_aoti._export.values import Condition, Step, Trace

aten = torch.ops.aten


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
    "FloatPow": "^",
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
_FUNCTIONS = {"ToFloat": "", "Identity": "", "FloorToInt": "_", "floor": "_", "Not": "!"}

# Other functions of `a` and `b`, in the runtime's operations.
_CEILING = "a -1 * _ -1 *"
_TRUNCATED = f"a _ 0 | {_CEILING} 0 & +"
_ROUNDED = "a 0.5 + _ a 0.5 + 2 % 1 = -1 * +"  # Halves go to the even neighbour.
# Bit by bit, up to one that is far above any size and stands for the sign.
_SHARED_BITS = (
    " ".join(
        f"a {2**bit} / _ 2 % b {2**bit} / _ 2 % * {2**bit if bit < 48 else -(2**bit)} *"
        for bit in range(49)
    )
    + " +" * 48
)
_SPELLINGS = {
    "Abs": "a a -1 * |",
    "CeilToInt": _CEILING,
    "ceiling": _CEILING,
    "TruncToInt": _TRUNCATED,
    "TruncToFloat": _TRUNCATED,
    "RoundToInt": _ROUNDED,
    "OpaqueUnaryFn_sqrt": "a 0.5 ^",
    "BitwiseFn_bitwise_and": _SHARED_BITS,
    "BitwiseFn_bitwise_or": f"a b + {_SHARED_BITS} -1 * +",
    "BitwiseFn_bitwise_xor": f"a b + {_SHARED_BITS} -2 * +",
}
_UNTRACED = (
    " (torch.export traces no size under 2 without backed_size_oblivious; executorch_aoti.export "
    "checks those sizes itself)"
)
_SQUEEZES = (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)


def sizes_that_must_not_be_one(module: GraphModule) -> list[sympy.Basic]:
    """At a size of 1 these operators do something else, and torch notes that as a mere shortcut."""
    sizes: list[Any] = []
    for node in (node for graph in graphs(module) for node in graph.graph.nodes):
        if node.target in _SQUEEZES:
            shape = node.all_input_nodes[0].meta["val"].shape
            chosen = tree_leaves(named_arguments(node).get("dim", list(range(len(shape)))))
            sizes += [shape[dimension] for dimension in chosen if shape]
        elif "upsample" in str(node.target) and named_arguments(node).get("align_corners"):
            sizes += node.meta["val"].shape[2:]
    dynamic = [size for size in sizes if not isinstance(size, int)]
    if any(map(free_unbacked_symbols, dynamic)):
        raise Error(
            "the model squeezes or resizes a dimension whose size depends on a tensor's values, so "
            "it would do something else at a size of 1. Name the dimension, as in squeeze(1)"
        )
    return [sympy.Ne(size.node.expr, 1) for size in dynamic]


def conditions_for(
    inputs: Sequence[torch.Tensor], trace: Trace, required: Sequence[sympy.Basic] = ()
) -> list[Condition]:
    """Call it after compiling, which adds assumptions of its own."""
    names = [f"input{i}.shape[{d}]" for i, x in enumerate(inputs) for d in range(x.dim())]
    places = [sympy.Symbol(name, integer=True) for name in names]
    sizes: list[Any] = [size for x in inputs for size in x.shape]
    dynamic = {p: s.node for p, s in zip(places, sizes, strict=True) if not isinstance(s, int)}
    if not dynamic:
        return []
    shapes = next(iter(dynamic.values())).shape_env
    expressions = {place: node.expr for place, node in dynamic.items()}
    known = solve(expressions)

    # A derived size, as in 2 * batch, must be what its formula gives. Equal ones have a rule.
    wanted = [sympy.Eq(place, size) for place, size in expressions.items() if not size.is_Atom]
    wanted += filter(_matters, (shapes.replace(guard.expr) for guard in shapes.guards))
    branches = [guard for guard in map(shapes.replace, trace.branches) if guard.free_symbols]
    exact = [*branches, *trace.small_sizes, *required]

    conditions = []
    for guard in dict.fromkeys(wanted + exact):
        # A symbol that has been found equal to another, or to a number, is gone from the sizes.
        solved = {symbol: shapes.replace(symbol).xreplace(known) for symbol in guard.free_symbols}
        relation = guard.xreplace(solved)
        text = as_python(relation)
        seen = relation.free_symbols & set(places)
        # Only the partitions that have its sizes can check it, or need to.
        if (
            trace.is_partition
            and seen != relation.free_symbols
            and not (seen and guard in branches)
        ):
            continue
        if trace.is_partition and guard in trace.small_sizes:
            text += _UNTRACED
        formula = relation if guard in exact else _sparing_ones(relation)
        try:
            conditions.append(Condition(text, list(_postfix(formula, places))))
        except (KeyError, ValueError) as error:
            raise Error(
                f"the model is right only for sizes where {text}, which a program cannot check. "
                "Ask that with plain arithmetic, or export each size as a method of its own"
            ) from error
    return conditions


def _matters(guard: Any) -> bool:
    """torch also notes each shortcut that it passed up, as for a size of 1 or a whole slice."""
    if isinstance(guard, sympy.Ne):
        remainders = guard.atoms(Mod, PythonMod)
        return any(each.args[1].is_Integer for each in remainders)
    if isinstance(guard, sympy.Eq) or not guard.is_Relational:
        return bool(guard.free_symbols)
    quotients = {each: sympy.Dummy(integer=True) for each in guard.atoms(FloorDiv)}
    above_one = {
        each: ValueRanges(2, int_oo) for each in (*guard.free_symbols, *quotients.values())
    }
    return bound_sympy(guard.xreplace(quotients), above_one).lower is not sympy.true


def _sparing_ones(relation: Any) -> Any:
    """torch traces as if each size were at least 2, so a size of 1 may pass for one of 2."""
    if isinstance(relation, sympy.Eq):
        return relation
    raised = {size: Max(size, 2) for size in relation.free_symbols}
    return sympy.Or(relation, relation.xreplace(raised))


def _postfix(formula: Any, places: list[sympy.Symbol]) -> Iterator[Step]:
    kind = type(formula).__name__
    if formula.is_Number or formula in (sympy.true, sympy.false):
        yield "#", float(formula) if formula.is_Number else float(bool(formula))
    elif formula.is_Symbol:
        yield "s", places.index(formula)
    elif kind in _SPELLINGS:
        operands = [list(_postfix(argument, places)) for argument in formula.args]
        for word in _SPELLINGS[kind].split():
            if word in ("a", "b"):
                yield from operands[word == "b"]
            else:
                yield ("#", float(word)) if word[-1].isdigit() else (word, 0)
    else:
        operations = _FUNCTIONS[kind] if len(formula.args) == 1 else _OPERATIONS[kind]
        for index, argument in enumerate(formula.args):
            yield from _postfix(argument, places)
            if index or len(formula.args) == 1:
                yield from ((operation, 0) for operation in operations)
