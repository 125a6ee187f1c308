"""A lock file covers the build's tools, and `--upgrade` renews it."""

from buildkit.base.toml_files import read_toml
from tests.installer.wheels import wheel


def test_a_lock_holds_the_tools_until_it_is_renewed(sandbox):
    sandbox.use("uv")
    sandbox.check_out()
    sandbox.make_env()
    lock = sandbox.folder / "pylock.toml"

    def locked_ninja():
        tools = read_toml(lock)["tool"]["buildkit"]["tools"]
        return next(each["version"] for each in tools if each["name"] == "ninja")

    sandbox.install("--lock", lock, "--requirements-only")
    assert not read_toml(lock)["tool"]["buildkit"].keys() & {"tools", "compiler"}
    sandbox.buildkit("wheelhouse", "house", "--minimal", "--lock", lock, "--upgrade")
    assert locked_ninja() == "1.13.0"

    sandbox.index.add("simple", wheel("ninja", "1.14.0", files={}), wheel("helper", "0.20.0"))
    record = sandbox.buildkit("wheel", "out", "--lock", lock)["record"]
    assert record["packages"]["ninja"] == "1.13.0"

    before = lock.read_bytes()
    sandbox.index.refusal = lambda path, headers: 500 if "helper" in path else None
    sandbox.install("--lock", lock, "--upgrade", status=1, UV_NO_CACHE=1)
    assert lock.read_bytes() == before
    sandbox.index.refusal = lambda path, headers: None
    sandbox.install("--lock", lock, "--upgrade")
    assert (locked_ninja(), sandbox.packages()["helper"]) == ("1.14.0", "0.20.0")
