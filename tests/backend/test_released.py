"""Programs that earlier releases exported still run.

Each archive is the catalog's `stateful` for the host, as a release stored it, with neutral paths
in its debugging strings.
"""

import platform
import re
import sys
import tarfile
from pathlib import Path

import executorch_aoti
import pytest
import torch

from tests.backend import catalog
from tests.backend.checks import error, run

ARCHIVES = Path(__file__).parents[1] / "data" / "released"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the programs hold x86-64 code")
@pytest.mark.parametrize("name", sorted(each.name for each in ARCHIVES.glob("BKAOTI*.tar.xz")))
def test_a_stored_program_is_checked_and_runs(name, tmp_path):
    with tarfile.open(ARCHIVES / name) as archive:
        archive.extractall(tmp_path, filter="data")
    report = run(sys.executable, "-m", "buildkit", "check", tmp_path / "model.pte").stdout
    assert re.search(rf"ok +format .*{name[:10]}\n(ok +signature.*\n)*ok +weights", report), report

    module = executorch_aoti.load(tmp_path / "model.pte")
    assert (module.signature is None) == (name == "BKAOTI0003.tar.xz")
    counter, _ = catalog.build("stateful", "cpu").model["forward"]
    for batch in (3, 7):
        inputs = torch.randn(batch, 16), torch.randn(batch, 16)
        for got, wanted in zip(module(*inputs), counter(*inputs), strict=True):
            assert error(got, wanted) < 1e-5
    with pytest.raises(executorch_aoti.InputError, match="to 300"):
        module(*[torch.ones(301, 16)] * 2)
