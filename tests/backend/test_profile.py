"""Profiles, and the threads that a call uses on the host."""

import json
import os
import re
import subprocess

import executorch_aoti
import pytest
import torch
from executorch_aoti._export.compile import kernel_labels

from tests.backend.checks import error, run_python


def test_a_profile_names_kernels_and_layers(device, mobile_float32, tmp_path):
    module, inputs = mobile_float32.load(), mobile_float32.model.examples()
    before = module(*inputs)
    profile = module.profile(*inputs)
    kernels = {step.layers: step.kernel for step in profile.steps}
    assert kernels["layers.dilated"] == kernels["line"] == "depthwise_convolution"
    assert [profile.steps[i].kernel for i in (0, -1)] == ["copy inputs", "copy outputs"]
    assert all(step.microseconds >= 0 for step in profile.steps) and profile.microseconds > 0
    assert re.search(r"100\.0% +\d+ +total", str(profile))

    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["cat"] for event in events] == [step.kernel for step in profile.steps]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(profile.microseconds)
    assert all(error(*pair) == 0 for pair in zip(module(*inputs), before, strict=True))


def test_a_layers_name_stays_text(tmp_path):
    name = 'a"); abort(); //\\ ??/ \u00e9\n1'
    source = (
        f"#include <cstdio>\nint main() {{ std::fputs({kernel_labels._literal(name)}, stdout); }}"
    )
    subprocess.run(
        ["c++", "-xc++", "-", "-o", tmp_path / "show"], input=source.encode(), check=True
    )
    assert subprocess.check_output([tmp_path / "show"]).decode() == name


def threads_started(program, shapes, threads=None, prelude=""):
    script = f"""
        import os, sys, numpy, executorch_aoti
        {prelude}
        module = executorch_aoti.load(sys.argv[1], threads={threads})
        before = len(os.listdir("/proc/self/task"))
        module(*(numpy.ones(shape, "float32") for shape in {shapes}))
        print(len(os.listdir("/proc/self/task")) - before)
    """
    return int(run_python(script, program.path).stdout)


def test_only_large_work_is_shared_and_only_as_far_as_allowed(
    stateful, mobile_float32, monkeypatch
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    large = [tuple(each.shape) for each in mobile_float32.model.examples()]
    assert threads_started(stateful, [(3, 16)] * 2, 4) == 0
    # OpenMP's two, and on a busy machine two of the delegate's own in their place.
    assert threads_started(mobile_float32, large, 3) in (2, 4)
    assert threads_started(mobile_float32, large, 1) == 0
    one_core = f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    assert threads_started(mobile_float32, large, prelude=one_core) == 0


def test_a_call_leaves_torchs_threads_as_they_were(mobile_float32):
    before = torch.get_num_threads()
    executorch_aoti.load(mobile_float32.path, threads=before + 1)(*mobile_float32.model.examples())
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True, 10**30])
def test_a_bad_number_of_threads_is_refused(threads):
    with pytest.raises(executorch_aoti.InputError, match="threads must be"):
        executorch_aoti.load("model.pte", threads=threads)
