"""A bundle of an exported folder, as a C program that has no Python uses it."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from executorch_aoti import Generator

from tests.backend.checks import run
from tests.backend.pretrained import generated

SOURCE = Path(__file__).parents[2] / "examples/generate.c"
PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(app C)
find_package(ExecuTorchAoti REQUIRED)
add_executable(generate "{SOURCE}")
target_link_libraries(generate executorch_aoti::executorch_aoti)
"""


def buildkit(*arguments):
    return run(sys.executable, "-m", "buildkit", *arguments)


@pytest.fixture
def bundle(chat, tmp_path):
    done = buildkit("bundle", chat.path.parent, tmp_path / "made")
    assert done.returncode == 0, done.stderr
    return (tmp_path / "made").rename(tmp_path / "moved")


def assert_generates(executable, bundle, chat):
    done = run("env", "-i", executable, bundle, 5, 9, 12)
    assert [*map(int, done.stdout.split())] == generated(chat.model, [5, 9, 12], 32), done.stderr


def test_a_c_program_builds_with_cmake_and_generates(device, chat, bundle, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    for arguments in (["-S", tmp_path, f"-DCMAKE_PREFIX_PATH={bundle}", "-B"], ["--build"]):
        done = run("cmake", *arguments, tmp_path / "build")
        assert done.returncode == 0, done.stdout + done.stderr
    assert_generates(tmp_path / "build/generate", bundle, chat)


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_a_c_program_builds_with_pkg_config_and_generates(chat, bundle, tmp_path):
    asked = ["pkg-config", "--cflags", "--libs", bundle / "lib/pkgconfig/executorch_aoti.pc"]
    flags = shlex.split(subprocess.check_output(asked, text=True))
    subprocess.run(["cc", SOURCE, *flags, "-o", tmp_path / "generate"], check=True)
    assert_generates(tmp_path / "generate", bundle, chat)
    assert list(Generator(bundle).complete("Hello", max_tokens=9))


def test_each_file_is_listed_and_check_notices_a_change(bundle):
    def files_in(components):
        for each in components:
            yield from (
                files_in(each.get("components", ())) if each["type"] != "file" else [each["name"]]
            )

    present = {str(path.relative_to(bundle)) for path in bundle.rglob("*") if path.is_file()}
    bill = json.loads((bundle / "bundle.cdx.json").read_text())
    assert {*files_in(bill["components"])} == present - {"bundle.json", "bundle.cdx.json"}
    for library in ("executorch", "libgomp", "openblas"):
        assert any(name.startswith(f"licenses/{library}/") for name in present)
    assert buildkit("check", bundle).returncode == 0
    with (bundle / "lib/libexecutorch_aoti.so").open("ab") as file:
        file.write(b" ")
    done = buildkit("check", bundle)
    assert done.returncode == 3 and "libexecutorch_aoti.so is not the file" in done.stdout
