"""Each ordinary mistake is a clear error, after which the process still runs good models."""

import contextlib
import itertools
import re
import shutil

import executorch_aoti
import numpy
import pytest
import torch
from executorch_aoti import Error, InputError, OutOfMemoryError
from executorch_aoti._export.serialize import checksums

from buildkit.programs.program import read_program
from tests.backend.checks import RUNNER, error, run, run_python

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
GOOD = torch.ones(3, 16)


def assert_still_works(program):
    assert error(program.load()(GOOD, GOOD)[1], torch.ones(1)) == 0


@pytest.fixture
def copy(stateful, tmp_path):
    shutil.copytree(stateful.path.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "model.pte"


def assert_refused(path, message):
    with pytest.raises(Error, match=message):
        executorch_aoti.load(path)
    done = run(RUNNER, path)
    assert done.returncode == 1 and re.search(message, done.stderr), done.stderr


@pytest.mark.parametrize("suffix", [".pte", ".ptd"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (None, "(does not exist|is missing)"),
        (lambda data: b"", "is empty"),
        (lambda data: data[:20], "is cut short"),
        (lambda data: data[: len(data) // 2], "is cut short"),
        (lambda data: data[:-100], "is cut short"),
        (lambda data: LFS_POINTER, "is a Git LFS pointer"),
        (lambda data: b"<!DOCTYPE html>" * 20, "is not an ExecuTorch"),
    ],
    ids=["missing", "empty", "header", "half", "tail", "lfs", "html"],
)
def test_a_bad_file(device, stateful, copy, suffix, damage, message):
    path = copy.with_suffix(suffix)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert_refused(copy, rf"model\{suffix} {message}")
    assert_still_works(stateful)


def test_weights_from_another_export(device, stateful, awkward, copy):
    shutil.copy(awkward.path.with_suffix(".ptd"), copy.with_suffix(".ptd"))
    assert_refused(copy, "from another export")
    assert executorch_aoti.load(copy, data=stateful.path.with_suffix(".ptd"))(GOOD, GOOD)


def test_the_contents_in_place_of_the_path(stateful):
    with pytest.raises(InputError, match="not its contents"):
        executorch_aoti.load(stateful.path.read_bytes())


def test_a_pair_may_be_renamed(stateful, copy):
    for suffix in (".ptd", ".pte"):
        renamed = copy.with_suffix(suffix).rename(
            copy.with_name(f"caf\N{LATIN SMALL LETTER E WITH ACUTE} 'v2'{suffix}")
        )
    assert executorch_aoti.load(renamed)(GOOD, GOOD)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"BKAOTI0004", b"BKAOTI9999", "newer than this backend"),
        (b"BKAOTI0004", b"BKAOTI0002", "no longer read. Export it again"),
        (b"BKAOTI0004", b"so\nweights", "before ExecuTorch 1.5"),
        (b"AotiHostBackend", b"SomeElseBackend", "another backend, SomeElseBackend"),
        (b"aoti_torch_get_strides\0", b"aoti_torch_not_written\0", "lacks: aoti_torch_not_written"),
        (b"\x7fELF\2", b"MZ\0\0\2", "exported for Windows"),
    ],
)
def test_a_program_for_something_else(stateful, copy, old, new, message):
    data = copy.read_bytes()
    assert old in data
    changed = data.replace(old, new)
    for name, library in read_program(copy).named_data.items():
        if name.endswith("_so_blob"):  # As if it had been exported so.
            before, after = (
                checksums.of(each) for each in (bytes(library), bytes(library).replace(old, new))
            )
            changed = changed.replace(before.to_bytes(8, "little"), after.to_bytes(8, "little"))
    copy.write_bytes(changed)
    assert_refused(copy, message)
    assert_still_works(stateful)


@pytest.mark.gpu
def test_a_program_for_another_gpu(stateful, copy):
    major, minor = torch.cuda.get_device_capability()
    listed = b"_so_blob\1\0\0\0"
    copy.write_bytes(
        copy.read_bytes().replace(listed + bytes([10 * major + minor]), listed + b"\x34")
    )
    assert_refused(copy, "compiled for sm_52")
    assert_still_works(stateful)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((GOOD,), "takes 2 inputs, but 1"),
        ((GOOD, GOOD.double()), "input 1 is float64.*float32"),
        ((GOOD[0], GOOD), "input 0 has the shape .16.*2 dimensions"),
        ((GOOD[:, :8], GOOD), "dimension 1 must be 16"),
        ((torch.ones(301, 16),) * 2, "dimension 0 must be from . to 300"),
        ((GOOD, GOOD[:2]), "must equal dimension 0 of input 0"),
        ((GOOD, 1.0), "input 1 must be a tensor"),
        ((GOOD, [1.0]), "input 1 is a list"),
        (({"x": GOOD, "y": GOOD},), "input 0 is a dict.*Unpack it"),
        ((GOOD, numpy.array(["a"])), "input 1 is a .*ndarray"),
        ((GOOD, GOOD.to("meta")), "input 1 is not a dense tensor"),
        ((GOOD, GOOD.to_sparse()), "input 1 is not a dense tensor"),
    ],
)
def test_wrong_inputs(device, stateful, inputs, message):
    module = stateful.load()
    with pytest.raises(InputError, match=message):
        module(*inputs)
    assert module(GOOD, GOOD)[1].item() == 1


@pytest.mark.parametrize(
    ("which", "value", "allowed"),
    [(0, 10, "0 to 9"), (0, -1, "0 to 9"), (1, 3, "-3 to 2"), (1, -4, "-3 to 2"), (2, 4, "0 to 3")],
)
def test_an_index_out_of_range(device, awkward, which, value, allowed):
    lookup = awkward.load().method("lookup")
    good = [torch.tensor([0, 9, 4]).int(), torch.tensor([-3, 2]), torch.tensor([3, 0])]
    bad = [each.clone() for each in good]
    bad[which][-1] = value
    with pytest.raises(InputError, match=f"input {which} holds {value}.* from {allowed}"):
        lookup(*bad)
    assert error(lookup(*good)[0], awkward.model["lookup"][0](*good)) < 1e-6


@pytest.mark.parametrize(
    ("method", "good", "bad", "condition"),
    [
        ("derived", [(8, 5), (40, 21), (4, 3)], [(9, 5)], r"input0.shape\[0\] =="),
        ("derived", [], [(20, 4)], r"input1.shape\[0\]"),
        ("parity", [(9,), (1,), (99,)], [(8,)], "% 2"),
        ("rounding_up", [(19,), (5,), (41,)], [(30,)], "(//|%) 2"),
        ("diagonal", [(9,), (6,)], [(1,), (2,)], "shape"),
    ],
)
def test_sizes_in_range_that_the_model_was_not_compiled_for(
    device, assuming, method, good, bad, condition
):
    run_method, (model, _) = assuming.load().method(method), assuming.model[method]
    for sizes in bad:
        with pytest.raises(InputError, match=f"compiled only for shapes where .*{condition}"):
            run_method(*map(torch.randn, sizes))
    for sizes in good:
        inputs = [torch.randn(size) for size in sizes]
        assert error(run_method(*inputs)[0], model(*inputs)) < 1e-6


def test_exactly_the_shapes_that_take_the_traced_branch_are_accepted(assuming):
    picky, (model, _) = assuming.load().method("picky"), assuming.model["picky"]
    for shape in itertools.product(range(1, 31), repeat=2):
        with contextlib.nullcontext() if model.suits(*shape) else pytest.raises(InputError):
            assert picky(torch.ones(shape))[0].eq(2).all()


def test_a_method_that_executorch_runs_recovers_from_an_error(device, assuming):
    scaled = assuming.load().method("scaled")
    with pytest.raises(InputError, match="compiled only for"):
        scaled(torch.ones(8), 3)
    with pytest.raises(InputError, match="fixed at export"):
        scaled(torch.ones(7), 4)
    assert scaled(torch.ones(7), 3)[0].tolist() == [3] * 7


def test_wrong_inputs_to_the_runner(device, stateful, tmp_path):
    for name, array in {"good": GOOD, "whole": GOOD.long(), "large": torch.ones(301, 16)}.items():
        numpy.save(tmp_path / name, array)
    (tmp_path / "text.npy").write_text("1, 2, 3\n" * 8)
    for second, message in [
        (None, "takes 2 inputs"),
        ("whole", "is int64"),
        ("large", "to 300"),
        ("text", "not a .npy file"),
        ("absent", "cannot be read"),
    ]:
        done = run(
            RUNNER, stateful.path, *(f"--input={tmp_path}/{n}.npy" for n in ("good", second) if n)
        )
        assert done.returncode == 1 and message in done.stderr


def test_a_wrong_method_or_device(device, stateful):
    with pytest.raises(InputError, match="It has: forward, peek"):
        stateful.load().method("decode")
    with pytest.raises(InputError, match=f"exported for {device}"):
        executorch_aoti.load(stateful.path, device="cuda" if device == "cpu" else "cpu")
    with pytest.raises(InputError, match="device must be"):
        executorch_aoti.load(stateful.path, device="gpu")


@pytest.mark.gpu
def test_a_gpu_that_is_not_there(stateful):
    with pytest.raises(Error, match="no GPU of that number"):
        executorch_aoti.load(stateful.path, device="cuda:99")
    assert_still_works(stateful)


def test_memory_running_out_during_a_call(device, awkward):
    outer, small = awkward.load().method("outer"), torch.rand(64)
    for _ in range(3):
        with pytest.raises(OutOfMemoryError, match=r"out of (host )?memory"):
            outer(torch.rand(2**23))  # 256 TiB.
        assert error(outer(small)[0], small * small.max()) < 1e-6


@pytest.mark.gpu
@pytest.mark.slow  # It fills the GPU, so nothing else may run beside it.
def test_device_memory_running_out_at_every_stage(resnet18):
    """A little more is free each time: for the weights, the libraries, tuning, then a graph."""
    script = """
        import sys, torch, executorch_aoti
        from tests.backend import catalog, checks

        image, path = torch.randn(1, 3, 224, 224), sys.argv[1]
        expected = catalog.build("resnet18", "cuda").model(image)
        stages = set()
        for mebibytes in [*range(16, 160, 2), *range(160, 2048, 32)]:
            free, _ = torch.cuda.mem_get_info()
            ballast = torch.empty(free - (mebibytes << 20), dtype=torch.uint8, device="cuda")
            if not stages:
                done = checks.run(checks.RUNNER, path)
                assert done.returncode == 1 and "out of memory" in done.stderr, done.stderr
            try:
                stage, module = "load", None
                module = executorch_aoti.load(path)
                stage = "call"
                assert max(checks.error(module(image)[0], expected) for _ in range(3)) < 1e-4
                stage = "done"
            except executorch_aoti.OutOfMemoryError:
                pass
            except executorch_aoti.Error as error:
                stage = f"{mebibytes} MiB: {error}"
            stages.add(stage)
            if stage == "done":
                break
            del ballast, module
            torch.cuda.empty_cache()
        assert stages == {"load", "call", "done"}, stages
    """
    run_python(script, resnet18.path)


@pytest.mark.gpu
def test_a_damaged_cudnn(resnet18, tmp_path, monkeypatch):
    (tmp_path / "libcudnn_graph.so.9").write_bytes(LFS_POINTER)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    done = run(RUNNER, resnet18.path)
    assert done.returncode == 1 and "pip install nvidia-cudnn" in done.stderr, done.stderr


def test_a_build_for_another_executorch_says_what_to_run():
    script = """
        from importlib import metadata
        import pytest
        metadata.version = lambda name: "9.9"
        with pytest.raises(ImportError, match="9.9 is installed.*install_executorch.py"):
            import executorch_aoti
    """
    run_python(script)
