"""One model with custom operators: exported, and run with kernels that are compiled here."""

import subprocess
import sys
from pathlib import Path

import executorch_aoti
import numpy
import pytest

SOURCES = Path(__file__).with_name("operators")
pytestmark = pytest.mark.xdist_group("custom operators")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("operators")


@pytest.fixture(scope="module")
def model(folder):
    done = subprocess.run([sys.executable, SOURCES / "model.py", folder], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-6000:]
    return folder / "model.pte"


@pytest.fixture(scope="module")
def compiled(package, folder):
    def compile_library(name, code, *options):
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-xc++"]
        command += ["-", "-xnone", f"-I{package}/include", "-o", folder / name, *options]
        subprocess.run(command, input=code, text=True, check=True)
        return folder / name

    return compile_library


@pytest.fixture(scope="module")
def kernels(compiled):
    return compiled("libkernels.so", (SOURCES / "kernels.cpp").read_text())


def test_every_kind_of_operator_matches_eager_at_each_size_and_after_a_reset(model, kernels):
    import torch

    from tests.shipping.operators.model import Model

    module = executorch_aoti.load(model, libraries=[kernels])
    for _ in range(2):
        eager = Model()
        for rows in (4, 2, 9, 4):
            x = torch.rand(rows, 3)
            with torch.no_grad():
                torch.testing.assert_close(module(x), eager(x), equal_nan=True)
        module.reset()


def test_what_a_kernel_throws_reaches_the_caller(model, kernels):
    module, x = executorch_aoti.load(model, libraries=(str(kernels),)), numpy.ones((3, 3), "f")
    message = "the kernel of sample::roots failed: a value is negative"
    with pytest.raises(executorch_aoti.InputError, match=message):
        module(-x)
    assert module(x)[6].tolist() == x.tolist()


@pytest.mark.parametrize(
    ("parameters", "body", "message"),
    [
        ("Tensor, Tensor", "", "takes 2 arguments and results, but the operator has 3"),
        ("Tensor, bool, Tensor", "", "takes a bool as argument 1, but the operator gives a float"),
        ("Tensor x, double, Tensor", "x.const_data_ptr<double>();", "tensors of float32"),
        ("Tensor x, double, Tensor", "x.mutable_data_ptr<float>();", "mutates_args leaves out"),
    ],
)
def test_a_kernel_that_does_not_fit_its_schema(model, kernels, compiled, parameters, body, message):
    code = f"""#include <executorch_aoti/custom_operator.h>
        using namespace executorch_aoti::custom;
        void wrong(const Call&, {parameters}) {{ {body} }}
        EXECUTORCH_AOTI_OPERATOR(cpu, sample, scale, wrong)"""
    first = compiled(f"lib{len(code)}.so", code)
    with pytest.raises(executorch_aoti.Error, match=f"sample::scale failed: .*{message}"):
        executorch_aoti.load(model, libraries=[first, kernels])(numpy.ones((3, 3), "f"))


def test_a_missing_kernel_is_named_although_another_module_has_it(model, kernels, compiled):
    executorch_aoti.load(model, libraries=[kernels])
    for libraries in ([], [compiled("libempty.so", "")]):
        with pytest.raises(executorch_aoti.Error, match=r"operator sample::\w+, and no library"):
            executorch_aoti.load(model, libraries=libraries)


def test_what_is_no_library_is_named(model, kernels, tmp_path):
    (tmp_path / "cut.so").write_bytes(kernels.read_bytes()[:9000])
    (tmp_path / "empty.so").touch()
    for path in (tmp_path / "cut.so", tmp_path / "empty.so", tmp_path / "absent", tmp_path, model):
        with pytest.raises(executorch_aoti.Error, match=f"the library {path} cannot be loaded"):
            executorch_aoti.load(model, libraries=[path])
    for wrong in (kernels, str(kernels), None, [3]):
        with pytest.raises(executorch_aoti.InputError, match="must be a list of paths"):
            executorch_aoti.load(model, libraries=wrong)


def test_the_runner_takes_a_library_by_a_bare_name(model, kernels, package):
    command = [package / "bin/executor_runner", model]
    without = subprocess.run(command, capture_output=True, text=True)
    assert without.returncode == 1 and "--library" in without.stderr
    command += ["--library", kernels.name]
    assert "output 10: " in subprocess.check_output(command, cwd=kernels.parent, text=True)


def test_an_operator_whose_result_depends_on_values_is_refused(tmp_path):
    import torch

    @torch.library.custom_op("sample::positives", mutates_args=())
    def positives(x: torch.Tensor) -> torch.Tensor:
        return x[x > 0]

    positives.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))

    class Model(torch.nn.Module):
        def forward(self, x):
            return positives(x).sum()

    with pytest.raises(executorch_aoti.Error, match="sample::positives must return only tensors"):
        executorch_aoti.export(Model().eval(), (torch.ones(3),), tmp_path, device="cpu")
