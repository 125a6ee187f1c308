"""Compiler variables as shells, containers and conda leave them."""

import subprocess

import pytest

from buildkit.data.facts import Compiler
from buildkit.probing.named_programs import read_program
from buildkit.probing.smoke_tests import try_libstdcxx
from tests.installer import machines
from tests.installer.machines import H100, driver, machine, plan, refusal, toolkit
from tests.installer.sandbox import script, smi_script, stand_in_toolkit, tool
from tests.installer.wheels import framework


@pytest.mark.parametrize(
    ("setting", "value", "launcher", "program", "flags"),
    [
        ("CXX", "ccache distcc g++-99 -m64", ("ccache", "distcc"), "g++-99", ("-m64",)),
        (
            "CXX",
            "env A=/x/cc '/a b/clang++' -B /y/gcc",
            ("env", "A=/x/cc"),
            "/a b/clang++",
            ("-B", "/y/gcc"),
        ),
        ("CXX", "sccache icpx", ("sccache",), "icpx", ()),
        ("CXX", "mine --sysroot=/z/gcc", (), "mine", ("--sysroot=/z/gcc",)),
        ("CUDACXX", "/x/nvcc -ccbin g++", (), "/x/nvcc", ("-ccbin", "g++")),
        ("CMAKE_CXX_COMPILER", "/a b/g++;-m64", (), "/a b/g++", ("-m64",)),
    ],
)
def test_a_compiler_is_found_between_launchers_and_flags(setting, value, launcher, program, flags):
    named = read_program(setting, value)
    assert (named.launcher, named.path, named.flags) == (launcher, program, flags)


def test_a_launcher_and_flags_reach_the_build_and_the_record(sandbox):
    sandbox.check_out()
    sandbox.use("uv")
    script(sandbox.bin / "icecc", f'echo "$@" >> {sandbox.folder}/launched; exec "$@"')
    sandbox.install(CXX="icecc g++ -DMARK=1")
    launched = (sandbox.folder / "launched").read_text().splitlines()
    assert [line for line in launched if "-DMARK=1" in line and "tiny.cpp" in line]
    assert sandbox.buildkit("env")["env"]["CXX"] == f"{sandbox.bin}/g++ -DMARK=1"


@pytest.fixture
def nvcc(sandbox):
    sandbox.index.add("whl/cu130", framework("torch", "2.14.1+cu130"))
    picky = 'case "$* $NVCC_PREPEND_FLAGS $NVCC_APPEND_FLAGS" in *--wrong*) exit 1;; esac'
    return stand_in_toolkit(sandbox.folder / "cuda", "13.0", compiles=picky)


def test_nvcc_and_its_compiler_may_have_launchers_and_flags(sandbox, nvcc):
    made = sandbox.buildkit("plan", CUDACXX=f"ccache {nvcc} -w", CUDAHOSTCXX="ccache g++ -m64")
    assert {
        "CMAKE_CUDA_COMPILER": f"{nvcc};-w;-Xcompiler=-m64",
        "CMAKE_CUDA_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CUDA_HOST_COMPILER": str(sandbox.bin / "g++"),
    }.items() <= made["cmake"]["defines"].items()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CXXFLAGS", "-O2 --wrong"),
        ("LDFLAGS", "-lwrong"),
        ("CXX", "g++ --wrong"),
        ("CXX", "absent-cache g++"),
        ("CMAKE_CXX_COMPILER_LAUNCHER", "absent-cache"),
        ("CUDAFLAGS", "--wrong"),
        ("NVCC_PREPEND_FLAGS", "--wrong"),
        ("CUDACXX", "{nvcc} --wrong"),
    ],
)
def test_the_variable_that_breaks_a_compile_is_named_before_any_download(
    sandbox, nvcc, name, value
):
    harmless = {"CUDACXX": nvcc, "CXXFLAGS": "-O1", "NVCC_APPEND_FLAGS": "-w"}
    error = sandbox.install(status=3, **harmless | {name: value.format(nvcc=nvcc)})["error"]
    assert error["fix"] == f"Correct {name}, or unset it."
    assert not sandbox.env.exists()


@pytest.mark.parametrize(
    ("facts", "fix"),
    [
        (machine(driver(570, H100), toolkit("13.0", "CUDA_HOME"), "12.8"), "Unset CUDA_HOME"),
        (
            machine(None, toolkit("11.8", "CUDACXX"), toolkit("11.8", "CUDA_PATH")),
            "Unset CUDACXX and CUDA_PATH",
        ),
        (
            machine(
                driver(580, H100),
                toolkit("13.0", "CUDA_HOME"),
                variables={"TORCH_CUDA_ARCH_LIST": "5.2;9.0"},
            ),
            "Take sm_52 out of TORCH_CUDA_ARCH_LIST",
        ),
        (
            machine(driver(580, H100), variables={"CUDAARCHS": "70;90"}),
            "Take sm_70 out of CUDAARCHS",
        ),
    ],
)
def test_the_first_fix_is_to_change_the_variable(facts, fix):
    assert refusal(facts).splitlines()[1].startswith(fix)


@pytest.mark.parametrize(
    ("version", "launcher"), [("13.2", "sccache"), ("13.3", None), ("13.5", None)]
)
def test_sccache_is_not_put_before_an_nvcc_that_it_misreads(version, launcher):
    defines = plan(machine(None, version, programs=("sccache", "ld", "objcopy"))).cmake.defines
    assert defines.get("CMAKE_CUDA_COMPILER_LAUNCHER") == launcher
    assert defines["CMAKE_CXX_COMPILER_LAUNCHER"] == "sccache"


@pytest.mark.parametrize(("value", "built"), [("7.5;9.0+PTX", ["90"]), ("8.0;9.0", ["80", "90"])])
def test_condas_list_of_every_gpu_is_not_the_users_choice(sandbox, nvcc, value, built):
    script(sandbox.bin / "nvidia-smi", smi_script("H100, 9.0"))
    activation = sandbox.folder / "conda/etc/conda/activate.d/~cuda-nvcc_activate.sh"
    script(activation, 'export TORCH_CUDA_ARCH_LIST="7.5;9.0+PTX"')
    active = {"CONDA_PREFIX": sandbox.folder / "conda", "TORCH_CUDA_ARCH_LIST": value}
    assert sandbox.buildkit("plan", CUDACXX=nvcc, **active)["cuda"]["architectures"] == built


@pytest.mark.parametrize("newer", [False, True])
def test_condas_compiler_serves_another_environment_only_if_the_system_can_load_it(tmp_path, newer):
    """As conda's does, it adds a run path to a library that may be newer than the system's."""
    conda, python = tmp_path / "conda", machines.python(prefix=str(tmp_path / "venv"))
    for name in ("lib", "conda-meta"):
        (conda / name).mkdir(parents=True)
    (tmp_path / "map").write_text("GCC_99.0 { later; };")
    library = ["g++", "-shared", "-nostdlib", "-xc", "-", "-o", conda / "lib/libgcc_s.so.1"]
    library += ["-Wl,-soname,libgcc_s.so.1", f"-Wl,--version-script={tmp_path}/map"]
    subprocess.run(library, input="void later() {}", text=True, check=True)
    (tmp_path / "use.cpp").write_text('extern "C" void later(); void use() { later(); }')
    more = (
        f"{tmp_path}/use.cpp {conda}/lib/libgcc_s.so.1 -static-libgcc -Wl,--allow-shlib-undefined"
        * newer
    )
    wrapper = script(conda / "bin/c++", f'exec {tool("g++")} "$@" {more} -Wl,-rpath,{conda}/lib')
    assert try_libstdcxx(python, Compiler(str(wrapper), "gcc")).passed is not newer
