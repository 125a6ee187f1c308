"""An upgrade of a working environment is cut short, in each way and at each step.

The environment must be untouched, or else repaired by running the same command again.
"""

import os
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.installer.sandbox import PIP_IF_SLOW, tool, wait_for
from tests.installer.wheels import framework, wheel

# So many files that an install is slow enough to be caught halfway.
MANY_PARTS = pytest.mark.parametrize("parts", [600], ids=["many"])


@pytest.fixture
def parts():
    return 3


@pytest.fixture
def working(sandbox, installer, parts):
    """An environment verified with the older pair, and its files."""
    sandbox.check_out()
    sandbox.make_env()
    for version in ("2.14.1+cpu", "2.15.0+cpu"):
        sandbox.index.add("whl/cpu", framework("torch", version, "helper", parts=parts))
    sandbox.install("--executorch", "1.5.1")
    return sandbox.files()


def assert_upgrade_finishes(sandbox, parts):
    assert sandbox.install("--upgrade")["verified"]["ok"]
    assert sandbox.packages()["torch"] == "2.15.0+cpu"
    files = sandbox.files()
    assert [data for name, data in files.items() if name.endswith("/part")] == [
        b"2.15.0+cpu"
    ] * parts
    assert not [name for name in files if name.startswith("~") or "2.14.1" in name]
    assert not list(sandbox.cache.glob("scratch-v1/*"))


def family(pid):
    """A process that we started, and all that it has started."""
    listed = subprocess.run(
        ["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True, text=True
    )
    return [pid, *(each for child in listed.stdout.split() for each in family(int(child)))]


def stop(process, how):
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
        assert "Run the same command again" in process.communicate()[1]
        assert process.returncode == 130
        return
    for pid in family(process.pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.communicate()


def start_and_hold(sandbox, step):
    before = sandbox.reached(step)
    (sandbox.gates / f"hold-{step}").touch()
    sandbox.index.hold = "torch-2.15" if step == "fetch" else None
    process = sandbox.start_install("--upgrade")
    wait_for(lambda: sandbox.index.holding.is_set() or sandbox.reached(step) > before, process)
    return process


def release(sandbox, step):
    (sandbox.gates / f"hold-{step}").unlink()
    sandbox.index.released.set()
    sandbox.index.holding.clear()
    sandbox.index.hold = None


@PIP_IF_SLOW
def test_stopped_before_the_install_step_nothing_has_changed(sandbox, working, parts):
    for step in ("fetch", "build"):
        for how in ("ctrl-c", "kill -9"):
            sandbox.index.released.clear()
            stop(start_and_hold(sandbox, step), how)
            release(sandbox, step)
            assert sandbox.files() == working, (step, how)
    for how in ("ctrl-c", "kill -9"):
        stop(start_and_hold(sandbox, "verify"), how)
        release(sandbox, "verify")
    assert_upgrade_finishes(sandbox, parts)


@pytest.mark.parametrize(
    "moment",
    [pytest.param("the old one is half gone", marks=pytest.mark.slow), "the new one is half there"],
)
@MANY_PARTS
def test_killed_while_the_packages_change_the_next_run_repairs_it(sandbox, working, parts, moment):
    folder = sandbox.site() / "torch/parts"
    watched = [folder / f"2.14.1+cpu/{index}/part" for index in range(0, parts, parts // 20)]
    process = sandbox.start_install("--upgrade")
    wait_for((sandbox.env / "share/buildkit/journal.json").exists, process)
    wait_for(lambda: len(family(process.pid)) > 1, process)
    group = family(process.pid)[1]  # pip or uv, which leads a group of its own
    if "old" in moment:
        wait_for(lambda: not all(file.exists() for file in watched), process)
    else:
        wait_for((folder / "2.15.0+cpu").exists, process)
    os.killpg(group, signal.SIGKILL)
    stop(process, "kill -9")

    checks = sandbox.buildkit("doctor", "--offline", status=3)["checks"]
    assert any("interrupted" in each["message"] for each in checks)
    assert_upgrade_finishes(sandbox, parts)


@pytest.mark.parametrize("installer", ["uv"], indirect=True)
def test_a_command_that_outlives_a_killed_install_holds_back_the_next(sandbox, working):
    first = start_and_hold(sandbox, "build")
    first.kill()
    first.communicate()
    second = sandbox.start_install("--upgrade")
    assert any("Waiting for another install" in line for line in second.stdout)
    release(sandbox, "build")
    assert "Verified" in sandbox.finish(second).stdout


@PIP_IF_SLOW
def test_a_dropped_connection(sandbox, working, parts):
    sandbox.index.cut = "torch-2.15"
    error = sandbox.install("--upgrade", status=1)["error"]
    assert "connection" in error["message"] or "cut short" in error["message"], error
    assert sandbox.files() == working
    sandbox.index.cut = None
    assert_upgrade_finishes(sandbox, parts)


@PIP_IF_SLOW
def test_a_full_disk(sandbox, working, parts):
    """A limit on file size fails a write as a full disk does, and needs no right to mount one."""
    sandbox.index.add("simple", wheel("helper", "0.19.0", files={"helper/big": b"\0" * 3_000_000}))
    sandbox.index.add("whl/cpu", framework("torch", "2.15.0+cpu", "helper>=0.19", parts=parts))
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 4000; exec "$@"', "sh"]
    error = sandbox.install("--upgrade", before=limited, status=1)["error"]
    assert "the disk is full" in error["message"]
    assert sandbox.files() == working
    assert_upgrade_finishes(sandbox, parts)


@pytest.mark.slow
@MANY_PARTS
def test_a_disk_that_really_fills_while_the_packages_change(sandbox, working, parts):
    """It runs out of inodes, which the check for free space does not foresee; then it grows."""
    script = """
        mount -t tmpfs -o size=4g,nr_inodes=20000 none small && cp -a env/. small || exit 77
        mount --bind small env
        cd checkout
        mount -o remount,nr_inodes=$(($(du -s --inodes ../small | cut -f1) + 200)) ../small
        "$@" && exit 78
        mount -o remount,nr_inodes=20000 ../small && "$@" && cp -a ../small ../after
    """
    (sandbox.folder / "small").mkdir()
    sandbox.index.add("whl/cpu", framework("torch", "2.15.0+cpu", "helper", parts=parts * 2))
    for name in ("mount", "cp", "du", "cut"):
        (sandbox.bin / name).symlink_to(tool(name))
    private = [tool("unshare"), "--map-root-user", "--mount", "sh", "-c", f"cd ..; {script}", "sh"]
    process = sandbox.start_install("--upgrade", before=private)
    stdout, stderr = process.communicate()
    if process.returncode == 77 or "unshare:" in stderr:
        pytest.skip("this user may not mount a file system")
    assert process.returncode == 0, stdout + stderr
    assert "Could not install the packages: the disk is full" in stderr
    assert "An earlier install was interrupted" in stdout and "Verified" in stdout
    sandbox.env = sandbox.folder / "after"
    assert sum(name.endswith("/part") for name in sandbox.files()) == parts * 2


@PIP_IF_SLOW
def test_two_installs_at_once_do_the_work_once(sandbox, installer):
    sandbox.check_out()
    other = sandbox.folder / "other"
    sandbox.make_env(other)
    (sandbox.gates / "hold-build").touch()
    processes = [
        sandbox.start_install(),
        sandbox.start_install(),
        sandbox.start_install("--env", other),
    ]
    wait_for(lambda: sandbox.reached("build"), processes[0])
    release(sandbox, "build")
    for process in processes:
        assert "Verified" in sandbox.finish(process).stdout
    assert (sandbox.reached("build"), sandbox.reached("verify")) == (1, 2)


def test_killed_while_the_environment_is_made(sandbox):
    process = sandbox.start_install("--requirements-only")
    wait_for(lambda: any(sandbox.env.glob("lib/*/site-packages/pip/_internal")), process)
    stop(process, "kill -9")
    sandbox.install("--requirements-only")
    assert "torch" in sandbox.run("-m", "pip", "list", python=sandbox.env / "bin/python").stdout
