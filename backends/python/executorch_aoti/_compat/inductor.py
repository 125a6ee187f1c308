"""Inductor's entry point, options and decompositions."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from executorch_aoti._compat.patching import Private, changed

_DECOMPOSITIONS = Private("torch._inductor.compile_fx:select_decomp_table")
_LOWERINGS = Private("torch._inductor.lowering:lowerings")
_FALLBACKS = Private("torch._inductor.lowering:fallbacks")
_COMPILE_SOURCE = Private("torch._inductor.codecache:AotCodeCompiler.compile")
_OPTIONS = Private("torch._inductor.config:get_config_copy")
_COMPILE = Private("torch._inductor:aot_compile")
_CACHE_FOLDER = Private("torch._inductor.runtime.cache_dir_utils:cache_dir")
_PATCH_OPTIONS = Private("torch._inductor.config:patch")
_READ_RESULT = Private("torch._inductor.ir:ComputedBuffer.make_loader")
_READ_MEMORY = Private("torch._inductor.ir:Buffer.make_loader")


def options(required: Mapping[str, Any], newer: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Inductor's options. Those that are `newer` than this torch are left out."""
    known = _OPTIONS.get()()
    if missing := required.keys() - known.keys():
        raise changed(f"Inductor has no option {', '.join(sorted(missing))}")
    return {**required, **{name: value for name, value in (newer or {}).items() if name in known}}


def lasting_options(ours: Mapping[str, Any]) -> dict[str, Any]:
    """All that are in force, without what only this process has: functions and objects."""
    every = {**_OPTIONS.get()(), **ours}
    del every["aot_inductor.metadata"]  # A compile writes to it.
    return {name: value for name, value in every.items() if " at 0x" not in repr(value)}


def before_compiling(
    inspect: Callable[[str, str | None], None],
) -> contextlib.AbstractContextManager[None]:
    """`inspect` gets the model's C++, and the JSON that lists its calls into libtorch."""

    def compile_source(
        theirs: Any, graph: Any, wrapper: str, kernels: str, calls: Any, **rest: Any
    ) -> Any:
        inspect(wrapper, calls)
        return theirs(graph, wrapper, kernels, calls, **rest)

    return _COMPILE_SOURCE.intercepted(compile_source)


def editing_wrapper(edit: Callable[[str], str]) -> contextlib.AbstractContextManager[None]:
    """`edit` gets the C++ that calls the model's kernels, and gives what is compiled."""

    def compile_source(theirs: Any, graph: Any, wrapper: str, *rest: Any, **named: Any) -> Any:
        return theirs(graph, edit(wrapper), *rest, **named)

    return _COMPILE_SOURCE.intercepted(compile_source)


@contextlib.contextmanager
def intercepted_for(pattern: str, name: Private, function: Callable[..., Any]) -> Iterator[None]:
    """It is due only for a model whose C++ has the pattern."""
    sources: list[str] = []
    with (
        name.intercepted(function, lambda: any(re.search(pattern, each) for each in sources)),
        before_compiling(lambda source, _: sources.append(source)),
    ):
        yield


def storing_long_formulas() -> contextlib.AbstractContextManager[Any]:
    """Inductor writes out what needs no memory wherever it is read, however long that has grown.

    A scan of positions, whose every step reads the last one several times, would compile for hours.
    """

    def read(theirs: Any, result: Any) -> Any:
        is_long = result.num_reads() == 0 and result.data.has_large_inner_fn()
        return _READ_MEMORY.get()(result) if is_long else theirs(result)

    return _READ_RESULT.watched(read)


def configured(values: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
    patch: contextlib.AbstractContextManager[None] = _PATCH_OPTIONS.get()(options(values))
    return patch


def cache_folder() -> str:
    """It is made if it is not there."""
    return str(_CACHE_FOLDER.get()())


def aot_compile(module: GraphModule, examples: Sequence[Any], settings: Mapping[str, Any]) -> Any:
    return _COMPILE.get()(module, examples, options=settings)


def compiles(operator: Any) -> bool:
    """Whether Inductor has a decomposition or a lowering for it."""
    is_lowered = operator in _LOWERINGS.get() and operator not in _FALLBACKS.get()
    return is_lowered or operator in _DECOMPOSITIONS.get()()


def decompositions(
    merged: Callable[[Mapping[Any, Any]], dict[Any, Any]],
) -> contextlib.AbstractContextManager[None]:
    """`merged` gets Inductor's own table, and gives the one to use."""
    return _DECOMPOSITIONS.intercepted(lambda theirs: merged(theirs()))
