import os
import subprocess

import pytest

from buildkit import PYTORCH_INDEX
from buildkit.data import compatibility
from buildkit.data.facts import Installers
from tests.installer.sandbox import tool
from tests.installer.table_check import default_index_drift, pytorch_index_drift
from tests.installer.wheels import wheel


@pytest.mark.indexes
def test_the_table_agrees_with_the_default_index():
    assert list(default_index_drift(Installers.index_url)) == []


@pytest.mark.indexes
def test_the_table_agrees_with_pytorchs_index():
    assert list(pytorch_index_drift(os.environ.get("BUILDKIT_INDEX_BASE") or PYTORCH_INDEX)) == []


@pytest.mark.indexes
@pytest.mark.parametrize("pin", [row.wheels for row in compatibility.CUDA if row.wheels])
def test_no_part_of_a_toolkit_from_wheels_is_yanked(pin):
    wanted = f"cuda-toolkit[nvcc,cccl,cudart]=={pin}"
    command = [tool("uv"), "pip", "compile", "--no-config", "-"]
    done = subprocess.run(command, input=wanted, capture_output=True, text=True)
    assert (done.returncode, "yanked" in done.stderr) == (0, False), done.stderr


def test_the_check_notices_a_new_release_and_a_missing_one(index):
    index.add(
        "simple",
        wheel("executorch", "1.6.9"),
        wheel("executorch", "9.0.0"),
        wheel("cuda-toolkit", "99.0.0"),
    )
    drift = set(default_index_drift(f"{index.url}/simple"))
    assert {
        "executorch 1.6.9 is newer than the table's 1.6.0",
        "executorch 9.0.0 has no row",
        "CUDA 99.0.0 has no row",
        "torch 2.14.1 has no wheel for 3.12 on linux-x86_64",
    } <= drift


def test_the_check_notices_exactly_the_variants_that_differ(index):
    for row in compatibility.TORCH:
        for variant in ("cpu", *row.variants):
            if (row.version, variant) != ("2.14.1", "cu126"):
                index.add(f"whl/{variant}", wheel("torch", f"{row.version}+{variant}"))
    index.add("whl/cu135", wheel("torch", "2.15.0+cu135"))
    drift = list(pytorch_index_drift(f"{index.url}/whl"))
    assert drift == ["torch 2.14.1 has no cu126 build", "torch 2.15.0 has a cu135 build"]


def test_the_tables_rows_refer_to_each_other():
    for row in compatibility.TORCH:
        assert {row.default_variant, *row.variants, *row.unconfirmed_variants} <= {
            *compatibility.VARIANTS
        }
    series = {compatibility.release(row.version) for row in compatibility.TORCH}
    assert series == {each for row in compatibility.EXECUTORCH for each in row.torches}
    assert {row.version[0] for row in compatibility.CUDA} == compatibility.DRIVER_FLOOR.keys()
