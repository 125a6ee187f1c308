"""The real delegate leaves as a wheel, and runs a model where there is no compiler and no torch."""

import json
import subprocess
import sys
from pathlib import Path

from buildkit.base import own_wheel
from buildkit.probing.python import distributions
from tests.installer.sandbox import ROOT, neutral_variables, tool
from tests.installer.wheels import repacked_alone

RUN = """
import sys, numpy, executorch_aoti
(y,) = executorch_aoti.load(sys.argv[1] + "/model.pte")(numpy.load(sys.argv[1] + "/input_0.npy"))
numpy.testing.assert_allclose(y, numpy.load(sys.argv[1] + "/expected_0.npy"), atol=1e-5)
"""


def test_a_wheel_built_here_installs_offline_and_runs(buildkit, verified_program, tmp_path):
    house, env, programs = (tmp_path / name for name in ("wheels", "env", "bin"))
    # The install that made this environment left its build in the cache.
    status, built = buildkit("wheel", house, "--env", sys.prefix, "--program", verified_program)
    assert status == 0, built
    for name, data in map(repacked_alone, ("executorch", "numpy")):
        (house / name).write_bytes(data)

    programs.mkdir()
    (programs / "uv").symlink_to(tool("uv"))
    bare = neutral_variables() | {"PATH": str(programs), "BUILDKIT_CUDA_ROOTS": ""}
    bare |= {name: str(tmp_path / name) for name in ("BUILDKIT_CACHE_DIR", "UV_CACHE_DIR")}

    def run(*command):
        done = subprocess.run(command, cwd=ROOT, env=bare, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    flags = ("--runtime", "--cpu", "--offline", "--wheelhouse", house, "--env", env, "--json")
    done = json.loads(run(sys.executable, "-m", "buildkit", "install", *flags))
    assert done["delegate"]["url"] == Path(built["wheel"]).as_uri()
    assert done["verified"]["backend"] == "AotiHostBackend"
    installed = {name for name, _, _ in distributions(next(env.glob("lib/*/site-packages")))}
    assert installed - {"pip"} == {"executorch", "executorch-aoti", "numpy", own_wheel.NAME}
    run(env / "bin/python", "-Ic", RUN, verified_program)
