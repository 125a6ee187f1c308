"""Facts files, lock files and tool output: as people save them, damaged, and too large."""

import copy
import json
import random
from contextlib import suppress

import pytest

from buildkit.base.errors import BuildkitError, Refusal, UsageError
from buildkit.data import facts_file, lock_file
from buildkit.data.facts import Compiler, Disk, Trial
from buildkit.data.options import Options
from buildkit.data.package import Package
from buildkit.jobs.failures import explain
from buildkit.probing import compilers, gpu, toolkits
from buildkit.probing.running import Answer
from buildkit.surveying.doctor import examine
from tests.installer import machines

FACTS = machines.machine(
    machines.driver(580, machines.H100, machines.T4),
    machines.toolkit("13.0", "CUDACXX"),
    "12.6",
    python=machines.python(torch="2.14.1+cu130", cuda="13.0", executorch="1.5.1", prefix="/é"),
    constraints=("torch<=2.14.1",),
    variables={"CMAKE_ARGS": "-DA=1", "TORCH_CUDA_ARCH_LIST": "7.5;9.0", "MAX_JOBS": "2"},
    listings=(
        machines.PYPI,
        machines.listing("cu130", torch="2.14.1+cu130", needs={"1.7.0": "==2"}),
    ),
    disks=(Disk("/", ("environment", "cache"), 99999),),
    trials=(Trial("cuda", True),),
)
PACKAGES = [
    Package("helper", "1.0", "https://files.invalid/helper-1.0.tar.gz", "b" * 64),
    Package(
        "torch", "2.14.1+cpu", "https://files.invalid/torch-2.14.1%2Bcpu-py3-none-any.whl", "a" * 64
    ),
]
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "spacing": lambda text: ("\n\n" + text.replace("\n", " \t\n\t")).encode(),
}
STRINGS = [
    "",
    " ",
    "0",
    "13",
    "13.",
    "99.99",
    "1e9",
    "x" * 300,
    "\0",
    "²",
    "+",
    "'",
    "2.14.1+",
    "-D",
    "all",
]
ODD = [None, True, 0, -1, 7, 1 << 70, 1.5, [], {}, [None], {"": None}, *STRINGS]


@pytest.fixture
def facts_text():
    return json.dumps(facts_file.to_document(FACTS), indent=2, ensure_ascii=False)


@pytest.fixture
def lock_text(tmp_path):
    lock_file.write_lock(tmp_path / "pylock.toml", PACKAGES, FACTS)
    return (tmp_path / "pylock.toml").read_text()


@pytest.mark.parametrize("how", SAVED)
def test_files_read_the_same_however_they_were_saved(tmp_path, facts_text, lock_text, how):
    (file := tmp_path / "saved").write_bytes(SAVED[how](facts_text))
    assert facts_file.read_machine(file) == FACTS
    file.write_bytes(SAVED[how](lock_text))
    assert lock_file.read_lock(file, FACTS) == PACKAGES


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is not JSON"),
        (b"ok  system  linux", "is not JSON: Expecting value: line 1"),
        (b"[" * 100_000, "is not JSON"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[]", 'no "format"'),
        (b'{"format": 2}', "has format 2"),
        (b'{"format": 1}', r"required field missing @ \$.system"),
        (b'{"format": 1, "system": {"cpus": "two"}}', r"\$.system.cpus"),
        (b" " * (facts_file.MAX_BYTES + 1), "limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_facts_file_gets_its_cause(tmp_path, data, cause):
    (file := tmp_path / "facts.json").write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        facts_file.read_machine(file)


def test_too_many_toolkits_are_refused():
    with pytest.raises(UsageError, match="more than 64"):
        facts_file.from_document(
            facts_file.to_document(machines.machine(None, *["13.0"] * 65)), "f"
        )


def test_a_lock_for_another_python_is_refused(tmp_path, lock_text):
    with pytest.raises(Refusal, match="another Python or platform"):
        lock_file.read_lock(
            tmp_path / "pylock.toml", machines.machine(python=machines.python("3.13.1"))
        )


def slots(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from slots(value[key])


def test_fuzzed_facts_give_a_plan_or_a_message(facts_text):
    rng, original, planned = random.Random(1), json.loads(facts_text), 0
    for _ in range(1500):
        document = copy.deepcopy(original)
        for holder, key in rng.sample(list(slots(document)), rng.randint(1, 3)):
            same_kind = isinstance(holder[key], str) and rng.random() < 0.9
            holder[key] = copy.deepcopy(rng.choice(STRINGS if same_kind else ODD))
        options = {"upgrade": rng.random() < 0.5, "channel": rng.choice(["stable", "nightly"])}
        with suppress(BuildkitError):
            facts = facts_file.from_document(document, "facts")
            findings = examine(facts, Options(**options))
            assert not [each for each in findings.values() if "died" in each.message], document
            planned += findings["plan"].verdict != "fail"
    assert planned > 100


def damaged(rng, text):
    data = bytearray(text.encode())
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randint(0, 12)] = rng.choice(
            [b"", rng.randbytes(2), rng.choice(STRINGS).encode(), b'",\r']
        )
    return bytes(data)


def test_fuzzed_lock_files_are_read_or_get_a_message(tmp_path, lock_text):
    rng, read = random.Random(2), 0
    for _ in range(1000):
        (file := tmp_path / "fuzzed.toml").write_bytes(damaged(rng, lock_text))
        with suppress(BuildkitError):
            read += all(each.sha256 for each in lock_file.read_lock(file, FACTS))
    assert read > 20


def test_fuzzed_tool_output_is_read_or_unknown():
    rng = random.Random(3)

    def said(text):
        return damaged(rng, text).decode(errors="replace")

    for _ in range(5000):
        rows = said("NVIDIA H100, 9.0, 580.65.06, GPU-0a1b\nTesla T4, 7.5, 580.65.06, GPU-9f\n")
        found = gpu.read_smi(Answer(0, rows), said("CUDA Version: 13.0"), said("0,GPU-9f"))
        assert found.state == "unknown" or found.gpus, "garbled output must not read as no GPU"
        version = toolkits.read_version(said("Cuda compilation tools, release 13.0, V13.0.88"))
        assert version is None or float(version) >= 0
        macros = said("#define __GNUC__ 13\n#define __GNUC_MINOR__ 2\nMicrosoft 19.44.35207")
        assert compilers.identify(Compiler("c", None), macros).number >= 0
        assert explain("build", 1, said("FAILED: a.o\na.cpp:1: error: no\n")).fix
