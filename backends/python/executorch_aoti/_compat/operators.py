"""Operators, their schemas and their dispatch."""

from typing import Any

from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.functional_tensor import FunctionalTensorMode

from executorch_aoti._compat.patching import Private

__all__ = ["HigherOrderOperator", "OpOverload"]

_DISPATCH_RULE = Private("torch._library.simple_registry:find_torch_dispatch_rule")
_UNWRAP_MUTATION = Private(
    "torch._higher_order_ops.auto_functionalize:auto_functionalized_v2_dense"
)


def schema_of(target: Any) -> Any:
    """None for what is no operator."""
    return getattr(target, "_schema", None)


def from_edge_dialect(operator: Any) -> Any:
    return operator if isinstance(operator, OpOverload) else operator._op


def functionalizes_itself(operator: OpOverload) -> bool:
    """As one from `torch.library.triton_op` does, into the kernels that it calls."""
    return bool(_DISPATCH_RULE.get()(operator, FunctionalTensorMode))


def call_wrapped_mutation(operator: OpOverload, **named: Any) -> Any:
    """What `auto_functionalized_v2` does with these arguments, with plain copies of its bases."""
    copies = [base.clone() for base in named.pop("_all_bases")]
    return _UNWRAP_MUTATION.get()(operator, (), _all_bases=copies, **named)
