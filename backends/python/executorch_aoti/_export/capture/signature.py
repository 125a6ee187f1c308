"""A method's signature, as the document that `_signature.py` reads."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from executorch_aoti import _signature
from executorch_aoti._compat.trees import (
    TreeSpec,
)
from executorch_aoti._contract import SIGNATURE_FORMAT
from executorch_aoti._export.graphs import sizes
from executorch_aoti._export.graphs.nodes import (
    number_type,
    traced_value,
)

Node = dict[str, Any]


def describe(
    program: ExportedProgram, positional: Sequence[str], size_names: sizes.Names
) -> dict[str, Any]:
    inputs, specs = sizes.traced_inputs(program), program.graph_signature
    returned = list(zip(specs.output_specs, program.graph.output_node().args[0], strict=True))
    outputs = [traced_value(each) for spec, each in returned if spec.kind is OutputKind.USER_OUTPUT]
    symbols, hints = _symbols(inputs, size_names), sizes.examples_of(inputs)
    leaves = (_leaf(value, symbols) for value in (*inputs, *outputs))
    args, named = _tree(program.call_spec.in_spec, leaves)["items"]
    places = [spec.arg.name for spec in specs.input_specs if spec.target is None]
    document = {
        "format": SIGNATURE_FORMAT,
        "names": [*positional[: len(args["items"])], *named["keys"]],
        "positional": len(positional),
        "inputs": [*args["items"], *named["items"]],
        "examples": [
            sizes.shape_at(each, hints)
            if isinstance(each, torch.Tensor)
            else _signature.plain(each)
            for each in inputs
        ],
        "changed": [
            places.index(str(spec.target))
            for spec, _ in returned
            if spec.kind is OutputKind.USER_INPUT_MUTATION
        ],
        "output": _tree(program.call_spec.out_spec, leaves),
        "sizes": {
            name.name: [lowest, highest if highest < sizes.UNBOUNDED else None]
            for symbol, name in symbols.items()
            for lowest, highest in [sizes.declared_range(symbol, inputs, program.range_constraints)]
        },
    }
    return document | {"text": _signature.spelled(document)}


def _symbols(inputs: Sequence[Any], given: sizes.Names) -> dict[sympy.Symbol, sympy.Symbol]:
    """The user's name for each of torch's symbols, or else s0, s1 and so on."""
    names = {
        size: given[index, dimension]
        for index, value in enumerate(inputs)
        for dimension, size in sizes.dynamic_sizes(value).items()
        if (index, dimension) in given
    }
    symbols = sizes.examples_of(inputs)
    free = (f"s{n}" for n in range(2 * len(symbols)) if f"s{n}" not in names.values())
    return {symbol: sympy.Symbol(names.get(symbol) or next(free)) for symbol in symbols}


def _leaf(value: Any, symbols: Mapping[sympy.Symbol, sympy.Symbol]) -> Node:
    def size(traced: Any) -> int | str:
        formula = sympy.sympify(traced if isinstance(traced, int) else traced.node.expr)
        if formula.is_number:
            return int(formula)
        return str(formula.xreplace(symbols)) if formula.free_symbols <= symbols.keys() else "?"

    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        return {"kind": "tensor", "dtype": dtype, "shape": list(map(size, value.shape))}
    if carrier := number_type(value):
        return {"kind": "number", "dtype": type(torch.zeros((), dtype=carrier).item()).__name__}
    return {"kind": "constant", "value": _signature.plain(value)}


def _tree(spec: TreeSpec, leaves: Iterator[Node]) -> Node:
    if spec.is_leaf():
        return next(leaves)
    kind, context = spec.type, spec.context
    node: Node = {"items": [_tree(child, leaves) for child in spec.children()]}
    if kind is collections.namedtuple:
        return node | {"kind": "namedtuple", "type": _named(context), "keys": context._fields}
    if issubclass(kind, dict) and isinstance(context, list):
        keys = context[1] if kind is collections.defaultdict else context
        node["keys"] = list(map(_signature.plain, keys))
        if not dataclasses.is_dataclass(kind):
            return node | {"kind": "dict"}
        return node | {"kind": "dataclass", "type": _named(kind), "absent": []}
    if dataclasses.is_dataclass(kind) and _lists_fields(context, kind):
        keys, absent = context
        return node | {"kind": "dataclass", "type": _named(kind), "keys": keys, "absent": absent}
    return node | {"kind": "list" if kind is list else "tuple"}


def _lists_fields(context: Any, kind: Any) -> bool:
    """As `register_dataclass` does: those that hold a value, and those that are None."""
    fields = [field.name for field in dataclasses.fields(kind)]
    is_pair = isinstance(context, list) and list(map(type, context)) == [list, list]
    return is_pair and all(name in fields for names in context for name in names)


def _named(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
