"""Every private name of torch and Triton that the exporter replaces or calls into.

Each is looked up here, so one that a new torch has moved stops the export by name, and a
replacement that torch no longer uses does too. tests/backend/test_torch_internals.py tries them all.
"""

import contextlib
import functools
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from executorch_aoti._errors import Error

NAMES = {
    "instruction_sets": "torch._inductor.cpu_vec_isa:valid_vec_isa_list",
    "decompositions": "torch._inductor.compile_fx:select_decomp_table",
    "compile_source": "torch._inductor.codecache:AotCodeCompiler.compile",
    "store_kernel": "torch._inductor.codecache:CudaKernelParamCache.set",
    "choose_assembler": "torch._inductor.runtime.compile_tasks:_set_triton_ptxas_path.__wrapped__",
    "ptx_version": "triton.backends.nvidia.compiler:ptx_get_version",
    "triton_backend": "triton.compiler:make_backend",
    "options": "torch._inductor.config:get_config_copy",
}


def changed(what: str) -> Error:
    return Error(
        f"the exporter does not fit torch {torch.__version__}: {what}. Install a supported torch "
        "with `python install_executorch.py`"
    )


def find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(NAMES[name])
    except (ImportError, AttributeError) as error:
        raise changed(f"it has no {NAMES[name]}") from error


@contextlib.contextmanager
def _replaced(name: str, value: Any) -> Iterator[None]:
    find(name)
    module, _, path = NAMES[name].partition(":")
    owner, _, attribute = path.rpartition(".")
    with mock.patch.object(pkgutil.resolve_name(f"{module}:{owner}"), attribute, value):
        yield


@contextlib.contextmanager
def _intercepted(
    name: str, function: Callable[..., Any], is_due: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """`function` gets the original first. It must have been called by the end, if that `is_due`."""
    replacement = mock.Mock(side_effect=functools.partial(function, find(name)))
    with _replaced(name, replacement):
        yield
    if not replacement.called and is_due():
        raise changed(f"it no longer calls {NAMES[name]}")


def options(required: Mapping[str, Any], newer: Mapping[str, Any]) -> dict[str, Any]:
    """Inductor's options. Those that are `newer` than this torch are left out."""
    known = find("options")()
    if missing := required.keys() - known.keys():
        raise changed(f"Inductor has no option {', '.join(sorted(missing))}")
    return {**required, **{name: value for name, value in newer.items() if name in known}}


def instruction_sets(usable: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    return _intercepted("instruction_sets", lambda _: list(usable))


def decompositions(ours: Mapping[Any, Any]) -> contextlib.AbstractContextManager[None]:
    """One of ours may return NotImplemented, to leave a case to Inductor."""

    def merged(theirs: Callable[[], Mapping[Any, Any]]) -> dict[Any, Any]:
        table = theirs()
        return {**table, **{key: _first_of(each, table.get(key)) for key, each in ours.items()}}

    return _intercepted("decompositions", merged)


def _first_of(ours: Callable[..., Any], theirs: Callable[..., Any] | None) -> Callable[..., Any]:
    def decompose(*arguments: Any, **named: Any) -> Any:
        result = ours(*arguments, **named)
        return theirs(*arguments, **named) if theirs and result is NotImplemented else result

    return decompose


def before_compiling(
    inspect: Callable[[str, str | None], None],
) -> contextlib.AbstractContextManager[None]:
    """`inspect` gets the model's C++, and the JSON that lists its calls into libtorch."""

    def compile_source(
        theirs: Any, graph: Any, wrapper: str, kernels: str, calls: Any, **rest: Any
    ) -> Any:
        inspect(wrapper, calls)
        return theirs(graph, wrapper, kernels, calls, **rest)

    return _intercepted("compile_source", compile_source)


@contextlib.contextmanager
def kernels_assembled_by(assemble: Callable[[str, bytes, str], bytes]) -> Iterator[None]:
    """Inductor embeds what `assemble(name, cubin, ptx)` returns, in place of its own cubin."""

    def store(
        theirs: Any, key: str, params: Any, cubin: bytes, kind: str, ptx: str, *rest: Any
    ) -> None:
        theirs(key, params, assemble(key, cubin, ptx), kind, ptx, *rest)

    # A model may have no kernel of Triton's. One that has, launches it.
    sources: list[str] = []
    with (
        _intercepted("store_kernel", store, lambda: any("kernels_.triton" in s for s in sources)),
        before_compiling(lambda source, _: sources.append(source)),
    ):
        yield


def cubin_of(ptx: str, architecture: int) -> bytes:
    """Through Triton, which knows its own assembler and the flags that it needs."""
    from triton.backends.compiler import GPUTarget

    # Inductor's workers prefer the newer assembler in torch's wheel, and wrote the PTX for that.
    find("choose_assembler")()
    backend = find("triton_backend")(GPUTarget("cuda", architecture, warp_size=32))
    settings = backend.parse_options({"enable_fp_fusion": True})  # As Inductor has it.
    cubin: bytes = backend.make_cubin(ptx, {}, settings, architecture)
    return cubin
