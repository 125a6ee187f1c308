"""The settings of pip, uv and CMake mean to us what they mean to the real tools."""

import os
import re
import shutil
import ssl
import subprocess
from contextlib import closing

import pytest

from buildkit.building import backend
from tests.installer import machines
from tests.installer.sandbox import tool
from tests.installer.wheels import Index, framework, wheel

USER, SYSTEM, PROJECT = "home/.config/uv/uv.toml", "first/uv/uv.toml", "project/pyproject.toml"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def uv_user(sandbox):
    """One who keeps uv's settings in files, and works in a folder of a project."""
    sandbox.use("uv")
    sandbox.make_env()
    sandbox.variables["PYTHONPATH"] = str(sandbox.checkout)
    sandbox.variables["XDG_CONFIG_DIRS"] = f"{sandbox.folder}/first:{sandbox.folder}/second"
    del sandbox.variables["UV_NO_CONFIG"]
    sandbox.checkout = sandbox.folder / "project/inner"
    sandbox.checkout.mkdir(parents=True)
    return sandbox


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({PROJECT: '[tool.uv]\nindex-url = "@a"', USER: 'index-url = "@b"'}, {}),
        ({PROJECT: '[tool.uv]\nindex-url = "@a"', "project/uv.toml": 'index-url = "@b"'}, {}),
        ({PROJECT: "[project", USER: '[[index]]\nurl = "@a"\ndefault = true'}, {}),
        ({USER: 'index-url = "@a"', SYSTEM: '[pip]\nindex-url = "@b"'}, {}),
        ({SYSTEM: 'index-url = "@a"', "second/uv/uv.toml": 'extra-index-url = ["@b"]'}, {}),
        (
            {
                USER: 'index-url = "@a"\nextra-index-url = ["@b"]',
                SYSTEM: 'extra-index-url = ["@c"]',
            },
            {"UV_INDEX": "more=@d"},
        ),
        ({USER: 'index-url = "@a"'}, {"UV_DEFAULT_INDEX": "own=@b"}),
    ],
)
def test_the_indexes_that_we_ask_are_those_that_uv_asks(uv_user, files, variables):
    index = uv_user.index

    def served(texts):
        return {name: re.sub("@", f"{index.url}/", text) for name, text in texts.items()}

    def asked(project):
        return {path.split("/")[1] for path in index.requests if path.endswith(f"/{project}/")}

    write(uv_user.folder, served(files))
    words = ("pip", "install", "--python", uv_user.env, "--dry-run", "absent")
    uv_user.run(*words, python=tool("uv"), status=1, **served(variables))
    uv_user.buildkit("plan", status=3, **served(variables))
    assert asked("executorch") - {"whl"} == asked("absent") != set()


def test_a_projects_constraints_and_relative_links_hold(uv_user):
    table = f"""[tool.uv]
        index-url = "{uv_user.index.url}/simple"
        find-links = ["our wheels"]
        constraint-dependencies = ["torch<2.15"]"""
    write(uv_user.folder, {PROJECT: table})
    name, data = framework("executorch", "1.5.2")
    (uv_user.folder / "project/our wheels").mkdir()
    (uv_user.folder / "project/our wheels" / name).write_bytes(data)
    uv_user.install("--requirements-only")
    assert {"torch": "2.14.1+cpu", "executorch": "1.5.2"}.items() <= uv_user.packages().items()


@pytest.mark.parametrize("trust", ["PIP_TRUSTED_HOST", "REQUESTS_CA_BUNDLE"])
def test_a_mirror_that_pip_trusts_is_trusted_by_uv(sandbox, trust):
    def openssl(words):
        subprocess.check_call(["openssl", *words.split()], cwd=sandbox.folder)

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    openssl(f"{new} -subj /CN=authority -keyout ca.key -out ca.pem")
    openssl(
        f"{new} -subj /CN=mirror -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sandbox.folder / "own.pem", sandbox.folder / "own.key")
    sandbox.use("uv")
    sandbox.make_env()
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        sandbox.variables.pop(name, None)
    value = "127.0.0.1" if trust == "PIP_TRUSTED_HOST" else sandbox.folder / "ca.pem"
    with closing(Index(context)) as mirror:
        mirror.projects = sandbox.index.projects
        sandbox.variables["PIP_INDEX_URL"] = f"{mirror.url}/simple"
        assert "not trusted" in sandbox.install("--requirements-only", status=1)["error"]["message"]
        sandbox.install("--requirements-only", **{trust: value})
    assert "executorch" in sandbox.packages()


def test_a_missing_certificate_is_named(sandbox):
    error = sandbox.buildkit("plan", status=3, PIP_CERT="/gone/ca.pem")["error"]
    assert "/gone/ca.pem" in error["message"]


def test_a_file_that_sends_packages_elsewhere_is_refused(sandbox, installer):
    write(sandbox.folder, {"pip.conf": "[global]\ntarget = /else", "uv.toml": "pip.target='/else'"})
    files = {"PIP_CONFIG_FILE": "pip.conf", "UV_CONFIG_FILE": "uv.toml"}
    error = sandbox.install(status=2, **{key: sandbox.folder / at for key, at in files.items()})
    assert f"{installer}'s configuration sets target = /else" in error["error"]["message"]


def test_an_extra_is_installed_and_a_misspelt_one_is_refused(sandbox, installer):
    sandbox.make_env()
    metadata = "torch==2.15.0", "runtime; extra == 'openvino'\nProvides-Extra: openvino"
    sandbox.index.add("simple", framework("executorch", "1.6.0", *metadata), wheel("runtime", "1"))
    words = ("--requirements-only", "--optional-dependency")
    assert "named openvinno" in sandbox.install(*words, "openvinno", status=2)["error"]["message"]
    sandbox.install(*words, "openvino")
    assert "runtime" in sandbox.packages()


def test_variables_for_other_builds_do_not_reach_ours(sandbox):
    sandbox.check_out()
    sandbox.use("uv")
    sandbox.make_env()
    done = sandbox.install(SKBUILD_CMAKE_ARGS="-DOTHER=ON", CMAKE_GENERATOR_PLATFORM="x64")
    assert done["verified"]["ok"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cmake_takes_the_host_compiler_that_was_planned(tmp_path):
    made = machines.plan(machines.machine(None, "13.0"))
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.28)\nproject(p CUDA)\n"
        'message("host: ${CMAKE_CUDA_HOST_COMPILER}")'
    )
    env = os.environ | {"CUDAHOSTCXX": tool("c++")} | backend._variables(made, tool("ninja"), None)
    command = [tool("cmake"), f"-DCMAKE_CUDA_HOST_COMPILER={tool('g++')}", "."]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert f"host: {tool('g++')}" in done.stderr
