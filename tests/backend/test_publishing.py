"""An export that is killed leaves the old program, the new one, or a pair that does not load."""

import shutil
import sys

import executorch_aoti
import pytest
import torch
from executorch_aoti._export import staging, weight_files
from executorch_aoti._running import records

from tests.backend.checks import run

KILLED_BETWEEN_THE_FILES = """
import os, pathlib, runpy, shutil, sys
staging = runpy.run_path(sys.argv[1])
source, folder = map(pathlib.Path, sys.argv[2:])
os.replace = lambda *paths, replace=os.replace: (replace(*paths), os.kill(os.getpid(), 9))
pathlib.Path.replace = lambda *paths: os.replace(*paths)
with staging["drafting_in"](folder) as draft:
    shutil.copytree(source, draft, dirs_exist_ok=True)
    staging["publish"](draft, folder, "export.json")
"""


def test_a_kill_between_the_two_files(stateful, forms, tmp_path):
    shutil.copytree(stateful.path.parent, tmp_path, dirs_exist_ok=True)
    script = [sys.executable, "-c", KILLED_BETWEEN_THE_FILES, staging.__file__]
    assert run(*script, forms.path.parent, tmp_path).returncode == -9
    assert (tmp_path / "model.pte").read_bytes() == stateful.path.read_bytes()
    with pytest.raises(executorch_aoti.Error, match="from another export"):
        executorch_aoti.load(tmp_path / "model.pte")

    (abandoned,) = tmp_path.glob(".export-*")
    with staging.drafting_in(tmp_path) as first, staging.drafting_in(tmp_path):
        assert first.exists() and not abandoned.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.ptd", "model.pte"]


def test_a_kill_leaves_no_records_that_pass_for_the_old_programs(stateful, chat, tmp_path):
    shutil.copytree(stateful.path.parent, tmp_path, dirs_exist_ok=True)
    script = [sys.executable, "-c", KILLED_BETWEEN_THE_FILES, staging.__file__]
    assert run(*script, chat.path.parent, tmp_path).returncode == -9
    with pytest.raises(executorch_aoti.Error, match="is missing"):
        records.read(tmp_path)


def test_a_folded_weight_waits_on_disk_with_its_layout(tmp_path):
    view = torch.randn(200, 300).t()[7:]
    digest = weight_files.stored(view.untyped_storage())[0]
    with weight_files.kept_in(tmp_path):
        moved = weight_files.moved(view)
        assert torch.equal(moved, view) and moved.stride() == view.stride()
        assert moved.untyped_storage() is not view.untyped_storage()
        key, data = weight_files.stored(moved.untyped_storage())
    assert (key, data, data.stat().st_size) == (digest, tmp_path / digest, 240000)
