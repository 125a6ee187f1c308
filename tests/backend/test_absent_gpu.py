"""Export for a GPU that the machine does not have."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import executorch_aoti
import pytest
import torch
from executorch_aoti import Error, _build
from executorch_aoti._export.targets import gpus

from buildkit.binaries.fatbin import DeviceCode, device_code
from buildkit.programs.payload import read_payload
from buildkit.programs.program import read_program
from tests.backend import absent_gpu
from tests.backend.checks import CALLS, error

pytestmark = pytest.mark.skipif(not _build.INFO["cuda"], reason="needs a build with CUDA")
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")

EVERY_FAMILY = [75, 80, 89, 90, 100, 120]


def library_of(path):
    program = read_program(path)
    (variant,) = read_payload(program.delegates[0].payload).variants
    library = program.named_data[variant.library_key]
    assert device_code(library) == variant.code
    return library


def code(native, ptx=()):
    return DeviceCode(frozenset(native), frozenset(ptx))


@without_a_gpu
def test_one_program_has_code_for_every_family(tmp_path):
    library = library_of(absent_gpu.export(tmp_path, EVERY_FAMILY))
    assert device_code(library) == code(EVERY_FAMILY, [75])


@without_a_gpu
@pytest.mark.slow
@pytest.mark.parametrize("architectures", [*([each] for each in EVERY_FAMILY), [100, 103, 120]])
def test_each_architecture_as_the_oldest(architectures, tmp_path):
    library = library_of(absent_gpu.export(tmp_path, architectures))
    assert device_code(library) == code(architectures, [89] if architectures[1:] else [])


@without_a_gpu
@pytest.mark.skipif(not shutil.which("x86_64-w64-mingw32-g++"), reason="needs MinGW")
def test_a_program_for_windows_imports_only_what_is_there(tmp_path):
    import pefile

    library = library_of(absent_gpu.export(tmp_path, [89], platform="windows"))
    assert device_code(library) == code([89])
    imports = {
        each.dll.decode().lower(): {name.name.decode() for name in each.imports}
        for each in pefile.PE(data=bytes(library)).DIRECTORY_ENTRY_IMPORT
    }
    assert imports.keys() == {"aoti_cuda_shims.dll", "nvcuda.dll", "kernel32.dll", "msvcrt.dll"}
    others = imports["aoti_cuda_shims.dll"] - set(_build.INFO["shims"]["cuda"])
    of_the_driver = {name for name in others if not name.startswith("cuda")}
    assert of_the_driver - {"cuModuleUnload"} == {"cuLaunchKernel", "cuModuleLoadData"}


@pytest.mark.gpu
@pytest.mark.parametrize("others", [[], [75, 120]])
def test_a_program_exported_with_the_gpu_hidden_matches_eager(others, tmp_path):
    command = [sys.executable, "-m", absent_gpu.__name__, tmp_path, gpus.present(), *others]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(list(map(str, command)), cwd=Path(__file__).parents[2], env=hidden, check=True)
    module, model = executorch_aoti.load(tmp_path / "model.pte"), absent_gpu.model()
    for length in [1, 9, 64] * CALLS:
        tokens = torch.randint(50, (length,))
        assert error(module(tokens)[0], model(tokens)) < 1e-5


@without_a_gpu
@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (torch.bfloat16, {"architectures": [75, 90]}, "sm_75 has no bfloat16"),
        (torch.float32, {"architectures": [87]}, "sm_87 exists only beside Arm"),
        (torch.float32, {"architectures": [61]}, "no model can be exported for an absent sm_61"),
        (torch.float32, {"architectures": [90], "autotune": True}, "autotune times kernels"),
        (torch.float32, {}, r'needs a GPU or its name.*architectures.*device="cpu"'),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(dtype, options, message, tmp_path):
    with pytest.raises(Error, match=message):
        executorch_aoti.export(
            torch.nn.Flatten(), (torch.ones(2, 2).to(dtype),), tmp_path, **options
        )


class Float8(torch.nn.Module):
    def __init__(self, narrows):
        super().__init__()
        self.weight, self.narrows = (
            torch.nn.Buffer(torch.randn(8, 8).to(torch.float8_e4m3fn)),
            narrows,
        )

    def forward(self, x, row):
        return x.to(torch.float8_e4m3fn) if self.narrows else self.weight.half()[row] * x


@without_a_gpu
def test_an_older_gpu_reads_float8_weights_but_computes_no_float8(tmp_path):
    inputs, options = (torch.ones(8).half(), torch.tensor([1])), {"architectures": [86]}
    library = library_of(executorch_aoti.export(Float8(False), inputs, tmp_path, **options))
    assert device_code(library) == code([86])
    with pytest.raises(Error, match="sm_86 has no float8_e4m3fn"):
        executorch_aoti.export(Float8(True), inputs, tmp_path, **options)
