"""Compiling Triton's kernels, also for a GPU that is not there."""

import contextlib
import os
import tempfile
import types
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from executorch_aoti._compat.inductor import configured, intercepted_for
from executorch_aoti._compat.patching import Private

_SAVE_KERNEL = Private("torch._inductor.runtime.triton_heuristics:CachingAutotuner.save_gpu_kernel")
_COMPILE_KERNEL = Private(
    "torch._inductor.runtime.triton_heuristics:CachingAutotuner._precompile_config"
)
_DEFINE_KERNEL = Private("torch._inductor.async_compile:AsyncCompile.triton")
_LOAD_KERNEL = Private("torch._inductor.codecache:_load_triton_kernel_from_source")
_TRY_KERNELS = Private(
    "torch._inductor.codegen.wrapper:PythonWrapperCodegen.generate_and_run_autotune_block"
)
_CHOOSE_DRIVER = Private("torch._inductor.runtime.triton_helpers:set_driver_to_gpu")
_DRIVER = Private("triton.runtime:driver._active")
_UPLOAD_KERNEL = Private("triton.compiler:CompiledKernel._init_handles")
_INTERFACES = Private("torch._dynamo.device_interface:device_interfaces")
_INTERFACE_OF = Private("torch._dynamo.device_interface:get_interface_for_device")
_PROPERTIES = Private("torch.cuda:get_device_properties")
_CAPABILITY = Private("torch.cuda:get_device_capability")
_CURRENT_GPU = Private("torch.cuda:current_device")
_HAS_TRITON = Private("torch.utils._triton:has_triton")
_TRITON_TARGET = Private("torch.utils._triton:triton_backend")
_TRITON_HASH = Private("torch.utils._triton:triton_hash_with_backend")
_KNOWN_PROPERTIES = Private("torch._inductor.runtime.hints:DeviceProperties.create")
_KNOWN_PROCESSORS = Private("torch._inductor.utils:get_max_num_sms")
_CHOOSE_ASSEMBLER = Private(
    "torch._inductor.runtime.compile_tasks:_set_triton_ptxas_path.__wrapped__"
)
_TRITON_BACKEND = Private("triton.compiler:make_backend")


@contextlib.contextmanager
def kernels_assembled_by(assemble: Callable[[Any], tuple[bytes, int]]) -> Iterator[None]:
    """From Triton's compiled kernel, `assemble` gives the code to embed, and its shared memory."""

    def save(theirs: Any, tuner: Any, stream: Any, launcher: Any) -> None:
        kernel = launcher.bin
        code, shared = assemble(kernel)
        ours = types.SimpleNamespace(
            asm={"cubin": code}, metadata=kernel.metadata._replace(shared=shared)
        )
        theirs(tuner, stream, types.SimpleNamespace(**vars(launcher) | {"bin": ours}))

    # Inductor's workers prefer the newer assembler in torch's wheel.
    _CHOOSE_ASSEMBLER.get()()
    # A model may have no kernel of Triton's. One that has, launches it.
    with intercepted_for(r"kernels_\.triton", _SAVE_KERNEL, save):
        yield


@contextlib.contextmanager
def absent_gpu(gpu: Any, choose: Callable[[Any, dict[str, int], int], Any]) -> Iterator[None]:
    """Inductor's questions are answered from `gpu`, and it loads and runs no kernel.

    `choose` gets a kernel's configurations, its sizes and the number of processors.
    """
    from triton.backends.compiler import GPUTarget

    architecture = 10 * gpu.major + gpu.minor
    defined: list[tuple[str, str]] = []

    def answer(value: Any) -> Any:
        return staticmethod(lambda *_, **__: value)

    class Interface(_INTERFACE_OF.get()("cuda")):  # type: ignore[misc]
        get_device_properties, current_device = answer(gpu), answer(0)
        is_available = is_triton_capable = answer(True)
        get_compute_capability = answer(architecture)
        is_bf16_supported, raise_if_triton_unavailable = answer(gpu.major >= 8), answer(None)
        Worker = types.SimpleNamespace(get_device_properties=answer(gpu), current_device=answer(0))

    def compile_one(tuner: Any) -> Any:
        chosen = choose(tuner.configs, tuner.size_hints or {}, gpu.multi_processor_count)
        return _COMPILE_KERNEL.get()(tuner, chosen)

    def compile_all(_: Any, wrapper: Any) -> None:
        defined.clear()
        exec(wrapper.kernel_autotune_defs.getvalue(), {})
        tuners = [_LOAD_KERNEL.get()(name, source) for name, source in defined]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for tuner, result in zip(tuners, pool.map(compile_one, tuners), strict=True):
                tuner.save_gpu_kernel(None, result.make_launcher())

    def forget() -> None:
        # What torch has once learnt of the GPU.
        for name in (
            _HAS_TRITON,
            _TRITON_TARGET,
            _TRITON_HASH,
            _KNOWN_PROPERTIES,
            _KNOWN_PROCESSORS,
        ):
            name.get().cache_clear()

    target = GPUTarget("cuda", architecture, gpu.warp_size)
    replacements = {
        _INTERFACES: _INTERFACES.get() | {"cuda": Interface},
        _PROPERTIES: answer(gpu),
        _CAPABILITY: answer((gpu.major, gpu.minor)),
        _CURRENT_GPU: answer(0),
        _DRIVER: types.SimpleNamespace(get_current_target=answer(target)),
        _CHOOSE_DRIVER: answer(None),
        _UPLOAD_KERNEL: answer(None),
        _DEFINE_KERNEL: lambda _, name, source, device_str="": defined.append((name, source)),
    }
    with contextlib.ExitStack() as stack:
        for name, value in replacements.items():
            stack.enter_context(name.replaced(value))
        stack.enter_context(_TRY_KERNELS.intercepted(compile_all))
        serial = {"compile_threads": 1, "use_static_cuda_launcher": False}
        stack.enter_context(configured(serial))
        stack.callback(forget)
        forget()
        yield


def compiled_again(kernel: Any, architecture: int) -> Any:
    """From the form that Triton gives a kernel before it looks at the GPU."""
    import triton
    from triton.backends.compiler import GPUTarget

    names = ("num_warps", "num_stages", "enable_fp_fusion", "enable_reflect_ftz", "debug")
    settings = {name: getattr(kernel.metadata, name) for name in names}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ttir")
        source.write_text(kernel.asm["ttir"])
        return triton.compile(str(source), GPUTarget("cuda", architecture, 32), settings)


def cubin_of(ptx: str, architecture: int) -> bytes:
    """Through Triton, which knows its own assembler and the flags that it needs."""
    from triton.backends.compiler import GPUTarget

    backend = _TRITON_BACKEND.get()(GPUTarget("cuda", architecture, warp_size=32))
    settings = backend.parse_options({"enable_fp_fusion": True})  # As Inductor has it.
    cubin: bytes = backend.make_cubin(ptx, {}, settings, architecture)
    return cubin
