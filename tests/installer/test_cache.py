"""A cache that cannot be written is named, and moving it is enough."""

import re

import pytest

from buildkit.jobs.failures import explain
from tests.installer.sandbox import BARE_PYTHON, script, tool


@pytest.fixture
def homeless(sandbox):
    """Not even root can make this home."""
    sandbox.use("uv")
    sandbox.check_out()
    (sandbox.folder / "file").touch()
    sandbox.variables["HOME"] = str(sandbox.folder / "file/home")
    return sandbox


@pytest.mark.parametrize("python", [{}, {"python": BARE_PYTHON}], ids=["equipped", "bare"])
def test_with_no_home_the_setting_is_named(homeless, python):
    error = homeless.install(status=1, BUILDKIT_CACHE_DIR="", **python)["error"]
    assert "file/home/.cache/buildkit" in error["message"] and "BUILDKIT_CACHE_DIR" in error["fix"]


def test_with_no_home_that_setting_serves_uv_and_a_compiler_cache_too(homeless):
    keeps_a_cache = f'{tool("mkdir")} -p "${{XDG_CACHE_HOME:-$HOME/.cache}}/ccache" && exec "$@"'
    script(homeless.bin / "ccache", keeps_a_cache)
    assert homeless.install()["verified"]["ok"]
    assert {each.name for each in homeless.cache.glob("others-v1/*")} == {"uv", "ccache"}


def test_a_cache_of_uvs_own_that_cannot_be_written_is_named(homeless):
    error = homeless.install(status=1, UV_CACHE_DIR=homeless.folder / "file/uv")["error"]
    assert "UV_CACHE_DIR" in error["fix"]


def test_a_full_disk_names_the_cache_and_not_the_compilers_command(monkeypatch, tmp_path):
    monkeypatch.setenv("BUILDKIT_CACHE_DIR", str(tmp_path))
    complaint = "a.cpp:9:1: fatal error: error writing to /x/cc1.s: No space left on device"
    error = explain("build the delegate", 1, f"FAILED: a.o\ng++ -O3 -c a.cpp\n{complaint}\n")
    assert (error.message, error.details) == (
        "Could not build the delegate: the disk is full.",
        complaint,
    )
    assert re.search(rf"{re.escape(str(tmp_path))}, which has \d+ MiB free", error.fix)
    assert "BUILDKIT_CACHE_DIR" in error.fix
