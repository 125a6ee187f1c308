"""`buildkit check` on programs that ExecuTorch's own CUDA partitioner exported for sm_90."""

import shutil

import pytest

from buildkit.data.facts import Driver, Gpu
from buildkit.deploying import check
from buildkit.programs.export import read_export

FORMATS = {"1.5.1": "ETCUDAFQN3", "1.6.0": "ETCUDAFQN0"}


@pytest.fixture(
    params=[(r, name) for r in FORMATS for name in ("dynamic", "bfloat16", "fallbacks")],
    ids="-".join,
)
def stock(request, stock_programs):
    release, name = request.param
    return release, stock_programs / release / name / "model.pte"


def test_the_files_are_understood(buildkit, stock, package):
    release, program = stock
    findings = {each["topic"]: each for each in buildkit("check", program)[1]["findings"]}
    assert findings["format"]["message"].endswith(FORMATS[release])
    assert findings["weights"]["fix"] is None
    assert "aoti_cuda_blob.ptd" in findings["weights"]["message"]
    if not (package / "lib/libaoti_cuda_backend.so").exists():
        assert "only the host backend is installed" in findings["backend"]["message"]
        return
    assert [findings[topic]["fix"] for topic in ("backend", "shims", "libraries")] == [None] * 3


def test_where_they_can_run(stock):
    export = read_export(stock[1])
    for architecture, runs in ((90, True), (80, False)):
        driver = Driver("working", gpus=(Gpu("GPU", architecture),))
        assert (check.check_gpu(export, driver).fix is None) == runs
    for version, cuda in (("570.1", "12.8"), ("570.1", None)):
        driver = Driver("working", version, cuda, (Gpu("GPU", 90),))
        assert "need a driver for CUDA 13.0" in check.check_gpu(export, driver).message
    assert check.check_runtimes(export, {"GLIBC": (2, 39)}).fix is None
    assert "needs GLIBC 2.38" in check.check_runtimes(export, {"GLIBC": (2, 36)}).message


@pytest.mark.parametrize("release", FORMATS)
def test_the_ptd_of_another_program(buildkit, stock_programs, tmp_path, release):
    shutil.copy(stock_programs / release / "dynamic/model.pte", tmp_path)
    shutil.copy(stock_programs / release / "bfloat16/aoti_cuda_blob.ptd", tmp_path)
    status, document = buildkit("check", tmp_path / "model.pte")
    assert status == 3
    assert "is from another export" in document["error"]["message"]
