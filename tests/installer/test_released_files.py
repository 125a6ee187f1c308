"""The facts, plan and lock that the last release wrote in a sandbox, with neutral paths."""

import json
import platform
import sys

from packaging.requirements import Requirement

from tests.installer.sandbox import ROOT

FILES = ROOT / "tests/data/released/installer"


def within(old, new):
    """`new` without the fields that have been added since."""
    if isinstance(old, dict):
        return {name: within(value, new[name]) for name, value in old.items()}
    return new


def test_its_facts_give_its_plan(sandbox):
    replay = ("--machine", FILES / "machine.json", "--index-base", "https://index.example/whl")
    old, new = json.loads((FILES / "plan.json").read_bytes()), sandbox.buildkit("plan", *replay)
    del old["reasons"], old["warnings"]  # these are prose
    names = [{Requirement(each).name for each in plan.pop("requirements")} for plan in (old, new)]
    assert names[0] <= names[1]
    assert within(old, new) == old
    assert "fail" not in [each["verdict"] for each in sandbox.buildkit("doctor", *replay)["checks"]]


def test_its_lock_installs_and_is_left_as_it_is(sandbox):
    sandbox.use("uv")
    sandbox.check_out()
    sandbox.make_env()
    text = (FILES / "pylock.toml").read_text().replace("https://index.example", sandbox.index.url)
    text = text.replace("x86_64", platform.machine()).replace("3.11", f"3.{sys.version_info[1]}")
    (lock := sandbox.folder / "pylock.toml").write_text(text)
    assert sandbox.install("--lock", lock)["verified"]["ok"]
    assert (sandbox.packages()["torch"], lock.read_text()) == ("2.15.0+cpu", text)
