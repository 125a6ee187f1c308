"""Exports that leave out their slow end, for what `export` refuses before it."""

import contextlib
import tempfile
from pathlib import Path
from unittest import mock

import executorch_aoti


class _Traced(BaseException):
    pass


def export_short_of_lowering(**arguments):
    stopping = mock.patch("executorch_aoti._export.lowering.lower", side_effect=_Traced)
    with tempfile.TemporaryDirectory() as folder, stopping, contextlib.suppress(_Traced):
        executorch_aoti.export(**arguments, folder=folder, device="cpu")


def export_short_of_compiling(device, **arguments):
    """The C++ compiler gives an empty library. Returns the sources that it was handed."""
    with tempfile.TemporaryDirectory() as folder:
        (library := Path(folder, "empty.so")).touch()
        name = "torch._inductor.codecache.AotCodeCompiler.compile"
        with mock.patch(name, return_value=[str(library)]) as compiler:
            executorch_aoti.export(**arguments, folder=folder, device=device)
    return [wrapper + kernels for (_, wrapper, kernels, _), _ in compiler.call_args_list]
