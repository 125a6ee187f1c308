"""No wrong value comes back as a result, and an export loses and leaks nothing."""

import ctypes
import mmap
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import executorch_aoti
import numpy
import pytest
import torch
from executorch_aoti import Error, InputError
from executorch_aoti._export.passes import float8
from executorch_aoti._sources import folders
from executorch_aoti._sources.recipe import Recipe

from tests.backend import catalog, forks
from tests.backend.checks import error, run

pytestmark = pytest.mark.filterwarnings("ignore")

ROOT = Path(__file__).parents[2]


def test_an_infinite_input_spoils_only_what_it_does_in_eager(device, edges):
    (model, (image,)), method = edges.model["convolutions"], edges.load().method("convolutions")
    for row, column in [(0, 0), (4, 5), (5, 4), (9, 11)]:
        spoiled = image.clone()
        spoiled[0, 1, row, column] = torch.inf
        for actual, expected in zip(method(spoiled), model(spoiled), strict=True):
            finite = expected.isfinite()
            assert torch.equal(actual.isfinite(), finite)
            assert error(actual[finite], expected[finite]) < 2e-2


def pad_bools_at_the_end_of_memory(path):
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    guard = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + mmap.PAGESIZE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0
    flags = numpy.frombuffer(memory, bool, 64, mmap.PAGESIZE - 64)
    flags[::3] = True
    return flags.copy(), numpy.array(executorch_aoti.load(path).method("bools")(flags)[0])


def test_a_masked_load_of_bools_stays_within_its_tensor(edges):
    flags, padded = forks.call(pad_bools_at_the_end_of_memory, edges.path)
    assert numpy.array_equal(padded, edges.model["bools"][0](torch.from_numpy(flags)))


def test_the_smallest_floats_are_not_taken_for_zero(device, edges):
    model, (x,) = edges.model["tiny"]
    assert error(edges.load().method("tiny")(x)[0], model(x)) < 1e-4


def test_float8_is_widened_exactly_from_its_bytes():
    every = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn)
    widened = float8.widen(every, torch.float32)
    torch.testing.assert_close(widened, every.float(), rtol=0, atol=0, equal_nan=True)


def test_behind_a_partitioner_an_untraced_size_is_refused(device, mixed):
    with pytest.raises(InputError, match="traces no size under 2"):
        mixed.load()(torch.ones(1, 8))


def test_weights_that_were_zeroed_neither_load_nor_pass_check(device, chat, tmp_path):
    folder = shutil.copytree(chat.path.parent, tmp_path / "copy")
    data = (folder / "model.ptd").read_bytes()
    start = data.index(chat.model.model.embed_tokens.weight.detach().numpy().tobytes())
    (folder / "model.ptd").write_bytes(data[:start] + bytes(4096) + data[start + 4096 :])
    with pytest.raises(Error, match="does not match its checksum"):
        executorch_aoti.load(folder / "model.pte")
    if device == "cpu":
        done = run(sys.executable, "-m", "buildkit", "check", folder / "model.pte")
        assert done.returncode and "damaged" in done.stdout + done.stderr


def export_with_its_own_folders(device, folder):
    tempfile.tempdir = str(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder / "cache"))
        catalog.export("stateful", device, folder / "out")


def test_a_program_has_no_paths_and_the_same_bytes_in_any_folder(device, stateful, tmp_path):
    forks.call(export_with_its_own_folders, device, tmp_path)
    data = (tmp_path / "out/model.pte").read_bytes()
    for place in (sys.prefix, tmp_path, ROOT, Path(torch.__file__).parent):
        assert str(place).encode() + b"/" not in data
    if device == "cpu":  # A GPU's kernels are chosen by timing them.
        assert data == stateful.path.read_bytes()


def test_a_draft_that_fails_its_check_replaces_nothing(chat, tmp_path):
    folder = shutil.copytree(chat.path.parent, tmp_path / "out")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    arguments = {"model": torch.nn.ReLU(), "inputs": (torch.ones(3),)}
    wrong = Recipe(arguments, answers=[torch.full((3,), 2.0)])
    with pytest.raises(Error, match=r"is as it was.*differ from eager"):
        folders.write(wrong, folders.Destination(folder, {"device": "cpu"}))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("name", ["input_0.npy", "expected_7.npy", "model.tokenizer.json"])
def test_a_file_that_no_export_wrote_is_never_replaced(chat, tmp_path, name):
    folder = shutil.copytree(chat.path.parent, tmp_path / "out")
    (folder / name).write_text("the user's own")
    with pytest.raises(InputError, match=f"would be lost: {name}"):
        executorch_aoti.export_pretrained(chat.model, folder, device="cpu")


def test_a_killed_command_takes_its_worker_along(tmp_path):
    mark = tmp_path / "worker"
    source = f"import os, time\ndef build():\n open({str(mark)!r}, 'w').write(str(os.getpid()))\n"
    (tmp_path / "slow.py").write_text(source + " time.sleep(600)\n")
    command = [sys.executable, "-m", "buildkit", "export", f"{tmp_path}/slow.py:build", tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as process:
        while not (mark.exists() and mark.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    state, deadline = Path("/proc", mark.read_text(), "cwd"), time.monotonic() + 30
    while state.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
