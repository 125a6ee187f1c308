"""buildkit and the delegate each read payloads and choose GPU code. They must agree."""

import itertools
import os
import runpy
import struct
import subprocess
import tarfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from buildkit.binaries.cursor import Malformed
from buildkit.binaries.fatbin import device_code, images
from buildkit.data import compatibility, contract
from buildkit.data.facts import Driver, Gpu
from buildkit.data.gpu_code import model_runs
from buildkit.deploying.check import check_gpu
from buildkit.programs.export import Export, Model, Partition
from buildkit.programs.payload import Payload, Variant, read_payload
from buildkit.programs.program import read_program

ROOT = Path(__file__).parents[2]


def test_the_generated_files_are_not_stale():
    for path, text in runpy.run_path(str(ROOT / "backends/generate.py"))["files"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `python backends/generate.py`"


@pytest.fixture(scope="module")
def delegate(tmp_path_factory):
    """Gives the C++ reader's answer for each (payload, GPU, CUDA release)."""
    program = tmp_path_factory.mktemp("reader") / "read_payloads"
    folders = (find_spec(name).submodule_search_locations for name in ("torch", "executorch"))
    command = [os.environ.get("CXX", "g++"), "-std=c++17", f"-I{ROOT}/backends", "-o", program]
    command += [f"-I{next(iter(each))}/include" for each in folders]
    command += [
        "-DC10_USING_CUSTOM_GENERATED_MACROS",
        Path(__file__).with_name("read_payloads.cpp"),
    ]
    command += [
        ROOT / "backends/common" / name for name in ("gpu_code.cpp", "payload.cpp", "tensor.cpp")
    ]
    subprocess.run(command, check=True)

    def read(cases, *arguments):
        lines = (
            f"{gpu} {1000 * cuda[0] + 10 * cuda[1]} {data.hex()}\n" for data, gpu, cuda in cases
        )
        command = [program, *arguments]
        return subprocess.check_output(command, input="".join(lines), text=True).splitlines()

    return read


def buildkit(data, gpu, cuda):
    """The Python reader's answer, in the words of read_payloads.cpp."""
    try:
        payload = read_payload(memoryview(data))
    except Malformed:
        return "refused"
    codes = [variant.code for variant in payload.variants]
    runs = any(not code or model_runs(gpu, cuda, code.native, code.ptx) for code in codes)
    words = ["runs" if runs else "unfit"]
    for variant in payload.variants:
        words += [variant.library_key, *(f"sm_{each}" for each in sorted(variant.code.native))]
        words += [f"ptx_{each}" for each in variant.code.ptx]
    for weight in payload.weights:
        words += [weight.name, weight.key, weight.size]
    return " ".join(map(str, words))


@pytest.fixture
def verdicts(delegate):
    """The first word of each answer, once both readers have given the same."""

    def judge(cases):
        answers = delegate(cases)
        assert answers == [buildkit(*case) for case in cases]
        return [answer.partition(" ")[0] for answer in answers]

    return judge


def on_sm_90(payloads):
    return [(data, 90, (13, 0)) for data in payloads]


def payloads_of(programs):
    return [bytes(each.payload) for path in programs for each in read_program(path).delegates]


def listed(items):
    return struct.pack("<I", len(items)) + b"".join(items)


def ours(native=(), ptx=0, name=b"w", dimensions=1):
    """The newest format, with one weight of one float, no input and no condition."""

    def text(data):
        return struct.pack("<I", len(data)) + data

    ones = [struct.pack("<q", 1)] * dimensions
    view = struct.pack("<Qiiq", 4, 6, 0, 0) + listed(ones) + b"".join(ones)
    code = listed([struct.pack("<I", each) for each in native]) + struct.pack("<IQ", ptx, 0)
    weights = listed([text(name) + text(b"key") + view + struct.pack("<BQ", 0, 0)])
    return contract.OUR_TAGS[-1].encode() + text(b"so") + code + weights + listed([]) * 2


@pytest.fixture(scope="module")
def recorded(stock_programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for archive in ROOT.glob("tests/data/released/*.tar.xz"):
        with tarfile.open(archive) as opened:
            opened.extractall(folder / archive.name, filter="data")
    return payloads_of([*folder.rglob("*.pte"), *stock_programs.rglob("*.pte")])


def test_a_payload_of_every_format_is_read_alike(verdicts, recorded):
    tags = {data[: contract.TAG_BYTES].decode() for data in recorded}
    every = {*contract.OUR_TAGS, contract.STOCK_1_5, contract.STOCK_1_6}
    assert tags | {contract.OUR_TAGS[-1]} == every  # The next test has the newest.
    assert set(verdicts(on_sm_90(recorded))) == {"runs"}


def test_what_the_exporter_writes_today_is_read_alike(verdicts, verified_program):
    (data,) = payloads_of([verified_program / "model.pte"])
    assert data.startswith(contract.OUR_TAGS[-1].encode())
    assert verdicts(on_sm_90([data])) == ["runs"]


def test_both_refuse_a_payload_that_is_short_long_or_unknown(verdicts, recorded):
    damaged = [tag + ours()[contract.TAG_BYTES :] for tag in (b"BKAOTI0002", b"BKAOTI9999")]
    damaged += [b"", b"library\nweights"]
    for data in {each[: contract.TAG_BYTES]: each for each in recorded}.values():
        damaged += [data + b"\0", *(data[:size] for size in range(1, len(data)))]
    assert set(verdicts(on_sm_90(damaged))) == {"refused"}


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        (contract.MAX_VARIANTS, lambda count: ours(native=range(1, count + 1))),
        (contract.MAX_DIMENSIONS, lambda count: ours(dimensions=count)),
        (contract.MAX_TEXT_BYTES, lambda count: ours(name=b"w" * count)),
    ],
)
def test_both_have_the_same_limits(verdicts, limit, make):
    assert verdicts(on_sm_90([make(limit), make(limit + 1)])) == ["runs", "refused"]


@pytest.mark.parametrize(
    ("native", "ptx", "gpu", "cuda", "verdict"),
    [
        (80, 0, 89, (12, 6), "runs"),
        (86, 0, 80, (12, 6), "unfit"),
        (80, 0, 90, (13, 0), "unfit"),
        (100, 0, 103, (13, 0), "unfit"),
        (90, 90, 120, (13, 0), "runs"),
        (87, 0, 87, (12, 6), "runs"),
        (80, 0, 87, (12, 6), "unfit"),
        (80, 0, 87, (13, 1), "unfit"),
        (80, 0, 87, (13, 2), "runs"),
        (80, 80, 87, (12, 6), "runs"),
        (87, 0, 89, (13, 2), "unfit"),
        (70, 0, 72, (13, 2), "unfit"),
    ],
)
def test_which_code_runs_where(verdicts, native, ptx, gpu, cuda, verdict):
    assert verdicts([(ours([native], ptx), gpu, cuda)]) == [verdict]


def test_both_choose_alike_for_every_pair_of_architectures(verdicts):
    known = sorted({each for row in compatibility.CUDA for each in row.architectures})
    grid = itertools.product(known, (False, True), known, [(12, 6), (13, 2)])
    cases = [(ours([sm], sm * with_ptx), gpu, cuda) for sm, with_ptx, gpu, cuda in grid]
    assert set(verdicts(cases)) == {"runs", "unfit"}


def cubin(architecture, cuda):
    """The header and the note that ptxas 12.9 and 13.4 write."""
    abi, version, flags = (7, 129, architecture) if cuda == 12 else (8, 1, architecture << 8)
    header = struct.pack("<8sB7xHHI24xI12x", b"\x7fELF\2\1\1", abi, 2, 190, version, flags)
    return header + b"Cuda compilation tools, release 13.4, V13.4.59" * (cuda == 13)


@pytest.mark.parametrize(
    ("gpu", "cuda", "loads"),
    [(86, (12, 2), True), (90, (12, 9), False), (90, (13, 0), True), (89, (12, 9), False)],
)
def test_both_know_the_driver_that_the_kernels_need(delegate, gpu, cuda, loads):
    library = memoryview(cubin(80, 12) + cubin(89, 13) + cubin(90, 13))
    assert delegate([(library, gpu, cuda)], "models") == ["loads" if loads else "refused"]
    model = Model(None, device_code(library), images(library))
    partition = Partition("cuda", Payload("", (Variant("so"),), ()), (model,))
    driver = Driver("working", cuda="{}.{}".format(*cuda), gpus=(Gpu("GPU", gpu),))
    assert (check_gpu(Export(None, None, (partition,), None, None), driver).fix is None) == loads


def test_stock_kernels_of_cuda_13_are_refused_on_an_older_driver(delegate, stock_programs):
    (library,) = read_program(stock_programs / "1.6.0/dynamic/model.pte").named_data.values()
    cases = [(library, 90, cuda) for cuda in ((12, 9), (13, 0))]
    assert delegate(cases, "models") == ["refused", "loads"]
