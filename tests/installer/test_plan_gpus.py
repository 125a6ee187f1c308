"""Drivers and GPUs."""

from dataclasses import replace

import pytest

from buildkit.base.errors import UsageError
from buildkit.data.facts import Driver, Gpu
from buildkit.installing.verify import exportable
from tests.installer.machines import (
    ARM,
    B300,
    GB10,
    GTX_1080_TI,
    H100,
    JETSON,
    K80,
    LINUX,
    ORIN,
    RTX_4090,
    RTX_5090,
    T4,
    THOR,
    V100,
    driver,
    machine,
    plan,
    python,
    refusal,
    toolkit,
    wheels,
    why,
)


@pytest.mark.parametrize(
    ("gpu", "number", "version", "expected", "sm"),
    [
        (RTX_5090, 610, "13.3", ("2.15.0", "cu132", "1.6.0"), "120"),
        (H100, 580, "13.0", ("2.15.0", "cu132", "1.6.0"), "90"),
        (RTX_4090, 610, "13.5", ("2.15.0", "cu134", "1.6.0"), "89"),
        (B300, 580, "13.0", ("2.15.0", "cu132", "1.6.0"), "103"),
        (GTX_1080_TI, 580, "12.6", ("2.14.1", "cu126", "1.5.1"), "61"),
        (V100, 570, "12.8", ("2.14.1", "cu126", "1.5.1"), "70"),
        (H100, 570, "12.8", ("2.14.1", "cu126", "1.5.1"), "90"),
        (RTX_5090, 570, "12.8", ("2.11.0", "cu128", "1.5.1"), "120"),
    ],
)
def test_the_newest_pair_that_serves_the_gpu(gpu, number, version, expected, sm):
    made = plan(machine(driver(number, gpu), version))
    assert wheels(made) == expected
    assert made.cuda.architectures == (sm,)
    assert made.verify_on == ("cpu" if gpu is GTX_1080_TI else "cuda")


@pytest.mark.parametrize("gpus", [(GTX_1080_TI,), (V100, GTX_1080_TI)])
def test_a_gpu_that_triton_refuses_is_not_verified_on(gpus):
    made = plan(machine(driver(580, *gpus), "12.6"))
    assert made.verify_on == "cpu"
    assert "no model can be exported for GeForce GTX 1080 Ti (sm_61)" in made.warnings[0]


def test_a_gpu_newer_than_the_toolkit_gets_its_familys_code():
    assert plan(machine(driver(570, B300), "12.8")).cuda.architectures == ("100",)


def test_a_wheel_passed_over_for_the_gpu_says_so():
    made = plan(machine(driver(570, RTX_5090), "12.8"))
    assert "torch 2.14.1 (cu126): it has no code for GeForce RTX 5090 (sm_120)" in why(made)


@pytest.mark.parametrize("gpu", [GTX_1080_TI, V100])
def test_cuda_13_is_refused_for_an_old_gpu(gpu):
    said = refusal(machine(driver(580, gpu), toolkit("13.0", "CUDACXX"), "12.6"))
    assert "CUDA 13 starts at sm_75" in said
    assert "CUDACXX" in said


def test_an_old_gpu_takes_the_older_of_two_toolkits():
    made = plan(machine(driver(580, GTX_1080_TI), "13.0", "12.6"))
    assert made.cuda.version == "12.6"
    assert "Passed over CUDA 13.0: CUDA 13 starts at sm_75" in why(made)


def test_a_gpu_that_no_toolkit_has_is_refused():
    assert "Tesla K80 (sm_37)" in refusal(machine(driver(525, K80), "12.6"))


@pytest.mark.parametrize("toolkits", [("12.6", "13.0"), ("12.8",)])
def test_gpus_that_no_one_wheel_serves(toolkits):
    said = refusal(machine(driver(580, GTX_1080_TI, RTX_5090), *toolkits))
    assert "CUDA_VISIBLE_DEVICES=0 for GeForce GTX 1080 Ti" in said
    assert "CUDA_VISIBLE_DEVICES=1 for GeForce RTX 5090" in said


def test_a_hidden_gpu_need_not_be_served():
    facts = machine(driver(580, replace(GTX_1080_TI, visible=False), RTX_5090), "13.0")
    assert plan(facts).cuda.architectures == ("120",)


def test_several_gpus_each_get_their_code():
    facts = machine(driver(580, H100, T4, H100), "13.0")
    assert plan(facts).cmake.defines["CMAKE_CUDA_ARCHITECTURES"] == "75-real;90-real"


@pytest.mark.parametrize(("number", "version", "floor"), [(570, "13.0", 580), (470, "12.6", 525)])
def test_a_driver_too_old_for_the_toolkit(number, version, floor):
    facts = machine(driver(number, T4), toolkit(version, "CUDACXX"))
    assert f"needs driver {floor}" in refusal(facts)


def test_a_forward_compatibility_package_counts():
    facts = machine(Driver("working", "535.104", "13.0", (H100,)), "13.0")
    assert plan(facts).cuda.version == "13.0"


@pytest.mark.parametrize(("number", "version"), [(550, "12.9"), (525, "12.6"), (580, "13.4")])
def test_minor_version_compatibility_relies_on_no_ptx(number, version):
    made = plan(machine(driver(number, H100), version))
    assert made.cmake.defines["CMAKE_CUDA_ARCHITECTURES"] == "90-real"
    assert "minor-version compatibility" in why(made)


def test_ptx_does_not_count_where_the_driver_cannot_compile_it():
    variables = {"TORCH_CUDA_ARCH_LIST": "8.0+PTX"}
    assert "no code for H100" in refusal(machine(driver(550, H100), "12.9", variables=variables))
    assert plan(machine(driver(580, H100), "13.0", variables=variables)).cuda


def test_a_broken_driver_is_refused_with_the_cure():
    broken = Driver("broken", detail="Failed to initialize NVML: Driver/library version mismatch")
    said = refusal(machine(broken, "13.0"))
    assert "version mismatch" in said
    assert "Reboot, or reload the driver" in said
    assert "wsl --shutdown" in refusal(machine(broken, system=replace(LINUX, wsl=True)))
    assert plan(machine(broken, "13.0"), cpu=True).cuda is None


@pytest.mark.parametrize("unknown", [Driver("unknown", detail="?"), driver(580, Gpu("X", None))])
def test_an_unknown_gpu_is_refused_until_the_user_names_it(unknown):
    assert "Cannot tell which GPU" in refusal(machine(unknown, "13.0"))
    made = plan(machine(unknown, "13.0", variables={"TORCH_CUDA_ARCH_LIST": "9.0"}))
    assert made.cuda.architectures == ("90",)
    assert "will not be run" in made.warnings[0]


@pytest.mark.parametrize(
    ("version", "expected"), [("13.0", "80-real;90-real;100-real;120"), ("12.6", "80-real;90")]
)
def test_a_toolkit_and_no_gpu_builds_the_default_list(version, expected):
    made = plan(machine(None, version))
    assert made.cmake.defines["CMAKE_CUDA_ARCHITECTURES"] == expected
    assert made.verify_on == "cpu"
    assert "verify runs on the host" in why(made)


def test_no_gpu_and_no_toolkit_says_that_it_is_host_only():
    made = plan(machine())
    assert made.cuda is None
    assert wheels(made) == ("2.15.0", "cpu", "1.6.0")
    assert "Host only" in why(made)


def test_a_card_without_a_driver_and_hidden_gpus_are_warned_of():
    assert "no driver" in plan(machine(Driver(card_without_driver=True))).warnings[0]
    hidden = driver(580, replace(H100, visible=False))
    made = plan(machine(hidden, variables={"CUDA_VISIBLE_DEVICES": ""}))
    assert "CUDA_VISIBLE_DEVICES" in made.warnings[0]


@pytest.mark.parametrize(
    ("constraints", "variant", "pin"),
    [((), "cu132", "13.2.2"), (("torch<=2.14.1",), "cu130", "13.0.3")],
)
def test_a_gpu_with_no_toolkit_gets_the_wheels_that_match_torch(constraints, variant, pin):
    made = plan(machine(driver(580, H100), constraints=constraints))
    assert made.torch.variant == variant
    assert made.cuda.wheels == f"cuda-toolkit[nvcc,cccl,cudart]=={pin}"
    assert made.cuda.nvcc == f"/cache/toolkits-v1/{pin}/nvidia/cu13/bin/nvcc"


@pytest.mark.parametrize(
    ("number", "gpu", "version"),
    [(570, H100, "12.8"), (550, H100, "12.6"), (550, RTX_5090, "12.8"), (580, GTX_1080_TI, "12.6")],
)
def test_where_the_wheels_cannot_serve_the_conda_command_is_exact(number, gpu, version):
    command = f"conda install -c conda-forge cuda-version={version} cuda-nvcc cuda-cudart-dev"
    assert command in refusal(machine(driver(number, gpu)))


def test_jetson_thor_matches_by_family():
    made = plan(machine(driver(580, THOR), "13.0", system=JETSON))
    assert (made.cuda.architectures, made.torch.variant) == (("110",), "cu132")
    assert "has no sm_110" in refusal(machine(driver(580, THOR), "12.9", system=JETSON))


def test_dgx_spark_runs_torchs_sm_120_code():
    assert plan(machine(driver(580, GB10), "13.0", system=ARM)).cuda.architectures == ("121",)


@pytest.mark.parametrize("version", ["2.11.0", "2.11.0a0+872d972e41.nv26.03"])
def test_orin_keeps_the_vendors_torch(version):
    facts = machine(
        driver(540, ORIN), "12.6", system=JETSON, python=python("3.10.12", version, "12.6")
    )
    made = plan(facts)
    assert (made.torch.source, made.cuda.architectures) == ("installed", ("87",))
    assert f"torch=={version}" in made.requirements
    assert "vendor's build" in why(made)


def test_orin_does_not_run_the_official_sm_80_code():
    assert "JetPack" in refusal(machine(driver(540, ORIN), "12.6", system=JETSON))


def test_from_cuda_13_2_on_orin_runs_it():
    made = plan(machine(driver(610, ORIN), "13.2", system=JETSON))
    assert (made.torch.variant, made.cuda.architectures) == ("cu132", ("87",))


@pytest.mark.parametrize(
    ("version", "variables", "expected"),
    [
        ("12.6", {"CUDAARCHS": "all-major"}, "50-real;60-real;70-real;80-real;90"),
        ("13.0", {"CUDAARCHS": "all-major"}, "75-real;80-real;90-real;100-real;110-real;120"),
        ("13.0", {"TORCH_CUDA_ARCH_LIST": "Ampere+Tegra;9.0"}, "87-real;90-real"),
        ("13.0", {"TORCH_CUDA_ARCH_LIST": "Blackwell"}, "100-real;103-real;120-real;121"),
        ("12.8", {"TORCH_CUDA_ARCH_LIST": "Blackwell"}, "100-real;120"),
    ],
)
def test_names_mean_what_they_do_to_nvcc_and_torch(version, variables, expected):
    made = plan(machine(None, version, variables=variables))
    assert made.cmake.defines["CMAKE_CUDA_ARCHITECTURES"] == expected


def test_a_driver_that_the_user_may_not_open_needs_no_reboot():
    denied = Driver("broken", detail="Failed to initialize NVML: Insufficient Permissions")
    assert "Join the group" in refusal(machine(denied, "13.0"))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"TORCH_CUDA_ARCH_LIST": "8.0 9.0+PTX"}, "80-real;90"),
        ({"TORCH_CUDA_ARCH_LIST": "Ampere;Hopper"}, "80-real;86;90"),
        ({"TORCH_CUDA_ARCH_LIST": "9.0a"}, "90a-real"),
        ({"CUDAARCHS": "90"}, "90"),
        ({"CMAKE_ARGS": "-DCMAKE_CUDA_ARCHITECTURES=native"}, "90-real"),
        ({"CMAKE_ARGS": '-DCMAKE_CUDA_ARCHITECTURES="75-virtual;90-real"'}, "75-virtual;90-real"),
        ({"CMAKE_ARGS": "-DCMAKE_CUDA_ARCHITECTURES=90", "TORCH_CUDA_ARCH_LIST": "8.0"}, "90"),
    ],
)
def test_named_architectures_win(variables, expected):
    made = plan(machine(driver(580, H100), "13.0", variables=variables))
    assert made.cmake.defines["CMAKE_CUDA_ARCHITECTURES"] == expected


def test_named_architectures_that_cannot_work_are_refused():
    def named(value):
        return machine(driver(580, H100), "13.0", variables={"TORCH_CUDA_ARCH_LIST": value})

    assert "gives no code for H100" in refusal(named("8.0"))
    assert "starts at sm_75" in refusal(named("7.0;9.0"))
    with pytest.raises(UsageError, match="'sm90', which is not a GPU architecture"):
        plan(named("sm90"))


@pytest.mark.parametrize(("gpu", "cudnn"), [(V100, "9.10.*"), (T4, "9.*")])
def test_a_wheel_requires_a_cudnn_that_has_code_for_its_gpus(gpu, cudnn):
    made = plan(machine(driver(570, gpu), "12.6"))
    assert f"nvidia-cudnn-cu12=={cudnn}" in made.cuda.vendor_wheels


@pytest.mark.parametrize("name", ["Orin", "THOR", "GB10", "8.7,12.1"])
def test_gpus_of_arm_machines_alone_are_no_target_of_another_processor(name):
    assert "Arm processor" in refusal(machine(None, "13.0"), architectures=(name,))
    assert plan(machine(None, "13.0", system=ARM), architectures=(name,)).cuda


@pytest.mark.parametrize(
    ("processor", "gpus"), [("x86_64", [86, 120]), ("aarch64", [86, 87, 110, 120, 121])]
)
def test_verify_exports_only_for_gpus_that_exist_beside_this_processor(
    monkeypatch, processor, gpus
):
    monkeypatch.setattr("platform.machine", lambda: processor)
    assert exportable(("86", "87", "110", "120", "121")) == gpus
