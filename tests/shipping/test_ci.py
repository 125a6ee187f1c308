import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from buildkit import cli
from buildkit.data import compatibility
from buildkit.projects import matrix

ROOT = Path(__file__).parents[2]


def rows(capsys, *options):
    assert cli.main(["ci-matrix", *options]) == 0
    (line,) = capsys.readouterr().out.splitlines()
    return json.loads(line)["include"]


def test_each_system_has_each_cuda_version_once(capsys):
    versions = map(compatibility.dotted, compatibility.SUPPORTED_CUDA_VERSIONS)
    expected = [(system, version) for version in versions for system in ("linux", "windows")]
    assert sorted((row["os"], row["cuda"]) for row in rows(capsys)) == sorted(expected)


def test_each_job_gets_a_pair_that_works_there(capsys):
    pairs = {(row["os"], row["cuda"]): (row["executorch"], row["torch"]) for row in rows(capsys)}
    assert pairs["linux", "12.6"] == ("1.5.1", "2.14.1")
    assert pairs["linux", "13.2"] == ("1.6.0", "2.15.0")
    assert pairs["windows", "12.6"] == ("1.6.0", "2.15.0")


def test_filters(capsys):
    def jobs(*options):
        return [(row["os"], row["cuda"], row["executorch"]) for row in rows(capsys, *options)]

    assert {job[:2] for job in jobs("--os", "linux", "--cuda", "12", "--cuda", "13.0")} == {
        ("linux", cuda) for cuda in ("12.6", "12.8", "12.9", "13.0")
    }
    assert jobs("--cuda", "13.2", "--executorch", "1.5") == [("linux", "13.2", "1.5.1")]
    both = jobs("--os", "linux", "--cuda", "13.2", "--executorch", "1.5", "1.6")
    assert [job[2] for job in both] == ["1.6.0", "1.5.1"]


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        (["--os", "mac"], "linux, windows"),
        (["--cuda", "13", "1"], "12.6, 12.8"),
        (["--os", "windows", "--executorch", "1.5"], "These have one: linux"),
        (["--os", "mac", "--cuda", "9"], "without them"),
    ],
)
def test_a_filter_that_leaves_nothing_is_refused(capsys, options, fix):
    assert cli.main(["ci-matrix", *options]) == 2
    assert fix in capsys.readouterr().err


def test_a_toolkit_that_no_torch_serves_has_no_linux_job(monkeypatch):
    monkeypatch.setattr(compatibility, "CUDA", [compatibility.Cuda((99, 0), (990,), {})])
    assert [(job.os, job.cuda) for job in matrix.jobs()] == [("windows", "99.0")]


def test_a_label_stays_text(capsys):
    label = 'big "one"\n$(x)'
    runners = {row["os"]: row["runner"] for row in rows(capsys, "--linux-runner", label)}
    assert runners == {"linux": label, "windows": "windows-2022"}


def test_the_workflows_call_only_sessions_that_exist(capsys):
    command = [sys.executable, "-m", "nox", "--list", "--json", "-k", "not no_such_session"]
    listing = subprocess.check_output(command, cwd=ROOT)
    sessions = {each["session"] for each in json.loads(listing)}
    called = {f"build_cuda_with({row['toolkit']})" for row in rows(capsys)}
    for workflow in ROOT.glob(".github/workflows/*.yml"):
        called |= set(re.findall(r"nox -s (\w+)", workflow.read_text()))
        for job in yaml.safe_load(workflow.read_text())["jobs"].values():
            if isinstance(table := job.get("strategy", {}).get("matrix"), dict):
                called |= {
                    *table.get("session", []),
                    *(e["session"] for e in table.get("include", []) if "session" in e),
                }
    assert called - sessions == set()
    assert {name for name in sessions if name.startswith("tests")} <= called


def test_programs_are_exported_with_no_gpu_and_feed_both_run_jobs():
    jobs = yaml.safe_load((ROOT / ".github/workflows/gpu.yml").read_text())["jobs"]
    assert "GPU_RUNNER" not in json.dumps(jobs["export"])
    exported = {f"program-{each['os']}" for each in jobs["export"]["strategy"]["matrix"]["include"]}
    for system in matrix.RUNNERS:
        job = jobs[f"run-{system}"]
        taken = {step.get("with", {}).get("name") for step in job["steps"]}
        assert (job["needs"], taken & exported) == ("export", {f"program-{system}"})


def test_a_gpu_session_stops_before_it_installs_where_there_is_no_gpu():
    command = [sys.executable, "-m", "nox", "-s", "tests_gpu"]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "needs an NVIDIA GPU" in done.stderr and "install_executorch" not in done.stderr


@pytest.mark.parametrize(
    "hook", yaml.safe_load((ROOT / ".pre-commit-config.yaml").read_text())["repos"][0]["hooks"]
)
def test_pre_commit_pins_what_lint_pins(hook):
    (pin,) = hook["additional_dependencies"]
    assert f'"{pin}"' in (ROOT / "noxfile.py").read_text()


def test_the_gpu_tests_are_collected_without_the_other_tests_tools():
    absent = ["nox", "uv", "hatchling", "hypothesis", "build", "scikit_build_core"]
    absent += ["cattrs", "elftools", "pefile", "tomli_w"]
    script = f"import sys, pytest; sys.modules.update(dict.fromkeys({absent})); "
    script += "sys.exit(pytest.main(['-m', 'gpu', '--collect-only', '-q']))"
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert "test_stock.py::" in done.stdout and "test_a_moved_cuda_bundle_runs" in done.stdout
