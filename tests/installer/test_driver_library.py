"""nvidia-smi is healthy, and the library that programs load is not."""

import ctypes.util
import subprocess

import pytest

from tests.installer.sandbox import script, smi_script
from tests.installer.wheels import framework


@pytest.fixture
def with_gpu(sandbox):
    script(sandbox.bin / "nvidia-smi", smi_script("H100, 9.0"))
    sandbox.index.add("whl/cu130", framework("torch", "2.14.1+cu130"))
    return sandbox


def library(folder, error):
    source = f"""int cuInit(unsigned flags) {{ return {error}; }}
        int cuDriverGetVersion(int* version) {{ *version = 13000; return 0; }}"""
    folder.mkdir()
    command = ["g++", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder


def driver_check(report):
    return next(each for each in report["checks"] if each["name"] == "driver")


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (802, "fabricmanager"),
        (803, "compat"),
        (804, "compat"),
        (34, "stubs"),
        (100, "MIG"),
        (999, "modprobe"),
    ],
)
def test_it_is_refused_before_any_index_is_asked(with_gpu, error, fix):
    folder = library(with_gpu.folder / "compat", error)
    said = with_gpu.install(status=3, LD_LIBRARY_PATH=folder)["error"]
    assert f"{folder}/libcuda.so.1 does not start" in said["message"]
    assert f"error {error}" in said["message"]
    assert fix in said["fix"]
    assert with_gpu.index.requests == []


def test_the_doctor_names_it_and_the_host_can_still_be_served(with_gpu):
    broken = {"LD_LIBRARY_PATH": library(with_gpu.folder / "lib", 802)}
    found = driver_check(with_gpu.buildkit("doctor", "--offline", status=3, **broken))
    assert (found["verdict"], "fabricmanager" in found["fix"]) == ("fail", True)
    assert with_gpu.buildkit("plan", "--cpu", **broken)["cuda"] is None


def test_a_library_that_sees_no_gpu_is_right_where_all_are_hidden(with_gpu):
    folder = library(with_gpu.folder / "lib", 100)
    made = with_gpu.buildkit("plan", LD_LIBRARY_PATH=folder, CUDA_VISIBLE_DEVICES="")
    assert made["verify_on"] == "cpu"


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has the library")
def test_an_absent_library_is_warned_of(with_gpu):
    assert "libcuda.so.1 is not found" in with_gpu.buildkit("plan")["warnings"][0]
