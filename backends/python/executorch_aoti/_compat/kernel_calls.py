"""The calls of kernels in a model's C++."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch.fx import Node

from executorch_aoti._compat.inductor import editing_wrapper, intercepted_for
from executorch_aoti._compat.patching import Private

_START_STEP = Private("torch._inductor.scheduler:Scheduler.enter_context")
_CALL_LIBRARY = Private("torch._inductor.scheduler:Scheduler.codegen_extern_call")
_CALL_KERNEL = Private("torch._inductor.codegen.wrapper:PythonWrapperCodegen.generate_kernel_call")
_COMPILING = Private("torch._inductor.virtualized:V")


@contextlib.contextmanager
def announcing_kernels(line_for: Callable[[str, list[Node]], str], preamble: str) -> Iterator[None]:
    """The model's C++ gets a line before each call, from its name and the nodes that it does."""
    waiting: list[Node] = []  # The host's loops are called several at a time.

    def origins(step: Any) -> list[Node]:
        return [each for part in step.get_nodes() if part.node for each in part.node.get_origins()]

    def start_step(theirs: Any, scheduler: Any, step: Any) -> None:
        waiting.extend([] if step.is_extern() else origins(step))
        theirs(scheduler, step)

    def call_library(theirs: Any, scheduler: Any, step: Any) -> None:
        if name := getattr(step.node, "python_kernel_name", None):
            _COMPILING.get().graph.wrapper_code.writeline(
                line_for(name, sorted(origins(step))[-1:])
            )
        theirs(scheduler, step)

    def call_kernel(theirs: Any, wrapper: Any, kernel_name: str, *rest: Any, **named: Any) -> None:
        wrapper.writeline(line_for(kernel_name, waiting))
        waiting.clear()
        theirs(wrapper, kernel_name, *rest, **named)

    kernels = r"cpp_fused|kernels_\.triton"
    with (
        intercepted_for(kernels, _START_STEP, start_step),
        intercepted_for(r"mm_out\(", _CALL_LIBRARY, call_library),
        intercepted_for(kernels, _CALL_KERNEL, call_kernel),
        editing_wrapper(lambda wrapper: preamble + wrapper),
    ):
        yield
