import errno
import json
import os
import re
import shutil
import subprocess

import pytest


def run_moved(buildkit, source, tmp_path):
    """Bundles a program, moves it, runs it, and says what it loaded from inside and outside."""
    from buildkit.binaries import libraries  # once the fixture has found its dependencies

    assert buildkit("bundle", source / "model.pte", tmp_path / "made")[0] == 0
    bundle = (tmp_path / "made").rename(tmp_path / "it's $moved")
    # The driver's own folder may be on this path, in a container.
    env = {"PATH": os.defpath, "LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "loader")}
    env |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    recorded = ["--input", source / "input_0.npy", "--expect", source / "expected_0.npy"]
    result = subprocess.run(
        [bundle / "run", *recorded], cwd="/", env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert re.search(r"^output 0: .*, error ", result.stdout, re.MULTILINE)

    log = "".join(file.read_text() for file in tmp_path.glob("loader.*"))
    loaded = {path.rpartition("/")[2]: path for path in re.findall(r"calling init: (.+)", log)}
    inside = {name for name, path in loaded.items() if path.startswith(str(bundle))}
    outside = {
        name
        for name, path in loaded.items()
        if name not in inside and not path.startswith("/proc/self/fd/")
    }
    return bundle, inside, {name for name in outside if not libraries.SYSTEM.fullmatch(name)}


def test_a_moved_host_bundle_runs_on_its_own_libraries_and_uses_them_all(
    buildkit, verified_program, tmp_path
):
    bundle, loaded, outside = run_moved(buildkit, verified_program, tmp_path)
    assert outside == set()
    assert loaded == {file.name for file in (bundle / "lib").iterdir()}
    assert "libaoti_host_backend.so" in loaded
    assert not [name for name in loaded if re.search("cuda|libtorch|python", name)]
    manifest = json.loads((bundle / "bundle.json").read_text())
    assert manifest["backends"] == ["AotiHostBackend"]
    assert all((bundle / name).is_file() for name in manifest["files"])


@pytest.mark.gpu
def test_a_moved_cuda_bundle_runs(buildkit, cuda_program, tmp_path):
    assert buildkit("check", cuda_program / "model.pte")[0] == 0
    bundle, loaded, outside = run_moved(buildkit, cuda_program, tmp_path)
    assert not [name for name in outside if re.search("torch|aoti|cudart|cublas|cudnn", name)]
    assert "libaoti_cuda_backend.so" in loaded
    assert not (bundle / "lib/libaoti_host_backend.so").exists()
    print("bundle bytes:", sum(file.stat().st_size for file in bundle.rglob("*")))


def test_weights_kept_elsewhere_and_a_link_to_the_launcher(buildkit, program, tmp_path):
    weights = program.with_suffix(".ptd").rename(tmp_path / "weights.ptd")
    (tmp_path / "empty").mkdir()
    assert buildkit("bundle", program, tmp_path / "empty", "--data", weights)[0] == 0
    (tmp_path / "link").symlink_to(tmp_path / "empty/run")
    assert "output 0: float32" in subprocess.check_output([tmp_path / "link"], text=True)


def test_a_folder_in_use_is_left_alone(buildkit, program):
    before = sorted(program.parent.iterdir())
    for folder in (program.parent, program):
        assert buildkit("bundle", program, folder)[0] == 2
    assert sorted(program.parent.iterdir()) == before


def test_a_program_that_cannot_run_is_not_bundled(buildkit, program, tmp_path):
    program.with_suffix(".ptd").unlink()
    status, document = buildkit("bundle", program, tmp_path / "bundle")
    assert status == 3
    assert "model.ptd is missing" in document["error"]["message"]
    assert not (tmp_path / "bundle").exists()


def test_a_full_disk_leaves_nothing_behind(buildkit, program, tmp_path, monkeypatch):
    copy = shutil.copy

    def fill_up(source, destination):
        copy(source, destination)
        if source == program:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(shutil, "copy", fill_up)
    status, document = buildkit("bundle", program, tmp_path / "new/bundle")
    assert status == 1
    assert "Free some space" in document["error"]["fix"]
    assert list((tmp_path / "new").iterdir()) == []
