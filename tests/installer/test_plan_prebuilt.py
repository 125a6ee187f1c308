"""Which prebuilt delegate a machine gets, and what a lock file does to a build."""

from dataclasses import replace
from pathlib import Path

import pytest

from buildkit.base.errors import UsageError
from buildkit.base.version import VERSION
from buildkit.data import compatibility
from buildkit.data.extras import optional_requirements
from buildkit.data.facts import LockedBuild, Prebuilt
from buildkit.data.options import Options
from buildkit.data.wheel_record import Record, local_version
from buildkit.surveying import doctor
from tests.installer import machines
from tests.installer.machines import H100, RTX_4090, RTX_5090, T4, driver, plan, refusal, why


def offer(cuda=None, *architectures, executorch="1.6.0", **more):
    version = f"{VERSION}+{local_version(cuda, executorch, architectures)}"
    vendors = compatibility.VENDOR_WHEELS[int(cuda[:2])] if cuda else ()
    usual = {
        "sources": "ours",
        "torch": "2.15.0",
        "compiler": "gcc 12.2",
        "settings": {"EXECUTORCH_BUILD_PYBIND": "ON", "USE_MKL": "OFF"},
        "requires": (f"executorch=={executorch}", "numpy>=2", *vendors),
        "samples": ("cpu", *(each.partition("-")[0] for each in architectures)),
        "portable": True,
    }
    record = Record(
        version, executorch=executorch, cuda=cuda, architectures=architectures, **usual | more
    )
    return Prebuilt("index", f"https://wheels.example/{version}.whl", record=record)


HOST = offer()
CUDA_12 = offer("12.8", "80-real", "90-real")
CUDA_13 = offer("13.0", "80-real", "90")


def machine(*facts, wheels=(HOST, CUDA_12, CUDA_13), **more):
    return machines.machine(*facts, prebuilt=wheels, sources="ours", **more)


@pytest.mark.parametrize(
    ("gpus", "chosen", "verify_on"),
    [
        (None, HOST, "cpu"),
        (driver(580, H100), CUDA_13, "cuda"),
        (driver(550, H100), CUDA_12, "cuda"),
        (driver(580, RTX_4090), CUDA_13, "cuda"),
        (driver(580, RTX_5090), CUDA_13, "cpu"),  # by its PTX; the sample has none
    ],
)
def test_a_runtime_install_takes_the_wheel_for_its_gpu_and_driver(gpus, chosen, verify_on):
    made = plan(machine(gpus, compilers=(), programs=()), runtime=True, minimal=True)
    assert (made.delegate, made.verify_on) == (chosen, verify_on)
    assert (made.torch, made.compiler, made.requirements) == (None, None, chosen.record.requires)


def test_it_says_why_the_others_were_passed_over():
    said = why(plan(machine(driver(550, H100)), runtime=True))
    assert "needs driver 580" in said and "it has no CUDA" in said


def test_a_gpu_that_no_wheel_serves_is_not_sent_to_the_host():
    assert "no prebuilt delegate fits" in refusal(machine(driver(580, T4)), runtime=True)


def test_the_host_alone_leaves_out_nvidias_libraries():
    made = plan(machine(driver(580, H100), wheels=(CUDA_13,)), runtime=True, cpu=True)
    assert made.requirements == (
        "executorch==1.6.0",
        "numpy>=2",
        *optional_requirements(runtime=True),
    )


def test_a_wheelhouse_without_nvidias_libraries_serves_only_a_machine_with_no_gpu():
    house = machines.listing("wheelhouse", executorch="1.6.0", numpy="2.1")
    facts = machine(wheels=(CUDA_13,), listings=(house,))
    flags = {"runtime": True, "offline": True, "wheelhouse": Path("wheels")}
    made = plan(facts, **flags)
    assert made.cuda is None and "Host only" in made.warnings[0]
    assert plan(replace(facts, driver=driver(580, H100)), **flags).cuda


@pytest.mark.parametrize("asked", [{"cuda": (12, 8)}, {"architectures": ("A100",)}])
def test_an_image_build_with_no_gpu_can_ask_for_cuda(asked):
    made = plan(machine(wheels=(HOST, CUDA_12)), runtime=True, **asked)
    assert made.delegate == CUDA_12
    assert "CUDA will not be run" in why(made)


@pytest.mark.parametrize("other", [{"editable": True}, {"keep_torch": True}, {"extras": ("vgf",)}])
def test_runtime_refuses_what_needs_torch_or_a_compiler(other):
    with pytest.raises(UsageError, match="--runtime cannot be used with"):
        plan(machine(), runtime=True, **other)


def test_a_full_install_compiles_nothing_where_a_wheel_fits():
    made = plan(machine(driver(580, H100), "13.0"))
    assert (made.delegate, made.cuda.architectures) == (CUDA_13, ("80", "90"))


@pytest.mark.parametrize(
    ("wheel", "variables", "fault"),
    [
        (CUDA_12, {}, "the toolkit is 13.0"),
        (offer("13.0", "80-real"), {}, "no code for H100"),
        (offer("13.0", "90", executorch="1.5.1"), {}, "for executorch 1.5.1"),
        (offer("13.0", "90", sources="theirs"), {}, "other sources"),
        (CUDA_13, {"TORCH_CUDA_ARCH_LIST": "7.5;9.0"}, "no code for sm_75"),
        (CUDA_13, {"CXXFLAGS": "-g"}, "not built with CXXFLAGS=-g"),
    ],
)
def test_a_full_install_compiles_and_says_why(wheel, variables, fault):
    made = plan(machine(driver(580, H100), "13.0", wheels=(wheel,), variables=variables))
    assert made.delegate is None
    assert fault in "".join(made.warnings)


def test_the_doctor_misses_a_library_of_a_runtime_install_and_no_compiler():
    packages = {"executorch-aoti": VERSION, "numpy": "2.1", "nvidia-cublas": "13.1"}
    python = machines.python(executorch="1.6.0", packages=packages, delegate=CUDA_13.record)
    facts = machine(driver(580, H100), python=replace(python, has_headers=False), compilers=())
    failed = {k: v for k, v in doctor.examine(facts, Options()).items() if v.verdict == "fail"}
    assert failed.keys() == {"libraries"}
    assert "nvidia-cudnn-cu13" in failed["libraries"].message
    assert failed["libraries"].fix.endswith("--runtime")


@pytest.mark.parametrize(
    ("words", "built"),
    [
        (("H100", "RTX 4090"), "90-real;89-real"),
        (("80,9.0+PTX",), "80-real;90"),
        (("sm_120", "hopper"), "120-real;90"),
    ],
)
def test_gpus_are_named_as_people_name_them(words, built):
    made = plan(machines.machine(None, "13.0"), architectures=words)
    assert made.cmake.defines["CMAKE_CUDA_ARCHITECTURES"] == built


def test_an_unknown_gpu_is_refused():
    with pytest.raises(UsageError, match="'MI300', which is not a GPU architecture"):
        plan(machines.machine(None, "13.0"), architectures=("MI300",))


LOCKED = LockedBuild("gcc 12.2", "13.2", ("80-real", "90"))


def test_a_lock_chooses_the_toolkit_and_the_architectures():
    made = plan(machines.machine(driver(580, H100), "13.0", locked=LOCKED))
    assert (made.build.cuda, made.build.architectures) == ("13.2", ("80-real", "90"))
    assert "made with gcc 12.2" in "".join(made.warnings)


@pytest.mark.parametrize(
    ("gpu", "asked"),
    [
        (H100, {"cpu": True}),
        (H100, {"cuda": (13, 0)}),
        (H100, {"architectures": ("90",)}),
        (T4, {}),
    ],
)
def test_what_disagrees_with_a_lock_is_refused(gpu, asked):
    said = refusal(machines.machine(driver(580, gpu), "13.0", locked=LOCKED), **asked)
    assert "The lock file pins a build of CUDA 13.2" in said and "--upgrade" in said


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (('"format": 1', '"format": 2'), "newer buildkit"),
        (('"numpy>=2"', '"--index-url=https://wheels.example"'), "damaged"),
        (('"90"', "90"), "damaged"),
        (("{", "["), "damaged"),
    ],
)
def test_a_record_that_is_not_ours_is_not_believed(change, fault):
    text = CUDA_13.record.to_json()
    assert Record.from_json(text.encode()) == CUDA_13.record
    with pytest.raises(ValueError, match=fault):
        Record.from_json(text.replace(*change).encode())


@pytest.mark.parametrize(
    ("gpus", "cudnn"),
    [
        ((machines.V100,), "9.10.*"),
        ((H100, machines.V100), "9.10.*"),
        ((H100,), "9.*"),
        ((), "9.10.*"),
    ],
)
def test_a_runtime_install_takes_a_cudnn_that_has_code_for_its_gpus(gpus, cudnn):
    facts = machine(gpus and driver(550, *gpus), wheels=(offer("12.6", "70-real", "90-real"),))
    assert f"nvidia-cudnn-cu12=={cudnn}" in plan(facts, runtime=True, cuda=(12, 6)).requirements


def test_a_runtime_install_does_not_keep_the_delegate_of_another_release():
    older = replace(HOST.record, version="0.1.0+cpu.et1.6.0")
    made = plan(machine(python=machines.python(delegate=older)), runtime=True)
    assert made.delegate == HOST and "it is of release 0.1.0" in why(made)
