"""Operators that users define with torch.library. Each is left to a kernel that they compile.

Whatever its schema, a call becomes one that writes into tensors which the model has allocated, with
its arguments flattened as common/custom_operators.cpp reads them. So the operator's fake
implementation alone decides the shapes of its results.
"""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from executorch.exir.scalar_type import ScalarType
from executorch.exir.tensor import get_scalar_type, scalar_type_enum
from torch import Tensor
from torch.fx import Graph, Node

from executorch_aoti._compat import inductor
from executorch_aoti._compat.operators import (
    OpOverload,
    call_wrapped_mutation,
    functionalizes_itself,
    schema_of,
)
from executorch_aoti._compat.trees import (
    tree_leaves,
    tree_map_only,
)
from executorch_aoti._errors import Error
from executorch_aoti._export.operators.user_kernels import shapes_of, stand_in
from executorch_aoti._export.passes.context import Context

# PyTorch's and ours. What Inductor cannot compile of these is refused, as no user has the kernel.
_NOT_THE_USERS = re.compile(
    r"aten|prims?|inductor|_?quantized\w*|mkl\w*|onednn|_?c10d\w*|torch(vision|audio|ao)"
    r"|executorch_(aoti\w*|prim)|dim_order_ops"
)


def rewrite(graph: Graph, context: Context) -> None:
    for node in graph.nodes:
        _rewrite(node, context.in_branch)


def _rewrite(node: Node, in_branch: bool) -> None:
    # A call that changes its arguments is wrapped in one that changes copies.
    is_wrapped = node.target is torch.ops.higher_order.auto_functionalized_v2
    operator = node.args[0] if is_wrapped else node.target
    if not isinstance(operator, OpOverload) or not _needs_a_kernel(operator):
        return
    results = tree_leaves(node.meta.get("val"))
    if node.meta.get("unbacked_bindings") or not all(map(_is_tensor_or_none, results)):
        raise Error(
            f"the custom operator {_name(operator)} must return only tensors, whose shapes follow "
            "from those of its arguments. Return a padded tensor, and a count in another"
        )
    stand_in(_c_name(operator), in_branch)  # Inductor takes the declarations before it traces.
    node.target = call_on_copies if is_wrapped else call_kernel
    node.args = (operator, in_branch, *node.args[is_wrapped:])


def _name(operator: Any) -> str:
    return str(operator.name())


def _c_name(operator: OpOverload) -> str:
    return _name(operator).replace("::", "__").replace(".", "_")


def _is_tensor_or_none(value: object) -> bool:
    return value is None or isinstance(value, Tensor)


def _needs_a_kernel(operator: OpOverload) -> bool:
    """Not if Inductor can see into it: a composite, a Triton operator, or one with a lowering."""
    return not (
        _NOT_THE_USERS.fullmatch(operator.namespace)
        or operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
        or functionalizes_itself(operator)
        or inductor.compiles(operator)
    )


class _Redirecting(torch.overrides.TorchFunctionMode):
    def __init__(self, operator: OpOverload, target: Callable[..., Any]) -> None:
        super().__init__()
        self._operator, self._target = operator, target

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (self._target if function is self._operator else function)(*args, **kwargs or {})


def call_on_copies(operator: OpOverload, in_branch: bool, /, **named: Any) -> Any:
    """Inductor drops a plain copy where it can write in place."""
    with _Redirecting(operator, functools.partial(call_kernel, operator, in_branch)):
        return call_wrapped_mutation(operator, **named)


def call_kernel(operator: OpOverload, in_branch: bool, /, *positional: Any, **named: Any) -> Any:
    schema = schema_of(operator)
    given = dict(zip((each.name for each in schema.arguments), positional, strict=False)) | named
    values = [given.get(each.name, each.default_value) for each in schema.arguments]
    call = _FlatCall(_name(operator))
    for parameter, value in zip(schema.arguments, values, strict=True):
        if value is not None and "ScalarType" in str(parameter.real_type):
            value = tree_map_only(int, _dtype_of, value)  # A schema holds a default as its code.
        call.add(value, "W" if parameter.alias_info and parameter.alias_info.is_write else "T")

    results = None
    if schema.returns:
        results = tree_map_only(Tensor, _empty_like, shapes_of(operator)(*positional, **named))
        for result in results if len(schema.returns) > 1 else [results]:
            call.add(result, "R")
    name = _c_name(operator)
    if in_branch and len(call.written) != 1:
        raise Error(
            f"inside torch.cond or a loop, the custom operator {_name(operator)} can write only "
            "one tensor. Call it outside, or give it a single result"
        )
    written = (call.written[0], 1) if in_branch else (call.written,)
    stand_in(name, in_branch)(name, call.read, *written, call.integers, call.reals)
    return results


def _dtype_of(code: int) -> torch.dtype:
    dtype: torch.dtype = get_scalar_type(ScalarType(code))
    return dtype


def _empty_like(tensor: Tensor) -> Tensor:
    """Uses the sizes alone, so that Inductor drops the call that gave the tensor."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)


@dataclasses.dataclass
class _FlatCall:
    operator: str
    read: list[Tensor] = dataclasses.field(default_factory=list)
    written: list[Tensor] = dataclasses.field(default_factory=list)
    integers: list[Any] = dataclasses.field(default_factory=list)
    reals: list[float] = dataclasses.field(default_factory=list)

    def add(self, value: Any, use: str) -> None:
        """A tensor's `use` is T if it is only read, W if it is written, and R for a result."""
        if value is None:
            self._tag("0")
        elif isinstance(value, Tensor):
            self._tag(use)
            (self.read if use == "T" else self.written).append(value)
        elif isinstance(value, bool):
            self._tag("b", int(value))
        elif isinstance(value, int | torch.SymInt):
            self._tag("i", value)
        elif isinstance(value, float):
            self._tag("f")
            self.reals.append(value)
        elif isinstance(value, torch.dtype):
            self._tag("d", int(scalar_type_enum(value)))
        elif isinstance(value, str | torch.device):
            text = str(value).encode()  # As numbers, since Inductor escapes nothing in a string.
            self._tag("s", len(text), *text)
        elif isinstance(value, list | tuple):
            self._tag("[", len(value))
            for item in value:
                self.add(item, use)
        else:
            raise Error(
                f"the custom operator {self.operator} is given a {type(value).__name__}, which "
                "cannot reach a compiled kernel. Pass it as a tensor"
            )

    def _tag(self, letter: str, *numbers: Any) -> None:
        self.integers += [ord(letter), *numbers]
