"""Each kernel is announced to the delegate, by name and with its layers, for `Module.profile`."""

import contextlib
import re
from collections.abc import Iterable

from torch.fx import Node

from executorch_aoti._compat import kernel_calls

_DECLARATION = '#include <cstdint>\nextern "C" int32_t aoti_torch_mark(const char*, const char*);\n'
_MOST_LAYERS = 3


def labelling() -> contextlib.AbstractContextManager[None]:
    return kernel_calls.announcing_kernels(_mark, _DECLARATION)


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
