"""Whole installs, with real pip, uv and CMake, from an index on loopback."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.installer.sandbox import (
    BARE_PYTHON,
    PIP_IF_SLOW,
    script,
    smi_script,
    stand_in_toolkit,
    tool,
)
from tests.installer.wheels import framework


@pytest.fixture(autouse=True)
def checkout(sandbox):
    sandbox.check_out()


def test_a_bare_python_to_a_verified_install_and_then_no_more_work(sandbox, installer):
    done = sandbox.run("install_executorch.py", "--env", sandbox.env, "-m", python=BARE_PYTHON)
    assert "Verified: a model ran on Tiny" in done.stdout
    assert f"source {sandbox.env}/bin/activate" in done.stdout
    packages = sandbox.packages()
    assert (packages["torch"], packages["executorch"]) == ("2.15.0+cpu", "1.6.0")
    assert "pip" in packages
    assert not {"rich", "cattrs", "cmake", "scikit-build-core"} & packages.keys()
    assert packages["helper"] == "0.18.0", "PyTorch's index serves its own projects only"
    assert not [path for path in sandbox.index.requests if path.startswith("/whl/cpu/helper")]

    sandbox.index.requests.clear()
    again = sandbox.install()
    assert (again["changed"], again["installer"], again["verified"]["ok"]) == (
        False,
        installer,
        True,
    )
    assert sandbox.index.requests == []
    assert (sandbox.reached("build"), sandbox.reached("verify")) == (1, 1)


def test_the_wheel_is_reused_until_something_that_shapes_it_changes(sandbox):
    sandbox.use("uv")
    second = sandbox.folder / "second"
    sandbox.make_env()
    sandbox.make_env(second)
    sandbox.install()
    sandbox.install(env=second)
    assert (sandbox.reached("build"), sandbox.reached("verify")) == (1, 2)

    with (sandbox.checkout / "backends/tiny.cpp").open("a") as source:
        source.write("static int edited;\n")
    sandbox.install()
    assert sandbox.reached("build") == 2
    sandbox.install(CMAKE_ARGS="-DCMAKE_CXX_FLAGS=-O1")
    assert sandbox.reached("build") == 3

    (sandbox.site(second) / "executorch_aoti/libtiny.so").unlink()
    assert sandbox.install(env=second)["changed"]
    assert sandbox.reached("build") == 3


def test_a_changed_torch_is_diagnosed_and_rebuilt_for(sandbox):
    sandbox.use("uv")
    sandbox.make_env()
    sandbox.install()
    sandbox.run("install_requirements.py", "--env", sandbox.env, "--executorch", "1.5.1")
    checks = {each["name"]: each for each in sandbox.buildkit("doctor", status=3)["checks"]}
    assert "built for another torch" in checks["delegate"]["details"]
    assert "install_executorch.py" in checks["delegate"]["fix"]

    assert sandbox.buildkit("build")["torch"]["version"] == "2.14.1"
    assert sandbox.buildkit("verify")["ok"]
    assert sandbox.reached("build") == 2


@PIP_IF_SLOW
def test_awkward_paths_and_a_decoy_package(sandbox, installer):
    sandbox.check_out("""executorch "v2" l'été $HOME""")
    (sandbox.checkout / "executorch").mkdir()
    (sandbox.checkout / "executorch/__init__.py").write_text("raise SystemExit('the decoy')")
    sandbox.env = sandbox.folder / "my env é"
    sandbox.make_env()
    cache = sandbox.folder / "caché dir"
    done = sandbox.run(
        sandbox.checkout / "install_executorch.sh",
        *("--env", sandbox.env, "-m"),
        python="/bin/sh",
        PYTHON_EXECUTABLE=sys.executable,
        BUILDKIT_CACHE_DIR=cache,
    )
    assert "Verified" in done.stdout
    assert not [each for each in cache.rglob("*") if each.is_symlink()]
    shutil.rmtree(cache)
    assert sandbox.buildkit("verify")["ok"]


def test_a_failed_build_shows_what_matters_and_leaves_the_environment(sandbox):
    sandbox.use("uv")
    sandbox.make_env()
    (sandbox.checkout / "backends/tiny.cpp").write_text("int broken = undeclared;\n")
    error = sandbox.install(status=1)["error"]
    assert "Could not build the delegate" in error["message"]
    assert "undeclared" in error["details"]
    assert len(error["details"].splitlines()) <= 13
    log = Path(error["details"].rpartition("The full log: ")[2]).read_text()
    assert "undeclared" in log and '"machine"' in log
    assert sandbox.packages() == {}


def test_a_compiler_killed_for_memory_is_explained(sandbox):
    sandbox.use("uv")
    sandbox.make_env()
    body = f'case "$*" in *tiny.cpp*) kill -9 $$;; esac; exec {tool("g++")} "$@"'
    script(sandbox.bin / "g++", body)
    error = sandbox.install(status=1)["error"]
    assert "lack of memory" in error["message"]
    assert "MAX_JOBS=1" in error["fix"]


def test_a_failed_test_compile_refuses_before_any_download(sandbox):
    clash = "echo 'mathcalls.h(79): error: exception specification of \"cospi\"'; exit 2"
    nvcc = stand_in_toolkit(sandbox.folder / "cuda", "12.8", compiles=clash)
    script(sandbox.bin / "nvidia-smi", smi_script("H100, 9.0"))
    sandbox.index.add("whl/cu126", framework("torch", "2.14.1+cu126"))
    assert sandbox.install("--dry-run", CUDACXX=nvcc)["cuda"]["version"] == "12.8"
    assert "glibc" in sandbox.install(status=3, CUDACXX=nvcc)["error"]["message"]
    assert not [path for path in sandbox.index.requests if path.endswith(".whl")]
    assert not sandbox.env.exists()


def test_an_editable_install_imports_from_the_checkout(sandbox):
    sandbox.use("uv")
    sandbox.make_env()
    package = sandbox.checkout / "backends/executorch_aoti/__init__.py"
    library = 'Path(__file__).with_name("libtiny.so")'
    package.write_text(
        package.read_text().replace(
            library, 'next(Path(import_module("torch").__file__).parents[1].glob("*/libtiny.so"))'
        )
    )
    sandbox.install("--editable")
    package.write_text("print('edited')")
    assert (
        sandbox.run("-Ic", "import executorch_aoti", python=sandbox.env / "bin/python").stdout
        == "edited\n"
    )


def test_the_recorded_compiler_reaches_a_new_shell_as_text(sandbox):
    sandbox.use("uv")
    sandbox.make_env()
    compiler = script(sandbox.folder / "my tools/g++", f'exec {tool("g++")} "$@"')
    sandbox.install(CXX=compiler)
    printed = sandbox.run("-m", "buildkit", "env", "--env", sandbox.env).stdout
    assert (
        subprocess.check_output(["sh", "-c", f'{printed}\necho "$CXX"'], text=True)
        == f"{compiler}\n"
    )


@pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
def test_ccache_serves_a_rebuild_after_clean(sandbox):
    sandbox.use("uv")
    sandbox.make_env()
    (sandbox.bin / "ccache").symlink_to(tool("ccache"))
    sandbox.install()
    sandbox.run("install_executorch.py", "--clean")
    sandbox.install(env=sandbox.folder / "second")
    said = sandbox.run("--print-stats", python=tool("ccache")).stdout
    assert re.search(r"(direct|preprocessed)_cache_hit\s+1", said)


def test_clean_removes_only_what_we_made(sandbox):
    sandbox.use("uv")
    sandbox.make_env()
    sandbox.install()
    theirs = [sandbox.cache / "builds/notes", sandbox.checkout / "build/theirs"]
    for file in theirs:
        file.parent.mkdir()
        file.touch()
    before = sandbox.files()
    listed = sandbox.install("--clean", "--dry-run")["removed"]
    assert str(sandbox.cache / "backends-v1") in listed
    assert all(Path(each).is_dir() for each in listed)
    sandbox.run("install_executorch.py", "--clean")
    assert {each.name for each in sandbox.cache.iterdir()} == {"builds", "locks-v1"}
    assert all(file.exists() for file in theirs)
    assert sandbox.files() == before


def test_a_checkout_named_sources_is_a_checkout(sandbox):
    sandbox.checkout = sandbox.checkout.rename(sandbox.folder / "sources")
    sandbox.use("uv")
    assert sandbox.install("--editable", "--requirements-only")["changed"]


@pytest.mark.parametrize(
    "text", ["{}", "[]", "{", '{"packages": [{}], "pages": [], "old_files": []}']
)
def test_a_damaged_journal_is_told_of_and_replaced(sandbox, text):
    sandbox.use("uv")
    sandbox.make_env()
    journal = sandbox.env / "share/buildkit/journal.json"
    journal.parent.mkdir(parents=True)
    journal.write_text(text)
    assert (
        "its journal is damaged"
        in sandbox.run("install_requirements.py", "--env", sandbox.env).stdout
    )
    assert "torch" in sandbox.packages()
    assert not journal.exists()
