"""Where packages come from: channels, mirrors, constraints, locks and wheelhouses."""

import io
import json
import platform
import shutil
import socket
import zipfile

import pytest

from buildkit.data.facts_file import to_document
from buildkit.data.lock_file import read_lock
from tests.installer import machines
from tests.installer.sandbox import PIP_IF_SLOW, script, smi_script, stand_in_toolkit, tool
from tests.installer.wheels import framework, sdist, wheel


@pytest.fixture
def packages_only(sandbox):
    sandbox.make_env()

    def run(*words, **more):
        return sandbox.install("--requirements-only", *words, **more)

    return run


@pytest.fixture
def nobody_listening():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/whl"


def test_both_come_from_the_test_channel(sandbox, installer, packages_only):
    sandbox.index.add(
        "whl/test/cpu", framework("torch", "2.15.1+cpu"), framework("executorch", "1.6.1+cpu")
    )
    packages_only("--channel", "test")
    assert {"torch": "2.15.1+cpu", "executorch": "1.6.1+cpu"}.items() <= sandbox.packages().items()


def test_nightlies_bring_their_own_nightly_requirements(sandbox, installer, packages_only):
    sandbox.index.add("simple", wheel("helper", "0.19.0rc1"))
    sandbox.index.add(
        "whl/nightly/cpu",
        framework("torch", "2.17.0.dev20261220+cpu", "triton==3.10.0+git1a2b", "helper"),
        framework("torch", "2.17.0.dev20261222+cpu"),
        framework("executorch", "1.7.0.dev20261221+cpu", "torchao>=0.19.0.dev20261201"),
        wheel("triton", "3.10.0+git1a2b"),
        wheel("torchao", "0.19.0.dev20261215"),
    )
    packages_only("--channel", "nightly")
    expected = {
        "torch": "2.17.0.dev20261220+cpu",
        "executorch": "1.7.0.dev20261221+cpu",
        "torchao": "0.19.0.dev20261215",
        "triton": "3.10.0+git1a2b",
        "helper": "0.18.0",
    }
    assert expected.items() <= sandbox.packages().items()


def test_a_cpu_torch_is_replaced_on_a_gpu_machine(
    sandbox, installer, packages_only, nobody_listening
):
    packages_only("--executorch", "1.5.1")
    assert sandbox.packages()["torch"] == "2.14.1+cpu"
    script(sandbox.bin / "nvidia-smi", smi_script("H100, 9.0"))
    nvcc = stand_in_toolkit(sandbox.folder / "cuda", "13.0")

    sandbox.index.add("simple", framework("torch", "2.14.1"))
    made = packages_only("--index-base", nobody_listening, CUDACXX=nvcc)
    assert "cannot be reached" in made["warnings"][-1]
    assert sandbox.packages()["torch"] == "2.14.1"

    sandbox.index.add("whl/cu130", framework("torch", "2.14.1+cu130"))
    packages_only("--upgrade", CUDACXX=nvcc)
    assert sandbox.packages()["torch"] == "2.14.1+cu130"


def test_pips_constraints_hold_for_either_installer(sandbox, installer, packages_only):
    constraints = sandbox.folder / "constraints.txt"
    constraints.write_bytes(b"\xef\xbb\xbftorch <= 2.14.1  # capped\r\nhelper<0.18\r\n")
    sandbox.index.add("simple", wheel("helper", "0.1"))
    packages_only(PIP_CONSTRAINT=constraints)
    expected = {"torch": "2.14.1+cpu", "executorch": "1.5.1", "helper": "0.1"}
    assert expected.items() <= sandbox.packages().items()


@PIP_IF_SLOW
def test_an_example_that_wants_an_older_torch_never_gets_it(sandbox, installer):
    sandbox.make_env()
    sandbox.index.add("whl/cpu", wheel("torchvision", "0.29.2+cpu", "torch"))
    older = wheel("timm", "2.0", "torch<2.15")
    sandbox.index.add("simple", older, wheel("timm", "1.0", "torch"), wheel("transformers", "5.0"))
    sandbox.check_out()  # Its project has no extras, which this index would lack.
    sandbox.run("install_requirements.py", "--example", "--env", sandbox.env)
    assert {"torch": "2.15.0+cpu", "timm": "1.0"}.items() <= sandbox.packages().items()


@PIP_IF_SLOW
def test_a_mirrors_password_is_used_and_never_shown(sandbox, installer):
    sandbox.make_env()
    sandbox.index.password = "hunter2"
    base = sandbox.index.url.replace("//", "//user:hunter2@") + "/whl"
    lock = sandbox.folder / "pylock.toml"
    words = ("--env", sandbox.env, "--index-base", base, "--lock", lock, "--json", "--verbose")
    done = sandbox.run("install_requirements.py", *words)
    assert sandbox.packages()["torch"] == "2.15.0+cpu"
    logs = "".join(log.read_text() for log in sandbox.cache.glob("logs-v1/*"))
    assert "hunter2" not in done.stdout + done.stderr + logs + lock.read_text()


def test_uvs_own_index_setting_is_honoured(sandbox, packages_only):
    sandbox.use("uv")
    sandbox.index.projects |= {
        path.replace("simple", "uvs"): files for path, files in sandbox.index.projects.items()
    }
    packages_only(UV_DEFAULT_INDEX=f"{sandbox.index.url}/uvs")
    assert not [path for path in sandbox.index.requests if path.startswith("/simple")]


@PIP_IF_SLOW
def test_a_lock_is_written_and_replayed_exactly(sandbox, installer, packages_only):
    lock, second = sandbox.folder / "pylock.toml", sandbox.folder / "second"
    packages_only("--lock", lock)
    locked = read_lock(lock, machines.machine(python=machines.python(platform.python_version())))
    assert {each.name: each.version for each in locked} == sandbox.packages()

    sandbox.index.add("simple", wheel("helper", "0.20.0"))
    sandbox.index.add("whl/cpu", framework("torch", "2.15.1+cpu"))
    lock.write_bytes(b"\xef\xbb\xbf" + lock.read_bytes().replace(b"\n", b"\r\n"))
    sandbox.make_env(second)
    packages_only("--lock", lock, env=second, BUILDKIT_CACHE_DIR=sandbox.folder / "cold")
    assert sandbox.packages(second) == sandbox.packages()


def test_a_lock_is_standard_and_its_hashes_are_enforced(sandbox, packages_only):
    lock, second = sandbox.folder / "pylock.toml", sandbox.folder / "second"
    packages_only("--lock", lock)
    sandbox.make_env(second)
    sandbox.run("pip", "install", "--python", second, "-r", lock, "--dry-run", python=tool("uv"))
    sandbox.index.add("simple", wheel("helper", "0.18.0", files={"other.py": ""}))
    error = packages_only(
        "--lock", lock, env=second, status=1, BUILDKIT_CACHE_DIR=sandbox.folder / "cold"
    )
    assert "HASHES" in error["error"]["details"]
    assert sandbox.packages(second) == {}


def test_a_locked_nightly_that_has_left_the_index_says_so(sandbox, packages_only):
    sandbox.use("uv")
    nightlies = (
        framework("torch", "2.17.0.dev20260901+cpu"),
        framework("executorch", "1.7.0.dev20260901+cpu"),
    )
    sandbox.index.add("whl/nightly/cpu", *nightlies)
    lock, second = sandbox.folder / "pylock.toml", sandbox.folder / "second"
    packages_only("--lock", lock, "--channel", "nightly")
    sandbox.index.projects["/whl/nightly/cpu/torch"].clear()
    sandbox.make_env(second)
    error = packages_only(
        "--lock", lock, env=second, status=1, BUILDKIT_CACHE_DIR=sandbox.folder / "cold"
    )
    assert "has left the index" in error["error"]["message"]


@PIP_IF_SLOW
def test_a_wheelhouse_serves_a_bare_python_with_no_index(sandbox, installer):
    sandbox.check_out()
    sandbox.index.projects["/simple/legacy"] = dict([sdist("legacy", "1.0")])
    house = sandbox.folder / "the wheels"
    sandbox.buildkit("wheelhouse", house, "--minimal")
    assert not sandbox.env.exists()
    sandbox.index.requests.clear()
    sandbox.make_env()
    cold = {"BUILDKIT_CACHE_DIR": sandbox.folder / "cold", "HOME": sandbox.folder / "other"}
    done = sandbox.buildkit(
        "install", "--offline", "--wheelhouse", house, python=sandbox.env / "bin/python", **cold
    )
    assert done["verified"]["ok"]
    assert sandbox.index.requests == []


def test_a_wheelhouse_writes_the_lock_that_installs_from_it(sandbox, packages_only):
    sandbox.check_out()
    sandbox.use("uv")
    house, lock = sandbox.folder / "house", sandbox.folder / "pylock.toml"
    sandbox.buildkit("wheelhouse", house, "--minimal", "--lock", lock)
    assert lock.exists()
    sandbox.index.requests.clear()
    cold = sandbox.folder / "cold"
    packages_only("--offline", "--wheelhouse", house, "--lock", lock, BUILDKIT_CACHE_DIR=cold)
    assert (sandbox.packages()["executorch"], sandbox.index.requests) == ("1.6.0", [])


def test_a_wheelhouse_for_another_machine_follows_its_tags_and_markers(sandbox):
    sandbox.check_out()
    sandbox.use("uv")
    needs = ("colorama; sys_platform == 'win32'", "triton; sys_platform == 'linux'")
    tags = ("cp313-cp313-win_amd64", "cp313-cp313-manylinux_2_28_x86_64", "cp312-cp312-win_amd64")
    sandbox.index.add(
        "whl/cu132", *(wheel("torch", "2.15.0+cu132", *needs, tag=tag) for tag in tags)
    )
    sandbox.index.add(
        "simple", wheel("colorama", "0.4"), wheel("triton", "3.9"), wheel("cuda-toolkit", "13.2.2")
    )
    other = machines.machine(
        machines.driver(580, machines.H100),
        system=machines.WINDOWS,
        python=machines.python("3.13.1"),
    )
    (facts := sandbox.folder / "machine.json").write_text(json.dumps(to_document(other)))
    wheels = sandbox.buildkit("wheelhouse", sandbox.folder / "house", "--machine", facts, "-m")[
        "wheels"
    ]
    assert {path.name for path in (sandbox.folder / "house").iterdir()} == set(wheels)
    assert "torch-2.15.0+cu132-cp313-cp313-win_amd64.whl" in wheels
    names = {name.partition("-")[0] for name in wheels}
    assert {"colorama", "cuda_toolkit", "cattrs", "cmake"} <= names
    assert "triton" not in names


def test_a_torch_from_outside_the_environment_is_kept(sandbox, packages_only):
    sandbox.use("uv")
    vendors = framework("torch", "2.14.0a0+1a2b.nv26.08")[1]
    zipfile.ZipFile(io.BytesIO(vendors)).extractall(sandbox.folder / "system")
    (sandbox.site() / "system.pth").write_text(str(sandbox.folder / "system"))
    assert packages_only("--use-pt-pinned-commit")["installer"] == "pip"
    assert "torch" not in sandbox.packages()
    assert sandbox.packages()["executorch"] == "1.5.1"


def test_a_managed_environment_gets_only_what_it_lacks(sandbox, packages_only):
    sandbox.check_out()
    packages_only("--executorch", "1.5.1", "--no-deps")
    assert "helper" not in sandbox.packages()
    for name in ("executorch", "torchao"):
        for path in sandbox.site().glob(f"{name}*"):
            shutil.rmtree(path)
    flags = ("--use-pt-pinned-commit", "--no-deps")
    wheels = sandbox.buildkit("wheelhouse", sandbox.folder / "house", *flags)["wheels"]
    assert not [name for name in wheels if name.startswith(("torch-", "helper", "setuptools"))]
    before = (sandbox.site() / "torch/__init__.py").stat().st_ctime_ns
    packages_only(*flags, "--offline", "--wheelhouse", sandbox.folder / "house")
    assert sandbox.packages()["executorch"] == "1.5.1"
    assert (sandbox.site() / "torch/__init__.py").stat().st_ctime_ns == before
