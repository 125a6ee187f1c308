"""Every install leaves a `buildkit` command in the environment, and it needs no checkout."""

import json
import shutil

import pytest

from buildkit.base.version import VERSION
from tests.installer.sandbox import BARE_PYTHON, PIP_IF_SLOW
from tests.installer.wheels import wheel

NAME = "executorch-buildkit"


def command(sandbox, *words, **more):
    return sandbox.run(*words, python=sandbox.env / "bin/buildkit", **more).stdout


def lose_the_checkout_and_the_cache(sandbox):
    for folder in (sandbox.checkout, sandbox.cache):
        shutil.rmtree(folder)
    sandbox.checkout = sandbox.gates


@PIP_IF_SLOW
def test_it_serves_with_no_checkout_until_it_removes_itself(sandbox, installer):
    sandbox.check_out()
    sandbox.make_env()
    sandbox.install()
    assert not {"rich", "cattrs", "pip"} & sandbox.packages().keys()
    lose_the_checkout_and_the_cache(sandbox)
    sandbox.index.requests.clear()

    assert command(sandbox, "--version") == f"buildkit {VERSION}\n"
    checks = json.loads(command(sandbox, "doctor", "--offline", "--json"))["checks"]
    assert {each["name"]: each["verdict"] for each in checks}["delegate"] == "ok"
    assert not json.loads(command(sandbox, "install", "--minimal", "--json"))["changed"]
    command(sandbox, "init", "starter")
    assert sandbox.index.requests == []

    command(sandbox, "uninstall")
    assert not {NAME, "executorch-aoti"} & sandbox.packages().keys()
    assert not [*sandbox.site().glob("buildkit/**/*.py"), *sandbox.env.glob("bin/buildkit")]


def test_it_follows_the_checkout_and_nothing_is_compiled_for_that(sandbox):
    sandbox.use("uv")
    sandbox.check_out()
    sandbox.make_env()
    sandbox.install()
    source = sandbox.checkout / "buildkit/cli.py"
    source.write_text(source.read_text().replace('f"buildkit {VERSION}"', '"changed"'))
    assert sandbox.install()["changed"]
    assert command(sandbox, "--version") == "changed\n"
    assert sandbox.reached("build") == 1


def test_the_users_own_install_of_this_release_stays(sandbox):
    sandbox.use("uv")
    sandbox.check_out()
    sandbox.make_env()
    sandbox.index.add("simple", wheel(NAME, VERSION))
    uv = {"python": sandbox.bin / "uv", "UV_DEFAULT_INDEX": f"{sandbox.index.url}/simple"}
    sandbox.run("pip", "install", "--python", sandbox.env, NAME, **uv)
    sandbox.install()
    sandbox.buildkit("uninstall")
    assert sandbox.packages()[NAME] == VERSION


@pytest.fixture
def with_extras(sandbox):
    """A project whose features have requirements, which have their own."""
    sandbox.use("uv")
    sandbox.check_out()
    with (sandbox.checkout / "backends/pyproject.toml").open("a") as project:
        project.write('[project.optional-dependencies]\ntext = ["words>=1,<2"]\nexport = ["hub"]\n')
    needs = ("letters", 'unwanted; extra == "other"')
    words = [wheel("words", version, *needs) for version in ("1.5", "2.0")]
    sandbox.index.add("simple", *words, wheel("letters", "1.0"), wheel("hub", "1.0", "unwanted"))
    sandbox.index.add("simple", wheel("unwanted", "1.0"))


def test_each_kind_of_install_takes_the_extras_that_it_can_use(sandbox, with_extras):
    house, lock = sandbox.folder / "house", sandbox.folder / "pylock.toml"
    sandbox.buildkit("install", "--lock", lock)
    assert (sandbox.packages()["words"], sandbox.packages()["hub"]) == ("1.5", "1.0")
    sandbox.buildkit("wheelhouse", house, "--runtime")

    sandbox.remove_compiler()
    sandbox.index.requests.clear()
    offline = ("install", "--runtime", "--offline", "--wheelhouse", house)
    bare = {"executorch", "executorch-aoti", NAME}
    for name, flags, more in [
        ("usual", (), {"words", "letters"}),
        ("from a full lock", ("--lock", lock), {"words", "letters"}),
        ("minimal", ("--minimal",), set()),
    ]:
        sandbox.make_env(env := sandbox.folder / name)
        sandbox.buildkit(*offline, *flags, env=env, python=BARE_PYTHON)
        assert sandbox.packages(env).keys() == bare | more, name

    next(house.glob("words-*")).unlink()
    sandbox.env = sandbox.folder / "older wheelhouse"
    sandbox.make_env()
    shutil.rmtree(sandbox.cache)
    assert "lacks them: words" in "".join(sandbox.buildkit(*offline)["warnings"])
    lose_the_checkout_and_the_cache(sandbox)
    assert json.loads(command(sandbox, "verify", "--json"))["ok"]
    assert sandbox.index.requests == []
