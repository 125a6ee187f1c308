"""Programs that earlier releases exported still run.

Each archive is the catalog's `stateful` for the host, by the last release that wrote its format,
with neutral paths in its debugging strings.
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
@pytest.mark.parametrize("tag", ["BKAOTI0001", "BKAOTI0002", "BKAOTI0003"])
def test_an_earlier_format_is_checked_and_runs(tag, tmp_path):
    with tarfile.open(ARCHIVES / f"{tag}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    report = run(sys.executable, "-m", "buildkit", "check", tmp_path / "model.pte").stdout
    assert re.search(rf"ok +format .*{tag}\nok +weights", report), report

    module = executorch_aoti.load(tmp_path / "model.pte")
    counter, _ = catalog.build("stateful", "cpu").model["forward"]
    for batch in (3, 7):
        inputs = torch.randn(batch, 16), torch.randn(batch, 16)
        for got, wanted in zip(module(*inputs), counter(*inputs), strict=True):
            assert error(got, wanted) < 1e-5
    with pytest.raises(executorch_aoti.InputError, match="to 300"):
        module(*[torch.ones(301, 16)] * 2)
