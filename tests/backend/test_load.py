"""Many threads, many loads. benchmarks/soak.py holds the longer runs and the memory figures."""

import concurrent.futures
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tests.backend.checks import RUNNER, error, run_python

THREADS = 8


def in_threads(work):
    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))


def test_threads_on_one_module(device, stateful):
    module, linear = stateful.load(), stateful.model["forward"][0].linear

    def work(index):
        for _ in range(100):
            x = torch.randn(index + 1, 16)
            assert error(module(x.to(device) if index % 2 else x, x)[0], linear(x) + x) < 1e-5

    in_threads(work)
    assert module(torch.ones(1, 16), torch.ones(1, 16))[1].item() == 100 * THREADS + 1


def test_threads_that_load_and_run_two_different_models(device, stateful, awkward):
    linear = stateful.model["forward"][0].linear

    def work(_):
        for _ in range(4):
            module, outer = stateful.load(), awkward.load().method("outer")
            for call in range(1, 9):
                x, row = torch.randn(5, 16), torch.rand(100)
                y, calls, _ = module(x, x)
                assert error(y, linear(x) + x) < 1e-5 and calls.item() == call
                assert error(outer(row)[0], row * row.max()) < 1e-6

    in_threads(work)


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user, for older processors")
@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="needs AVX2")
def test_a_program_runs_on_any_processor_with_avx2_and_is_refused_on_others(verified_program):
    def run_on(processor):
        files = [verified_program / name for name in ("model.pte", "input_0.npy", "expected_0.npy")]
        arguments = [files[0], "--input", files[1], "--expect", files[2]]
        command = ["qemu-x86_64", "-cpu", processor, RUNNER, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert run_on("Haswell").returncode == 0
    refused = run_on("Nehalem")
    assert refused.returncode == 1 and "uses AVX2, which this processor lacks" in refused.stderr


def test_the_gil_is_released_during_a_call(awkward):
    # Python is never made to switch threads, so the other runs only if the call lets it.
    script = """
        import sys, threading, numpy, executorch_aoti
        module = executorch_aoti.load(sys.argv[1])._module
        x, go, ran = numpy.ones(4096, "float32"), threading.Event(), []
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: (go.wait(), ran.append(True))).start()
        go.set()
        for _ in range(200):
            if not ran:
                module.run("outer", [x], 0)
        assert ran
    """
    run_python(script, awkward.path)


def test_a_forked_worker_runs_a_module_that_its_parent_has_run(awkward, monkeypatch):
    script = """
        import os, signal, sys, numpy, executorch_aoti
        outer, x = executorch_aoti.load(sys.argv[1]).method("outer"), numpy.ones(2000, "float32")
        outer(x)
        if (worker := os.fork()) == 0:
            signal.alarm(60)
            os._exit(0 if (outer(x)[0] == 1).all() else 1)
        assert os.waitpid(worker, 0)[1] == 0 and (outer(x)[0] == 1).all()
    """
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    run_python(script, awkward.path)


def test_unloading_leaves_no_descriptor_mapping_or_file(device, stateful, tmp_path, monkeypatch):
    def held():
        maps = Path("/proc/self/maps").read_text()
        return (
            len(list(Path("/proc/self/fd").iterdir())),
            maps.count("aoti_model"),
            maps.count("model.pt"),
        )

    def cycle():
        module = stateful.load()
        for _ in range(3):
            module(torch.ones(2, 16), torch.ones(2, 16))

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    cycle()
    before = held()
    for _ in range(30):
        cycle()
    assert all(now <= then for now, then in zip(held(), before, strict=True))
    assert not list(tmp_path.iterdir())
