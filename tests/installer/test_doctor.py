import json
from dataclasses import replace

from buildkit.data.options import Options
from buildkit.probing import machine as probing
from buildkit.surveying import doctor
from tests.installer import machines
from tests.installer.sandbox import script, smi_script, stand_in_toolkit
from tests.installer.wheels import framework


def checks(document):
    return {each["name"]: each for each in document["checks"]}


def test_a_bug_report_is_anonymous_and_replays_anywhere(sandbox):
    home = sandbox.folder / "users/margaret"
    script(
        sandbox.bin / "nvidia-smi",
        smi_script("RTX 5090, 12.0", driver="570.86", banner="CUDA Version: 12.8"),
    )
    variables = {
        "CUDACXX": stand_in_toolkit(home / "cuda", "13.0"),
        "CUDA_VISIBLE_DEVICES": "GPU-00a1b2c3",
        "PIP_EXTRA_INDEX_URL": sandbox.index.url.replace("//", "//margaret:hunter2@") + "/simple",
        **dict.fromkeys(("USER", "LOGNAME"), "margaret"),
    }
    report = sandbox.buildkit("doctor", env=home / "env", status=3, **variables)
    assert "needs driver 580" in checks(report)["plan"]["message"]
    for secret in ("margaret", "hunter2", "00a1b2c3"):
        assert secret not in json.dumps(report)

    (sandbox.bin / "nvidia-smi").unlink()
    (file := sandbox.folder / "report.json").write_text(json.dumps(report))
    replayed = sandbox.buildkit("doctor", "--machine", file, status=3, LOGNAME="margaret")
    assert replayed == report
    assert (
        "needs driver 580"
        in sandbox.buildkit("plan", "--machine", file, status=3)["error"]["message"]
    )


def test_it_works_where_nothing_is_installed_and_changes_nothing(sandbox):
    found = checks(sandbox.buildkit("doctor"))
    assert found.keys() == doctor.CHECKS.keys()
    assert found["test compile"]["verdict"] == "ok"
    assert not sandbox.env.exists()


def test_it_works_where_the_environment_and_the_settings_are_broken(sandbox):
    script(sandbox.env / "bin/python", "exit 1")
    (config := sandbox.folder / "pip.conf").write_text("no section")
    found = checks(sandbox.buildkit("doctor", status=3, PIP_CONFIG_FILE=config, CMAKE_ARGS="'"))
    assert "does not run" in found["python"]["message"]
    assert "pip's configuration" in found["installers"]["message"]
    assert found["system"]["verdict"] == "ok"


def test_it_names_the_folders_that_hide_packages_and_libraries(sandbox):
    sandbox.check_out()
    sandbox.make_env()
    (sandbox.checkout / "executorch").mkdir()
    script(sandbox.site() / "nvidia/cu13/lib/libnvJitLink.so.13", "the wheel's")
    old = script(sandbox.folder / "old/libnvJitLink.so.13", "old").parent
    said = sandbox.run("-m", "buildkit", "doctor", "--env", sandbox.env, LD_LIBRARY_PATH=old).stdout
    assert f"{sandbox.checkout}/executorch can hide" in said
    assert f"LD_LIBRARY_PATH puts {old}" in said


def test_it_names_glibc_for_a_failed_test_compile(sandbox):
    clash = "echo 'mathcalls.h(79): error: exception specification of \"cospi\"'; exit 2"
    nvcc = stand_in_toolkit(sandbox.folder / "cuda", "12.8", compiles=clash)
    sandbox.index.add("whl/cu126", framework("torch", "2.14.1+cu126"))
    found = checks(sandbox.buildkit("doctor", status=3, CUDACXX=nvcc))
    assert "clash with glibc" in found["test compile"]["message"]


def test_a_check_that_dies_is_one_result_among_the_others(monkeypatch):
    monkeypatch.setitem(doctor.CHECKS, "driver", lambda case: 1 / 0)
    found = doctor.examine(machines.machine(), Options())
    assert "ZeroDivisionError" in found["driver"].message
    assert found["plan"].verdict == "ok"


def test_a_probe_that_dies_leaves_the_gpu_unknown_and_not_absent(tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "probe_driver", lambda: 1 / 0)
    facts = replace(probing.probe_machine(tmp_path), variables={})
    assert "ZeroDivisionError" in doctor.examine(facts, Options())["driver"].message
    assert "Cannot tell which GPU" in machines.refusal(facts)
