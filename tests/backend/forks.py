"""Work in a process of its own, forked from one that has imported the exporter already."""

import concurrent.futures
import multiprocessing
import shutil

# Where there is a GPU, those imports start CUDA, which no fork can use.
CONTEXT = multiprocessing.get_context("spawn" if shutil.which("nvidia-smi") else "forkserver")
CONTEXT.set_forkserver_preload(
    [
        *(f"executorch_aoti._sources.{name}" for name in ("pretrained", "families")),
        *(f"torch._inductor.{name}" for name in ("compile_fx", "codegen.cpp_wrapper_cpu")),
    ]
)


def call(function, *arguments, **named):
    with concurrent.futures.ProcessPoolExecutor(1, CONTEXT) as pool:
        return pool.submit(function, *arguments, **named).result()
