"""One model with custom operators: exported, and run with kernels that are compiled here."""

import os
import shutil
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


def test_the_run_command_takes_a_library(buildkit, model, kernels):
    command = ["run", model.parent, "--repeat=1"]
    assert "sample::" in buildkit(*command)[1]["error"]["message"]
    assert buildkit(*command, "--library", kernels)[0] == 0


def test_verify_takes_a_library(buildkit, model, kernels, tmp_path):
    folder = shutil.copytree(model.parent, tmp_path / "copy")
    numpy.save(folder / "expected_0.npy", numpy.zeros(1))
    command = ["verify", "--program", folder]
    assert "sample::" in buildkit(*command)[1]["error"]["message"]
    assert "sample::" not in buildkit(*command, "--library", kernels)[1]["error"]["message"]


def test_check_says_whether_the_kernels_are_there(buildkit, model, kernels, compiled):
    def verdict(*libraries):
        status, document = buildkit("check", model, *(f"--library={each}" for each in libraries))
        (finding,) = (each for each in document["findings"] if each["topic"] == "operators")
        assert bool(status) == bool(finding["fix"])
        return status, finding["message"]

    assert verdict()[0] == 3
    assert "no library was given with the kernel of sample::bump_ (cpu)" in verdict()[1]
    one = compiled("libone.so", 'extern "C" void executorch_aoti_cpu_custom_sample__bump_() {}')
    assert "has the kernel of sample::cut (cpu)" in verdict(one)[1]
    status, message = verdict(one, kernels)
    assert status == 0 and message.endswith("in libkernels.so, libone.so")


def test_a_library_that_the_kernels_link_is_checked_and_bundled(
    buildkit, model, kernels, compiled, tmp_path
):
    """Only a bundle looks beside a library that has no run path."""
    links = ["-Wl,--no-as-needed", f"-L{kernels.parent}", "-lkernels"]
    lost = compiled("liblost.so", "", *links)
    status, document = buildkit("check", model, "--library", lost)
    assert (status, document["error"]["message"]) == (3, "not found: libkernels.so")
    found = compiled("libfound.so", "", *links, "-Wl,-rpath,$ORIGIN")
    assert buildkit("check", model, "--library", found)[0] == 0
    assert buildkit("bundle", model, tmp_path / "bundle", "--library", lost)[0] == 0
    assert "output 10: " in subprocess.check_output([tmp_path / "bundle/run"], text=True)


def test_a_bundle_carries_the_kernels_and_an_executable(
    buildkit, model, kernels, package, tmp_path
):
    """The runner, copied, is a program that links ExecuTorch and no kernels."""
    assert buildkit("bundle", model, tmp_path / "made")[0] == 3
    own = [shutil.copy(kernels, tmp_path), tmp_path / "service"]
    shutil.copyfile(package / "bin/executor_runner", own[1])
    options = ["--library", own[0], "--executable", own[1]]
    status, document = buildkit("bundle", model, tmp_path / "made", *options)
    assert (status, document["executables"]) == (0, [str(tmp_path / "made/service")])
    for file in own:
        Path(file).unlink()
    bundle = (tmp_path / "made").rename(tmp_path / "it's $moved")
    for command in ([bundle / "run"], [bundle / "service", bundle / "model.pte"]):
        assert b"output 10: " in subprocess.check_output(command, env={"PATH": os.defpath})


def test_files_that_cannot_be_bundled(buildkit, model, kernels, compiled, package, tmp_path):
    runner = package / "bin/executor_runner"
    (tmp_path / "cut.so").write_bytes(kernels.read_bytes()[:9000])
    for options, message in [
        (["--library", tmp_path / "absent"], "does not exist"),
        (["--library", tmp_path / "cut.so"], "damaged"),
        (["--library", model], "neither an ELF nor a PE"),
        (["--library", runner], "is not a shared library"),
        (["--executable", kernels], "is not an executable"),
        (["--library", compiled("$(a b).so", "")], "under that name"),
        (["--library", compiled("libexecutorch.so", "")], "another file named"),
        (["--executable", shutil.copy(runner, tmp_path / "run")], "another file named"),
    ]:
        status, document = buildkit("bundle", model, tmp_path / "b", "--library", kernels, *options)
        assert status == 2 and message in document["error"]["message"]
        assert not (tmp_path / "b").exists()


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
