"""The operators that stand in for a user's own, and call the kernels that the user compiles."""

import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

import torch

from executorch_aoti import _contract
from executorch_aoti._compat.operators import (
    OpOverload,
    schema_of,
)

# In a branch, torch cannot write to a list of tensors. An optional one and a 1 are the same to C.
_WRITTEN = {False: "Tensor(a!)[] written", True: "Tensor(a!)? written, int count"}

_C_PARAMETERS = (
    "const char*, const AtenTensorHandle*, int64_t, const AtenTensorHandle*, int64_t, "
    "const int64_t*, int64_t, const double*, int64_t, ..."  # Some torches add a place for a result.
)

_LIBRARIES = {
    in_branch: torch.library.Library(name, "FRAGMENT")  # type: ignore[no-untyped-call]
    for in_branch, name in enumerate(("executorch_aoti_custom", "executorch_aoti_custom_in_branch"))
}

_STAND_INS: dict[tuple[str, bool], OpOverload] = {}

_numbers = itertools.count()


def declarations(device: str) -> dict[object, list[str]]:
    return {
        each: [f"AOTITorchError {_import_of(name, device)}({_C_PARAMETERS})"]
        for (name, _), each in _STAND_INS.items()
    }


def imports(device: str) -> set[str]:
    """The names by which compiled models call the kernels."""
    return {_import_of(name, device) for name, _ in _STAND_INS}


def _import_of(name: str, device: str) -> str:
    return f"aoti_torch_{device}{_contract.CUSTOM_INFIX}{name}"


def _define(library: Any, name: str, schema: str, fake: Callable[..., Any]) -> OpOverload:
    library.define(name + schema, tags=(torch.Tag.flexible_layout,))
    torch.library.register_fake(f"{library.ns}::{name}", fake, lib=library)
    defined: OpOverload = getattr(getattr(torch.ops, library.ns), name).default
    return defined


def stand_in(name: str, in_branch: bool) -> OpOverload:
    """Inductor names an import after it, which is how a program says what it needs."""
    if (name, in_branch) not in _STAND_INS:
        own = _contract.CUSTOM_INFIX.lstrip("_") + name
        schema = (
            f"(str name, Tensor[] read, {_WRITTEN[in_branch]}, SymInt[] integers, float[] reals)"
        )
        defined = _define(_LIBRARIES[in_branch], own, f"{schema} -> ()", lambda *_: None)
        _STAND_INS[name, in_branch] = defined
    return _STAND_INS[name, in_branch]


@functools.cache
def shapes_of(operator: OpOverload) -> OpOverload:
    """An operator with the same results and no effect, which is called only for their shapes."""
    signature = re.sub(r"(?<=Tensor)\(\w+!?\)|^[^(]*", "", str(schema_of(operator)))
    name = f"shapes_{next(_numbers)}"
    return _define(_LIBRARIES[False], name, signature, lambda *a, **k: operator(*a, **k))
