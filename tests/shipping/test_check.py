"""`buildkit check` on real programs, whole and with one thing changed."""

import dataclasses
import hashlib
import json
import os
import random
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from buildkit.base.errors import Refusal
from buildkit.binaries.binary import read_binary
from buildkit.binaries.cursor import Malformed
from buildkit.binaries.fatbin import DeviceCode, device_code
from buildkit.data.facts import Driver, Gpu, Machine, Python, System
from buildkit.data.facts_file import to_document
from buildkit.data.wheel_record import Record
from buildkit.deploying import check
from buildkit.deploying.delegate import find_installation
from buildkit.deploying.needs import find_needs
from buildkit.probing.python import probe_python
from buildkit.programs.export import Model, Partition, read_export
from buildkit.programs.payload import read_payload
from buildkit.programs.program import read_program

ROOT = Path(__file__).parents[2]


def replace(file, old, new):
    assert old in file.read_bytes()
    assert len(old) == len(new)
    file.write_bytes(file.read_bytes().replace(old, new))


def compiled_model(program):
    stored = read_program(program).named_data
    (image,) = (bytes(data) for key, data in stored.items() if key.endswith("_so_blob"))
    return image


def replace_model(program, new):
    old = compiled_model(program)
    new = new.ljust(len(old), b"\0")
    replace(program, old, new)
    replace(program, *(hashlib.sha256(image).hexdigest().encode() for image in (old, new)))


@pytest.fixture
def faults(buildkit):
    def run(*arguments):
        status, document = buildkit("check", *arguments)
        assert status == (3 if "error" in document else 0)
        if "findings" not in document:
            return document["error"]["message"]
        return {each["topic"]: each["message"] for each in document["findings"] if each["fix"]}

    return run


def test_a_good_program_passes_without_torch_being_imported(program):
    command = [sys.executable, "-X", "importtime", "-m", "buildkit", "check", program]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    *findings, verdict = result.stdout.splitlines()
    topics = ["format", "signature", "weights", "backend", "shims", "libraries", "runtime"]
    assert [line.split()[:2] for line in findings] == [["ok", topic] for topic in topics]
    assert verdict == f"{program} can run here."
    imported = {line.split()[-1].split(".")[0] for line in result.stderr.splitlines()}
    assert not imported & {"torch", "executorch", "executorch_aoti"}


def test_the_program_is_never_loaded(faults, program, tmp_path):
    code = f'#include <cstdio>\nauto file = std::fopen("{tmp_path}/ran", "w");'
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "trap.so"]
    subprocess.run(command, input=code, text=True, check=True)
    replace_model(program, (tmp_path / "trap.so").read_bytes())
    assert faults(program) == {}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".pte", ".ptd"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-1], "is cut short"),
        (lambda data: data[:100], "is cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\r\n", "is a Git LFS pointer"),
        (lambda data: b"<!DOCTYPE html>", "is not a .pt"),
        (lambda data: data[:6] + b"99" + data[8:], "has format"),
    ],
)
def test_a_damaged_file_is_named(faults, program, suffix, damage, message):
    file = program.with_suffix(suffix)
    file.write_bytes(damage(file.read_bytes()))
    assert faults(program).startswith(f"{file} {message}")


def test_what_is_no_file_is_wrong_usage(buildkit, program, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in ("absent", ".", "pipe"):
        assert buildkit("check", tmp_path / path)[0] == 2
        assert buildkit("check", program, "--data", tmp_path / path)[0] == 2


def test_a_missing_ptd_is_named_and_can_be_given(faults, program, tmp_path):
    moved = program.with_suffix(".ptd").rename(tmp_path / "weights.ptd")
    assert faults(program) == {"weights": f"{program.with_suffix('.ptd')} is missing"}
    assert faults(program, "--data", moved) == {}


def test_a_ptd_of_another_export(faults, program):
    weight = read_export(program).partitions[0].payload.weights[0]
    replace(program.with_suffix(".ptd"), weight.key.encode(), weight.key.encode()[:-1] + b"?")
    assert faults(program)["weights"].endswith(f"from another export: it lacks {weight.name}")


def test_a_weight_of_another_size(faults, program):
    weight = read_export(program).partitions[0].payload.weights[0]
    entries = (weight.key.encode() + struct.pack("<Q", size) for size in (weight.size, 1))
    replace(program, *entries)
    assert faults(program)["weights"].endswith(f"the size differs for {weight.name}")


def test_another_backend_with_its_name_made_harmless(faults, program):
    replace(program, b"AotiHostBackend", b"Qnn\x1b[2J_Backend")
    assert faults(program) == {"backend": r"it was exported for 'Qnn\x1b[2J_Backend'"}


def test_a_newer_payload(faults, program):
    replace(program, b"BKAOTI0004", b"BKAOTI9999")
    assert "'BKAOTI9999', which is newer" in faults(program)


def test_a_compiled_model_with_a_changed_byte(faults, program):
    replace(program, b"aoti_torch_get_sizes", b"aoti_torch_get_sizeZ")
    assert "does not match its hash" in faults(program)


@pytest.mark.parametrize(
    ("old", "new", "topic", "message"),
    [
        (b"aoti_torch_get_sizes", b"aoti_torch_no_such__", "shims", "lacks aoti_torch_no_such__"),
        (b"libgcc_s.so.1", b"libnone_.so.1", "libraries", "not found: libnone_.so.1"),
        (b"libgcc_s.so.1", b"///etc/passwd", "libraries", "not found: ///etc/passwd"),
        (b"GLIBC_2.14\0", b"GLIBC_2.99\0", "runtime", "needs GLIBC 2.99"),
        (b"GLIBCXX_3.4.21", b"GLIBCXX_3.4.99", "runtime", "needs GLIBCXX 3.4.99"),
        (b"\3\0\x3e\0\1\0\0\0", b"\3\0\xb7\0\1\0\0\0", "libraries", "compiled for linux-aarch64"),
    ],
)
def test_a_compiled_model_that_needs_more(faults, program, old, new, topic, message):
    if old not in (image := compiled_model(program)):
        pytest.skip(f"this machine's compiler did not write {old}")
    replace_model(program, image.replace(old, new))
    found = faults(program)
    assert list(found) == [topic]
    assert message in found[topic]


def test_a_program_for_executorchs_own_kernels(buildkit, faults, tmp_path):
    import torch
    from executorch import exir

    exported = torch.export.export(torch.nn.Linear(2, 2), (torch.ones(1, 2),))
    config = exir.ExecutorchBackendConfig(external_constants=lambda _: "plain")
    lowered = exir.to_edge(exported).to_executorch(config)
    lowered.save(str(tmp_path / "plain.pte"))
    assert faults(tmp_path / "plain.pte") == {"weights": f"{tmp_path}/plain.ptd is missing"}
    lowered.write_tensor_data_to_file(str(tmp_path))
    assert faults(tmp_path / "plain.pte") == {}

    assert buildkit("bundle", tmp_path / "plain.pte", tmp_path / "bundle")[0] == 0
    assert "float32[1, 2]" in subprocess.check_output([tmp_path / "bundle/run"], text=True)


@pytest.fixture
def cuda_export(program, tmp_path):
    """The host program, relabelled, with a model that imports the given shims."""

    def make(*shims):
        code = "".join(f'extern "C" void {name}(); auto to_{name} = {name};' for name in shims)
        command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "model.so"]
        subprocess.run(command, input=code, text=True, check=True)
        replace_model(program, (tmp_path / "model.so").read_bytes())
        replace(program, b"AotiHostBackend", b"AotiCudaBackend")
        return read_export(program)

    return make


@pytest.mark.parametrize(
    ("shim", "vendors"),
    [
        ("aoti_torch_cuda_sort_stable", set()),
        ("aoti_torch_cuda_addmm_out", {"libcublasLt"}),
        ("aoti_torch_cuda_quantized_linear", {"libcublasLt"}),
        ("aoti_torch_cuda_depthwise_convolution", set()),
        ("aoti_torch_cuda_fused_convolution", {"libcudnn_graph", "libcublasLt"}),
        ("aoti_torch_cuda_convolution_nhwc", {"libcudnn_graph", "libcublasLt"}),
    ],
)
def test_vendor_libraries_are_needed_only_when_called(cuda_export, shim, vendors):
    installation = find_installation(probe_python(Path(sys.prefix)))
    if shim not in installation.info.shims["cuda"]:
        pytest.skip(f"this build has no {shim}")
    needs = find_needs(cuda_export(shim), installation)
    names = {name.partition(".")[0] for name in needs.files}
    assert needs.missing == set()
    assert names & {"libcudnn_graph", "libcublasLt"} == vendors
    assert {"libaoti_cuda_backend", "libcudart"} <= names
    assert "libscipy_openblas" not in names


@pytest.mark.parametrize(
    ("native", "ptx", "gpus", "runs"),
    [
        ({90}, set(), [90], True),
        ({90}, set(), [80], False),
        ({90}, set(), [100], False),
        ({90}, set(), [80, 90], True),
        ({80}, set(), [89], True),
        ({86}, set(), [80], False),
        ({100}, set(), [103], False),
        ({80}, {80}, [120], True),
        ({90}, {90}, [86], False),
        ({90}, set(), [], False),
    ],
)
def test_architectures(verified_program, native, ptx, gpus, runs):
    export = read_export(verified_program / "model.pte")
    (partition,) = export.partitions
    model = Model(partition.models[0].binary, DeviceCode(frozenset(native), frozenset(ptx)))
    export = dataclasses.replace(
        export, partitions=(Partition("cuda", partition.payload, (model,)),)
    )
    finding = check.check_gpu(export, Driver("working", gpus=tuple(Gpu("GPU", sm) for sm in gpus)))
    assert (finding.fix is None) == runs
    assert f"sm_{min(native)}" in finding.message


@pytest.fixture
def facts(tmp_path):
    def write(driver=None, delegate=None, **system):
        python = Python("python", "3.12.1", "/env", delegate=delegate)
        system = System(**{"arch": os.uname().machine, "glibc": "2.99"} | system)
        document = to_document(Machine(system, python, driver or Driver()))
        (tmp_path / "machine.json").write_text(json.dumps(document), "utf-8-sig")
        return f"--machine={tmp_path}/machine.json"

    return write


def test_another_machine_is_judged_by_its_facts_alone(faults, facts, program, tmp_path):
    assert faults(program, facts(), "--env", tmp_path / "new") == {}
    assert "only 2.3 is there" in faults(program, facts(glibc="2.3"))["runtime"]
    assert "that machine is windows" in faults(program, facts(os="windows"))["platform"]
    assert (
        "is not JSON"
        in subprocess.run(
            [sys.executable, "-m", "buildkit", "check", program, "--machine", __file__],
            capture_output=True,
            text=True,
        ).stderr
    )


def test_another_machines_gpu_driver_and_delegate(faults, facts, stock_programs):
    program = next(stock_programs.glob("1.6.0/*/model.pte"))

    def driver(sm=90, version="580.1"):
        return Driver("working", version, gpus=(Gpu("GPU", sm),))

    def delegate(cuda, *architectures):
        return Record("0.1", "", "1.6.0", "2.15.0", "gcc", cuda, architectures)

    assert faults(program, facts(driver(), delegate("13.0", "80-real", "90"))) == {}
    assert "GPU is sm_80" in faults(program, facts(driver(80)))["architecture"]
    assert "no GPU works" in faults(program, facts())["architecture"]
    assert "only the host" in faults(program, facts(driver(), delegate(None)))["backend"]
    assert faults(program, facts(driver(version="550.1"), delegate("13.0", "80-real"))) == {
        "driver": "its kernels for sm_90 need a driver for CUDA 13.0 or later",
        "architecture": "the delegate has no code for GPU (sm_90)",
    }


def test_a_bundle_is_refused_for_a_machine_that_cannot_run_it(buildkit, facts, program, tmp_path):
    for machine in ({"glibc": "2.17"}, {"arch": "riscv64"}):
        assert buildkit("bundle", program, tmp_path / "bundle", facts(**machine))[0] == 3
    assert buildkit("bundle", program, tmp_path / "bundle", facts())[0] == 0


def test_an_environment_without_the_backend(faults, program, tmp_path):
    assert "is not installed" in faults(program, "--env", tmp_path / "new")["backend"]


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b"", "before ExecuTorch 1.5"),
        (b"a_so\nb_weights", "before ExecuTorch 1.5"),
        (b"BKAOTI0001", "no longer read"),
    ],
)
def test_a_format_that_is_too_old(payload, message):
    with pytest.raises(Malformed, match=message):
        read_payload(memoryview(payload))


@pytest.mark.parametrize(
    "payload",
    [
        b"ETCUDAFQN0" + struct.pack("<I", 257),
        b"ETCUDAFQN3" + struct.pack("<I", 2**32 - 1),
        b"ETCUDAFQN3" + struct.pack("<II", 0, 2**20 + 1),
        b"ETCUDAFQN3" + struct.pack("<IIII24xI", 0, 1, 0, 0, 65),
    ],
)
def test_a_count_past_its_limit(payload):
    with pytest.raises(Malformed, match="the limit is"):
        read_payload(memoryview(payload))


@pytest.mark.parametrize("limit", ["MAX_PAYLOAD_BYTES", "MAX_MODEL_BYTES"])
def test_a_program_past_a_limit(faults, program, monkeypatch, limit):
    monkeypatch.setattr(f"buildkit.programs.export.{limit}", 100)
    assert "past the limit" in faults(program)


def mutations(data, regions, count):
    """Seeded changes of a few bytes each, inside the regions where the structure lies."""
    chance = random.Random(0)
    words = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\0\0\x10\0"]
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(chance.randint(1, 4)):
            at = chance.choice(chance.choice(regions))
            new = chance.choice([chance.randbytes(1), chance.choice(words)])
            changed[at : at + len(new)] = new
        yield changed


fuzzed = pytest.mark.parametrize("scale", [1, pytest.param(30, marks=pytest.mark.slow)])


@fuzzed
@pytest.mark.parametrize("suffix", [".pte", ".ptd"])
def test_fuzzed_files_are_read_or_refused(program, suffix, scale):
    replace_model(program, Path("/bin/true").read_bytes())  # quick to parse
    file = program.with_suffix(suffix)
    data = file.read_bytes()
    payload = data.find(b"BKAOTI")
    regions = [range(min(len(data), 2500))] + [range(payload, payload + 600)] * (payload > 0)
    read = 0
    for changed in mutations(data, regions, 300 * scale):
        file.write_bytes(changed)
        with suppress(Refusal):
            read += bool(list(check.check_files(read_export(program))))
    assert 0 < read < 300 * scale


@fuzzed
def test_fuzzed_binaries_are_read_or_refused(program, scale):
    image = compiled_model(program)
    regions = [range(64), range(2000), range(len(image) - 2000, len(image))]
    read = 0
    for changed in mutations(image, regions, 30 * scale):
        device_code(memoryview(changed))
        with suppress(Malformed):
            read += bool(read_binary(memoryview(changed)))
    assert 0 < read < 30 * scale
