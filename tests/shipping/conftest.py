import importlib.util
import json
import shutil
from pathlib import Path

import pytest

from buildkit import bootstrap, cli


@pytest.fixture(scope="session")
def package():
    """The folder of the installed backend."""
    return Path(importlib.util.find_spec("executorch_aoti").origin).parent


@pytest.fixture
def program(verified_program, tmp_path):
    """A copy of a host program, free to be damaged."""
    return shutil.copytree(verified_program, tmp_path / "program") / "model.pte"


@pytest.fixture
def buildkit(capsys):
    """Runs a command with --json, and returns its exit status and its document."""
    # Where nox did not make the environment, an install has left them in buildkit's cache.
    bootstrap.ensure_dependencies(["--offline", "--no-deps"])

    def run(*arguments):
        capsys.readouterr()
        status = cli.main([*map(str, arguments), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run
