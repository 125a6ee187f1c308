"""On Linux with a GPU, export a stock CUDA program that runs on Windows. See docs/windows.md."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import executorch_aoti
import numpy
import torch
from executorch.backends.cuda.cuda_backend import CudaBackend
from executorch.backends.cuda.cuda_partitioner import CudaPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.backend.compile_spec_schema import CompileSpec


def make_import_library(folder: str) -> None:
    definitions = Path(executorch_aoti.__file__).parent / "lib/aoti_cuda_shims.def"
    command = ["x86_64-w64-mingw32-dlltool", "-d", str(definitions), "-l", "aoti_cuda_shims.lib"]
    subprocess.run(command, cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets what `buildkit verify --program` reads")
    folder = parser.parse_args().folder

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Linear(32, 8))
    example = torch.randn(4, 16)
    expected = model.eval()(example).detach()

    with tempfile.TemporaryDirectory() as libraries:
        make_import_library(libraries)
        specs = [
            CudaBackend.generate_method_name_compile_spec("forward"),
            CompileSpec("platform", b"windows"),
            CompileSpec("shim_library_path", libraries.encode()),
        ]
        exported = torch.export.export(model, (example,))
        lowered = to_edge_transform_and_lower(exported, partitioner=[CudaPartitioner(specs)])
    program = lowered.to_executorch()

    folder.mkdir(parents=True, exist_ok=True)
    program.save(str(folder / "model.pte"))
    program.write_tensor_data_to_file(str(folder))
    numpy.save(folder / "input_0.npy", example.numpy())
    numpy.save(folder / "expected_0.npy", expected.numpy())


if __name__ == "__main__":
    main()
