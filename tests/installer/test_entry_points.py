"""The scripts and their names, as other projects use them."""

import ast
import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from buildkit import bootstrap
from buildkit.base.sources import sources
from buildkit.commands.env import assignment
from buildkit.data import cmake_args
from tests.installer.sandbox import ROOT, stand_in_toolkit, tool

LOAD_BY_PATH = f"""
import importlib.util, json, sys
spec = importlib.util.spec_from_file_location("install_utils", {str(ROOT / "install_utils.py")!r})
utils = importlib.util.module_from_spec(spec)
spec.loader.exec_module(utils)
assert {{(12, 6), (12, 8), (12, 9), (13, 0)}} <= set(utils.SUPPORTED_CUDA_VERSIONS)
assert utils.python_is_compatible() and not utils.is_intel_mac_os()
assert utils.is_cmake_option_on(["-DA=OFF", "-DA:BOOL=yes", "-DAB=0"], "A", False)
print(json.dumps([utils.determine_torch_url("base"), utils.is_cuda_available()]))
"""


@pytest.mark.parametrize(
    ("version", "variables", "expected", "warns"),
    [
        ("12.8", {}, ["base/cu128", True], False),
        ("13.1", {}, ["base/cu130", True], False),
        ("11.8", {}, ["base/cpu", False], True),
        (None, {}, ["base/cpu", False], False),
        ("13.0", {"CMAKE_ARGS": "-DEXECUTORCH_BUILD_CUDA=OFF"}, ["base/cpu", True], False),
    ],
)
def test_install_utils_needs_only_the_standard_library(
    sandbox, version, variables, expected, warns
):
    sandbox.checkout = sandbox.folder
    if version:
        stand_in_toolkit(sandbox.folder, version)
    done = sandbox.run("-I", "-S", "-c", LOAD_BY_PATH, **variables)
    assert json.loads(done.stdout) == expected
    assert ("is not supported" in done.stderr) == warns


def test_install_requirements_has_the_nightly_url(sandbox):
    done = sandbox.run(
        "-S", "-c", "from install_requirements import *; print(TORCH_NIGHTLY_URL_BASE)"
    )
    assert done.stdout == "https://download.pytorch.org/whl/nightly\n"


@pytest.mark.parametrize("name", ["install_executorch.py", "install_requirements.py"])
def test_an_old_python_gets_a_clear_message(sandbox, name):
    for file in (ROOT / name, ROOT / "buildkit/__init__.py"):
        ast.parse(file.read_text(), feature_version=(3, 4))
    pretend = f"import sys; sys.version_info = (3, 8, 1); exec(open({name!r}).read())"
    assert (
        "needs Python 3.10 or later, and this is 3.8" in sandbox.run("-c", pretend, status=3).stderr
    )


def test_an_old_python_can_ask_whether_it_is_compatible(sandbox):
    ast.parse((ROOT / "install_utils.py").read_text(), feature_version=(3, 7))
    code = """import sys; sys.version_info = (3, 9, 1)
from install_utils import determine_torch_url, python_is_compatible
print(python_is_compatible(), "buildkit" in sys.modules)"""
    assert sandbox.run("-c", code).stdout == "False False\n"


def test_the_noxfile_says_what_stops_it(sandbox):
    sandbox.check_out()
    shutil.copy(ROOT / "noxfile.py", sandbox.checkout)
    pretend = "import sys; sys.version_info = (3, 9, 1); import runpy; "
    done = sandbox.run("-c", pretend + "runpy.run_path('noxfile.py', {}, '__main__')", status=3)
    assert "needs Python 3.10 or later" in done.stderr
    stderr = sandbox.run("noxfile.py", status=1).stderr
    assert "Could not fetch nox" in stderr and "Traceback" not in stderr


@pytest.mark.parametrize(
    "words",
    [
        ["--no-such-flag"],
        ["--cpu", "--cuda", "13.0"],
        ["--cuda", "thirteen"],
        ["--wheelhouse", "/no/such/folder"],
        ["--wheelhouse"],
        ["--index-base", "example"],
        ["--optional-dependency", "a]; rm"],
        ["--dry-run", "--machine", "/no/such/file"],
        ["--env", ""],
    ],
)
def test_wrong_usage_exits_with_2_and_one_json_document(sandbox, words):
    error = json.loads(sandbox.run("install_executorch.py", "--json", *words, status=2).stdout)[
        "error"
    ]
    assert error["message"] and error["fix"]


@pytest.mark.parametrize(
    ("words", "variables", "status", "said"),
    [
        ("docter", {}, 2, "Did you mean doctor?"),
        ("plan --ofline", {}, 2, "Did you mean --offline?"),
        ("plan --wheel-house=x", {}, 2, "Did you mean --wheelhouse?"),
        ("plan --nonsense", {}, 2, "See `python -m buildkit plan --help`"),
        ("plan --executorch 1.4.1", {}, 3, "Pass 1.6.0 or 1.5.1"),
        ("plan", {"CMAKE_ARGS": "USE_MKL=ON"}, 2, "Write -DUSE_MKL=ON"),
        ("plan", {"BUILDKIT_INSTALLER": "pip3"}, 2, "BUILDKIT_INSTALLER is 'pip3'"),
        ("plan --machine ~no-such-user/a", {}, 2, "Cannot read"),
        ("install --program docs", {}, 2, "docs has no model.pte"),
        ("audit absent.whl", {}, 1, "absent.whl: No such file or directory."),
        ("build", {}, 3, "Run `python -m buildkit install`, or pass --env."),
    ],
)
def test_a_slip_gets_its_correction(sandbox, words, variables, status, said):
    place = [] if words.startswith("audit") else ["--env", sandbox.env]
    done = sandbox.run("-m", "buildkit", *words.split(), *place, status=status, **variables)
    assert said in done.stderr


def test_an_installed_toolkit_names_its_own_command(sandbox):
    (launcher := sandbox.bin / "buildkit").write_text("from buildkit.cli import main; exit(main())")
    done = sandbox.run(launcher, "graph", "--env", sandbox.env, status=3, PYTHONPATH=ROOT)
    assert "fix: buildkit install" in done.stderr


def test_a_dry_run_changes_nothing_and_offline_asks_nothing(sandbox):
    made = sandbox.install("--dry-run", "--offline")
    assert (made["format"], made["cuda"], made["torch"]["variant"]) == (1, None, "cpu")
    assert made["cmake"]["defines"]["USE_MKL"] == "OFF"
    assert not sandbox.env.exists() and not sandbox.cache.exists()
    assert sandbox.index.requests == []


def test_the_bootstrap_fetches_what_the_package_declares():
    declared = re.search(
        r"\ndependencies = \[(.*?)\n\]", (ROOT / "pyproject.toml").read_text(), re.S
    )
    assert re.findall(r'"([^";]+)[^"]*",', declared[1]) == list(bootstrap.requirements_for((3, 10)))


def test_buildkits_wheel_carries_every_native_source(tmp_path):
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(command, check=True, capture_output=True)  # the sdist, then a wheel from that
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    assert sources(tmp_path / "buildkit/sources") == sources(ROOT)


def test_a_python_with_no_pip_bootstraps_and_is_left_as_it_was(sandbox):
    sandbox.make_env()
    python = sandbox.env / "bin/python"
    error = sandbox.buildkit("install", "--offline", python=python, status=1)["error"]
    assert "buildkit wheelhouse" in error["fix"]
    assert sandbox.buildkit("plan", python=python)["torch"]["version"] == "2.15.0"
    assert sandbox.packages() == {}


def test_a_bare_python_with_no_network_can_still_be_examined(sandbox):
    sandbox.make_env()
    bare = {"python": sandbox.env / "bin/python"}
    assert sandbox.install("--dry-run", "--offline", **bare)["torch"]["version"] == "2.15.0"
    del sandbox.index.projects["/simple/cattrs"]
    assert sandbox.buildkit("doctor", **bare)["python"]["state"] == "existing"
    assert "--dry-run" in sandbox.run("install_executorch.py", "--help", **bare).stdout


def test_a_python_without_ensurepip_still_gets_its_environment(sandbox):
    sandbox.use("uv")
    hidden = "import sys, buildkit.bootstrap as it; it.bundled_pip = lambda: None; "
    words = ("install", "--requirements-only", "-m", "--env", sandbox.env)
    sandbox.run("-c", hidden + "sys.exit(it.main(sys.argv[1:]))", *words)
    assert "torch" in sandbox.packages()
    assert "pip" not in sandbox.packages()


def test_truth_values_and_spellings_agree_with_cmake(tmp_path):
    values = [
        "ON",
        "on",
        "1",
        "2",
        "0",
        "00",
        "0.0",
        "y",
        "N",
        "no",
        "False",
        "",
        "IGNORE",
        "notfound",
        "x-NOTFOUND",
        "maybe",
        "'OFF'",
        "OFF ",
    ]
    words = [f"-DV{index}={value}" for index, value in enumerate(values)]
    words += ["-D", "A=1", "-DB:BOOL=ON", "-DB=OFF", "-DC=1", "-UC", "-D=E=1"]
    names = [*(f"V{index}" for index in range(len(values))), "A", "B", "C", "E"]
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.28)\nproject(p NONE)\n"
        + "".join(f'if({name})\nmessage("on:{name}")\nendif()\n' for name in names)
    )
    command = [tool("cmake"), "-GNinja", f"-DCMAKE_MAKE_PROGRAM={tool('ninja')}", *words, "."]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    ours = {name for name, value in cmake_args.parse(words)[0].items() if cmake_args.is_true(value)}
    assert ours == set(re.findall(r"on:(\w+)", said))


def test_env_prints_values_as_text():
    value = "/a b/'c'/$(exit 1)/`d`"
    lines = f"{assignment('sh', 'A', value)}\nPATH=/old\n{assignment('sh', 'PATH', value)}"
    printed = subprocess.check_output(["sh", "-c", f'{lines}\necho "$A"; echo "$PATH"'], text=True)
    assert printed == f"{value}\n{value}:/old\n"
