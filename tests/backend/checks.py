import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from executorch_aoti import _build

RUNNER = _build.FOLDER / "bin" / "executor_runner"

# On a GPU, the first call is plain, the second captures a graph and the third replays it.
CALLS = 3


needs_executorch_runtime = pytest.mark.skipif(
    _build.INFO["executorch"] < "1.6" and torch.__version__ < "2.13",
    reason="executorch 1.5's own runtime runs no program with this torch",
)

# For programs that take minutes to export on two cores, and whose kind another test covers.
slow_on_the_host = pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)


def error(actual, expected):
    """The norm of the difference over the norm. NaN is an infinite error."""
    actual, expected = (
        torch.as_tensor(each).detach().cpu().double() for each in (actual, expected)
    )
    assert actual.shape == expected.shape
    return float(
        ((actual - expected).norm() / expected.norm().clamp(min=1e-30)).nan_to_num(torch.inf)
    )


def run(*command):
    return subprocess.run([str(part) for part in command], capture_output=True, text=True)


def run_python(script, *arguments):
    """In a process of its own, for what depends on the order of imports."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done
