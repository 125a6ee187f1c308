"""The toolchain that other projects are given, for recorded machines."""

import pytest

from buildkit.base.errors import Refusal
from buildkit.data.options import Options
from buildkit.planning.other_projects import choose
from buildkit.projects.preset import presets
from tests.installer.machines import (
    H100,
    RTX_4090,
    V100,
    WINDOWS,
    driver,
    gcc,
    machine,
    python,
    toolkit,
)


def preset(facts, **options):
    return presets(facts, *choose(facts, Options(**options)))["configurePresets"][0]


def variables(facts, **options):
    return preset(facts, **options)["cacheVariables"]


def test_the_toolkit_and_compiler_fit_the_gpu_and_each_other():
    facts = machine(driver(580, V100), "13.0", "12.6", compilers=(gcc(14), gcc(13, "search")))
    chosen = variables(facts)
    assert chosen["CMAKE_CUDA_COMPILER"] == "/usr/local/cuda-12.6/bin/nvcc"
    assert chosen["CMAKE_CXX_COMPILER"] == chosen["CMAKE_CUDA_HOST_COMPILER"] == "/usr/bin/g++-13"
    assert chosen["CMAKE_CUDA_ARCHITECTURES"] == "70-real"


def test_no_wheel_of_torch_or_executorch_has_to_exist():
    facts = machine(driver(580, H100), "13.0", python=python("3.19.0"))
    assert variables(facts)["EXECUTORCH_BUILD_CUDA"] == "ON"
    assert variables(facts, cpu=True)["EXECUTORCH_BUILD_CUDA"] == "OFF"
    assert "CMAKE_CUDA_COMPILER" not in variables(machine())


def test_the_installed_torch_leads_unless_a_toolkit_is_named():
    torch = python(torch="2.15.0", cuda="13.2")
    first = "CUDAToolkit_ROOT"
    assert variables(machine(None, "12.8", "13.0", python=torch))[first].endswith("13.0")
    named = toolkit("12.8", "CUDA_HOME")
    assert variables(machine(None, named, "13.0", python=torch))[first].endswith("12.8")
    assert "/toolkits-v1/13.2." in variables(machine(driver(580, H100), python=torch))[first]


def test_it_may_build_for_other_gpus_than_its_own():
    facts = machine(driver(580, RTX_4090), "13.0", variables={"TORCH_CUDA_ARCH_LIST": "9.0a"})
    assert variables(facts)["CMAKE_CUDA_ARCHITECTURES"] == "90a-real"
    named = preset(facts, architectures=("80", "100+PTX"))
    assert named["environment"] == {"TORCH_CUDA_ARCH_LIST": "8.0;10.0+PTX"}


def test_the_options_of_executorchs_own_tree_are_its_business():
    facts = machine(variables={"CMAKE_ARGS": "-DEXECUTORCH_BUILD_XNNPACK=ON"})
    assert "EXECUTORCH_BUILD_XNNPACK" not in variables(facts)


def test_what_cannot_work_is_refused():
    with pytest.raises(Refusal, match="too new for CUDA 12"):
        variables(machine(driver(570, H100), "12.6", compilers=(gcc(15),)))


def test_a_path_stays_text():
    chosen = variables(machine(python=python(prefix="/$env{HOME}")))
    assert chosen["Python_EXECUTABLE"] == "/${dollar}env{HOME}/bin/python"
    chosen = variables(machine(system=WINDOWS, python=python(prefix=r"C:\env")))
    assert chosen["Python_EXECUTABLE"].startswith("C:/env/") and "CMAKE_CXX_COMPILER" not in chosen
