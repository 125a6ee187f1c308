"""Each kernel is announced to the delegate, by name and with its layers, for `Module.profile`."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

from torch.fx import Node

from executorch_aoti._export import torch_internals

_DECLARATION = '#include <cstdint>\nextern "C" int32_t aoti_torch_mark(const char*, const char*);\n'
_MOST_LAYERS = 3


def marking() -> contextlib.AbstractContextManager[None]:
    return torch_internals.announcing_kernels(_mark, _DECLARATION)


def common_stack(nodes: Iterable[Node]) -> dict[str, Any]:
    """For a node that does the work of these: the modules that hold them all."""
    stacks = [list(node.meta.get("nn_module_stack", {}).items()) for node in nodes]
    return dict(entry for entry in stacks[0] if all(entry in stack for stack in stacks))


def _mark(kernel: str, origins: Iterable[Node]) -> str:
    name = re.sub(
        r"^(torch\.ops\.|extern_kernels\.)?(aten\.|executorch_aoti\.)?|\.default$", "", kernel
    )
    return f"aoti_torch_mark({_literal(name[:60])}, {_literal(_layers(origins))});"


def _layers(origins: Iterable[Node]) -> str:
    stacks = (
        node.meta.get("nn_module_stack") for node in sorted(origins) if node.op == "call_function"
    )
    # The exporter holds the user's module as `model`.
    paths = (re.sub(r"^model(\.|$)", "", [*stack.values()][-1][0]) for stack in stacks if stack)
    names = list(dict.fromkeys(filter(None, paths)))
    return ", ".join(names if len(names) <= _MOST_LAYERS else [names[0], "...", names[-1]])


def _literal(text: str) -> str:
    """A module's name can hold anything, and Inductor reads its own C++ as text too."""
    plain = re.compile(rb"[\w.,* -]")
    letters = (bytes([each]) for each in text.encode(errors="replace"))
    return '"' + "".join(c.decode() if plain.match(c) else f"\\{c[0]:03o}" for c in letters) + '"'
