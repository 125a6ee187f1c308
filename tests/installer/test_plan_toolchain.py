"""Toolkits, compilers and CMake's settings."""

from dataclasses import replace

import pytest

from buildkit.base.errors import Refusal, UsageError
from buildkit.data.facts import Compiler, Toolkit, Trial
from buildkit.planning.compile_faults import check_trial
from tests.installer.machines import (
    H100,
    LINUX,
    RTX_4090,
    RTX_5090,
    WINDOWS,
    driver,
    gcc,
    machine,
    msvc,
    plan,
    python,
    refusal,
    toolkit,
    wheels,
    why,
)

GPU = driver(580, RTX_4090)


@pytest.mark.parametrize("old", ["11.5", "12.4", "14.0"])
def test_an_unsupported_nvcc_first_on_path_is_passed_over_by_name(old):
    made = plan(machine(GPU, old, "13.0"))
    assert made.cuda.version == "13.0"
    assert f"Passed over CUDA {old}: CUDA {old} (/usr/local/cuda-{old}/bin/nvcc)" in why(made)


def test_path_comes_first_and_then_the_newest():
    found = [toolkit("12.6", "search"), toolkit("13.0", "search")]
    assert plan(machine(GPU, *found)).cuda.version == "13.0"
    assert plan(machine(GPU, *found, "12.8")).cuda.version == "12.8"


def test_a_whole_toolkit_goes_before_a_partial_one():
    made = plan(machine(GPU, toolkit("13.2", missing=("cudart",)), toolkit("13.0", "search")))
    assert made.cuda.version == "13.0"
    assert "it lacks cudart" in why(made)


@pytest.mark.parametrize("origin", ["CUDACXX", "CUDA_HOME", "CUDA_PATH", "CMAKE_CUDA_COMPILER"])
def test_a_named_toolkit_is_refused_and_never_replaced(origin):
    said = refusal(machine(driver(580, RTX_5090), toolkit("12.6", origin), "13.0"))
    assert "CUDA 12.6 has no sm_120" in said
    assert f"unset {origin}" in said


@pytest.mark.parametrize(
    ("version", "constraints", "variant"),
    [("12.9", (), "cu126"), ("13.1", (), "cu132"), ("13.1", ("torch<2.15",), "cu130")],
)
def test_a_toolkit_with_no_index_of_its_own_gets_the_closest(version, constraints, variant):
    made = plan(machine(GPU, version, constraints=constraints))
    assert made.torch.index_url == f"https://download.pytorch.org/whl/{variant}"
    assert f"{variant} is the closest of the same major version" in why(made)


@pytest.mark.parametrize("version", ["11.8", "12.4", "14.0"])
@pytest.mark.parametrize("gpu", [GPU, None])
def test_an_unsupported_toolkit_alone_is_refused_with_the_list(version, gpu):
    said = refusal(machine(gpu, version))
    assert "12.6, 12.8, 12.9, 13.0" in said
    assert "--cuda 13.2" in said


def test_a_minor_release_newer_than_the_table_is_tried_with_a_warning():
    assert "judges it as 13.5" in plan(machine(GPU, "13.7")).warnings[0]


def test_a_variable_that_points_at_no_toolkit_is_named():
    lost = Toolkit("/gone/bin/nvcc", None, origin="CUDA_HOME")
    assert "CUDA_HOME points at no CUDA toolkit" in refusal(machine(GPU, lost, "13.0"))
    made = plan(machine(GPU, toolkit("13.0", "CUDACXX"), lost))
    assert "CUDA_HOME points at no CUDA toolkit" in made.warnings[0]


def test_the_cuda_flag_chooses_fetches_or_refuses():
    facts = machine(GPU, "13.0", "12.8")
    assert plan(facts, cuda=(12, 8)).cuda.nvcc == "/usr/local/cuda-12.8/bin/nvcc"
    assert plan(facts, cuda=(13, 2)).cuda.wheels.endswith("==13.2.2")
    assert "cuda-version=12.6" in refusal(facts, cuda=(12, 6))
    assert "not supported" in refusal(facts, cuda=(11, 8))
    assert "CUDACXX names CUDA 13.0" in refusal(
        machine(GPU, toolkit("13.0", "CUDACXX")), cuda=(12, 8)
    )


@pytest.mark.parametrize(("version", "expected"), [("13.0", 14), ("12.6", 13), ("13.4", 16)])
def test_one_compiler_that_the_toolkit_takes_serves_both(version, expected):
    made = plan(machine(GPU, version, compilers=(gcc(16), gcc(13), gcc(14))))
    defines = made.cmake.defines
    assert (
        defines["CMAKE_CXX_COMPILER"] == defines["CMAKE_CUDA_HOST_COMPILER"] == gcc(expected).path
    )


def test_a_compiler_that_is_too_new_is_refused():
    said = refusal(machine(GPU, "13.0", compilers=(gcc(16),)))
    assert "gcc 16.2 (/usr/bin/g++-16) is too new for CUDA 13.0, which stops at gcc 15" in said
    assert "apt install g++-14" in said
    clang = Compiler("/usr/bin/clang++", "clang", "21.1")
    assert "stops at clang 20" in refusal(machine(GPU, "13.0", compilers=(clang,)))


def test_named_compilers_win_or_are_refused():
    def named(**variables):
        found = tuple(gcc(number, name) for name, number in variables.items())
        settings = {each.origin: each.path for each in found}
        return machine(GPU, "13.0", compilers=(*found, gcc(13)), variables=settings)

    assert "CXX names a compiler that cannot be used" in refusal(named(CXX=16))
    assert plan(named(CUDAHOSTCXX=12)).compiler.path == gcc(12).path
    made = plan(named(CXX=16, CUDAHOSTCXX=14))
    assert (made.compiler.path, made.cuda.host_compiler) == (gcc(16).path, gcc(14).path)


def test_the_user_may_overrule_the_compiler_limit():
    variables = {"NVCC_APPEND_FLAGS": "-allow-unsupported-compiler"}
    assert plan(machine(GPU, "13.0", compilers=(gcc(16),), variables=variables)).cuda


def test_missing_tools_name_their_packages():
    assert "apt install g++" in refusal(machine(compilers=()))
    assert "older than gcc 9" in refusal(machine(compilers=(gcc(7),)))
    assert "apt install binutils" in refusal(machine(programs=("ld",)))
    assert plan(machine(compilers=(), programs=()), compiles=False).compiler is None


def test_msvc_is_judged_by_its_number():
    new, old = msvc("19.50"), msvc("19.44")
    said = refusal(machine(GPU, "13.0", system=WINDOWS, compilers=(new,)))
    assert "MSVC 19.50" in said
    assert "stops at MSVC 19.49" in said
    assert plan(machine(GPU, "13.0", system=WINDOWS, compilers=(new, old))).compiler == old
    assert plan(machine(GPU, "13.2", system=WINDOWS, compilers=(new, old))).compiler == new


def test_visual_studio_2019_serves_the_host_alone():
    old, new = msvc("19.29"), msvc("19.30")
    said = refusal(machine(GPU, "13.0", system=WINDOWS, compilers=(old,)))
    assert "CUDA as C++20 needs 2022" in said and "VisualStudio.2022" in said
    assert plan(machine(GPU, "13.0", system=WINDOWS, compilers=(old, new))).compiler == new
    assert plan(machine(system=WINDOWS, compilers=(old,))).compiler == old
    assert "older than MSVC 19.29" in refusal(machine(system=WINDOWS, compilers=(msvc("19.28"),)))


def test_windows_needs_msvc_and_the_release_with_an_sdk():
    assert "winget install" in refusal(machine(system=WINDOWS, compilers=(gcc(13),)))
    assert "3.11 to 3.15" in refusal(machine(system=WINDOWS, python=python("3.10.11")))
    assert "no C++ SDK for windows" in refusal(machine(system=WINDOWS, constraints=("torch<2.15",)))
    debug = {"CMAKE_ARGS": "-DCMAKE_BUILD_TYPE=Debug"}
    assert "RelWithDebInfo" in refusal(machine(system=WINDOWS, variables=debug))


def test_windows_pairs_cuda_12_with_the_cpu_torch():
    made = plan(machine(GPU, "12.8", system=WINDOWS))
    assert wheels(made) == ("2.15.0", "cpu", "1.6.0")
    assert made.cuda.version == "12.8"
    assert plan(machine(GPU, "13.0", system=WINDOWS)).torch.variant == "cu132"


def test_on_windows_cuda_path_is_only_a_preference():
    facts = machine(GPU, toolkit("11.8", "CUDA_PATH"), toolkit("13.0", "search"), system=WINDOWS)
    assert plan(facts).cuda.version == "13.0"


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "/usr/include/bits/mathcalls.h(79): error: exception specification differs from "
            'that of previous function "cospi" (declared at line 2601 of crt/math_functions.h)',
            "glibc 2.41",
        ),
        ("ptxas fatal : Unsupported .version 9.5; current version is '9.0'", "mixes releases"),
        ("fatal error: cuda_runtime.h: No such file or directory", "not whole"),
    ],
)
def test_a_failed_test_compile_names_its_cause(output, cause):
    facts = machine(driver(570, H100), "12.8", system=replace(LINUX, glibc="2.41"))
    with pytest.raises(Refusal, match=cause) as raised:
        check_trial(Trial("cuda", False, output), facts, plan(facts))
    assert "gcc" not in raised.value.message


@pytest.mark.parametrize(
    ("cpus", "memory", "variables", "jobs"),
    [
        (64, 4096, {}, 2),
        (64, 512, {}, 1),
        (4, 65536, {}, 4),
        (4, None, {}, 4),
        (2, 512, {"MAX_JOBS": "7"}, 7),
    ],
)
def test_jobs_follow_memory(cpus, memory, variables, jobs):
    system = replace(LINUX, cpus=cpus, memory_mib=memory)
    assert plan(machine(system=system, variables=variables)).cmake.jobs == jobs


@pytest.mark.parametrize(
    "text",
    [
        "-DEXECUTORCH_BUILD_CUDA=OFF",
        "-D EXECUTORCH_BUILD_CUDA=no",
        "-DEXECUTORCH_BUILD_CUDA:BOOL=0",
        "'-DEXECUTORCH_BUILD_CUDA=False'",
        "-DEXECUTORCH_BUILD_CUDA=ON -DEXECUTORCH_BUILD_CUDA=",
    ],
)
def test_cuda_off_gives_a_host_plan_with_the_cpu_wheel(text):
    made = plan(machine(GPU, "13.0", variables={"CMAKE_ARGS": text}))
    assert (made.cuda, made.torch.variant) == (None, "cpu")
    assert made.cmake.defines["EXECUTORCH_BUILD_CUDA"] == "OFF"


def test_the_users_cmake_arguments_reach_the_plan():
    text = '-DEXECUTORCH_BUILD_PYBIND=n -DNOTE="a b;$c" --log-level=DEBUG'
    made = plan(machine(variables={"CMAKE_ARGS": text, "USE_MKL": "1"}))
    expected = {"EXECUTORCH_BUILD_PYBIND": "OFF", "USE_MKL": "ON", "NOTE": "a b;$c"}
    assert expected.items() <= made.cmake.defines.items()
    assert made.cmake.arguments == ("--log-level=DEBUG",)
    assert plan(machine()).cmake.defines["USE_MKL"] == "OFF"


def test_cuda_on_with_no_toolkit_fetches_one():
    assert plan(machine(variables={"CMAKE_ARGS": "-DEXECUTORCH_BUILD_CUDA=1"})).cuda.wheels


def test_metal_gets_a_clear_message():
    said = refusal(machine(variables={"CMAKE_ARGS": "-DEXECUTORCH_BUILD_METAL=ON"}))
    assert "EXECUTORCH_BUILD_METAL=ON: buildkit compiles its CUDA and host delegates only" in said


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"CMAKE_ARGS": "-DEXECUTORCH_BUILD_CUDA=ON"}, {"cpu": True}),
        ({"CMAKE_ARGS": '-DA="open'}, {}),
        ({"CMAKE_ARGS": "-DNOVALUE"}, {}),
        ({"MAX_JOBS": "many"}, {}),
        ({"MAX_JOBS": "0"}, {}),
    ],
)
def test_a_bad_setting_is_named(variables, options):
    with pytest.raises(UsageError, match=next(iter(variables))):
        plan(machine(variables=variables), **options)


def test_a_compiler_cache_is_used_unless_the_user_has_chosen():
    facts = machine(GPU, "13.0", programs=("sccache", "ld", "objcopy"))
    assert plan(facts).cmake.defines["CMAKE_CUDA_COMPILER_LAUNCHER"] == "sccache"
    chosen = replace(facts, variables={"CMAKE_ARGS": "-DCMAKE_CXX_COMPILER_LAUNCHER="})
    assert "sccache" not in plan(chosen).cmake.defines.values()
