"""Whether a program can run on a machine. None of the program's code is run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from buildkit.base.invocation import INSTALL
from buildkit.binaries import libraries
from buildkit.binaries.binary import Version
from buildkit.binaries.fatbin import DeviceCode
from buildkit.binaries.wording import printable, some
from buildkit.data.compatibility import release
from buildkit.data.contract import BACKENDS
from buildkit.data.facts import Driver
from buildkit.data.gpu_code import model_runs
from buildkit.deploying.delegate import Installation
from buildkit.deploying.needs import Needs
from buildkit.programs.export import Export, Partition
from buildkit.programs.payload import Weight


@dataclass(frozen=True)
class Finding:
    topic: str
    message: str
    fix: str | None = None  # None: nothing is wrong


def check_files(export: Export) -> Iterator[Finding]:
    """What holds or fails on any machine."""
    formats = sorted({partition.payload.format for partition in export.partitions})
    methods = some(export.program.methods)
    yield Finding("format", f"methods: {methods}; payload: {some(formats) or 'none of ours'}")
    yield from (Finding("signature", printable(text)) for text in export.signatures)
    yield _weights(export)


def _weights(export: Export) -> Finding:
    wanted = {
        each.key: each for partition in export.partitions for each in partition.payload.weights
    }
    wanted |= {key: Weight(key, key, None) for key in sorted(export.program.external_tensors)}
    stored = {**export.program.named_data, **(export.data or {})}
    file, fix = export.data_path, "Use the .ptd that was exported with this .pte, or pass --data."
    if cache := [
        each.name for each in wanted.values() if each.name.startswith("__et_offgraph_kv_")
    ]:
        message = f"its KV cache is kept off the graph ({some(cache)}), which is not supported"
        return Finding("weights", message, "Export it with the cache as a buffer.")
    if missing := [weight.name for key, weight in wanted.items() if key not in stored]:
        if export.data is None:
            return Finding("weights", f"{file} is missing", fix)
        return Finding("weights", f"{file} is from another export: it lacks {some(missing)}", fix)
    if other := [
        each.name for key, each in wanted.items() if each.size not in (None, len(stored[key]))
    ]:
        message = f"{file} is from another export: the size differs for {some(other)}"
        return Finding("weights", message, fix)
    size = sum(len(stored[key]) for key in wanted)
    return Finding("weights", f"{len(wanted)} in {file}, {size:,} bytes" if wanted else "none")


def check_installation(
    export: Export, installation: Installation, needs: Needs
) -> Iterator[Finding]:
    """What the installed backend must have."""
    devices = {partition.device for partition in export.partitions}
    if foreign := [backend for backend in export.backends if backend not in BACKENDS]:
        fix = "Run it where that is installed, or export it with executorch_aoti.export."
        yield Finding("backend", f"it was exported for {some(foreign)}", fix)
        return
    if "cuda" in devices and installation.info.cuda is None:
        yield Finding("backend", "it needs CUDA, and only the host backend is installed", INSTALL)
        return
    yield Finding("backend", some(export.backends) or "none: ExecuTorch's own kernels run it")

    called = [(part.device, model.shims) for part in export.partitions for model in part.models]
    lacking = {name for device, shims in called for name in shims - installation.info.shims[device]}
    if lacking:
        fix = "Export it with executorch_aoti.export, which decomposes what has no shim."
        yield Finding("shims", f"the backend lacks {some(sorted(lacking))}", fix)
    else:
        yield Finding(
            "shims", f"all {len({name for _, shims in called for name in shims})} are there"
        )

    platforms = {binary.platform for binary in needs.binaries}
    here = needs.binaries[0].platform
    if others := sorted(platforms - {here}):
        yield Finding("libraries", f"it was compiled for {some(others)}", f"Export it for {here}.")
    elif needs.missing:
        fix = f"Install them, or put their folder on the library path. {INSTALL} brings NVIDIA's."
        yield Finding("libraries", f"not found: {some(sorted(needs.missing))}", fix)
    else:
        yield Finding("libraries", f"all {len(needs.files)} are there")


def check_runtimes(export: Export, provided: Mapping[str, Version]) -> Finding:
    floors = libraries.floors(model.binary for model in export.models)
    if shortfalls := libraries.shortfalls(floors, provided):
        fix = "Export it on a Linux that is no newer than this one."
        return Finding("runtime", f"it {'; it '.join(shortfalls)}", fix)
    return Finding("runtime", libraries.spelled(floors) or "no version is asked for")


def _code(partition: Partition) -> DeviceCode:
    """What the payload says or, since executorch 1.5 does not, what the models hold."""
    pairs = zip(partition.payload.variants, partition.models, strict=True)
    codes = [variant.code or model.code for variant, model in pairs]
    return DeviceCode(
        frozenset(sm for code in codes for sm in code.native),
        frozenset(sm for code in codes for sm in code.ptx),
    )


def check_gpu(export: Export, driver: Driver) -> Finding:
    codes = [_code(partition) for partition in export.partitions if partition.device == "cuda"]
    if driver.state != "working" or not driver.visible_gpus:
        fix = "Run it on a machine with an NVIDIA GPU; `buildkit doctor` checks this one's driver."
        return Finding("architecture", f"it has code for {codes[0]}, and no GPU works here", fix)
    cuda = release(driver.cuda or "")
    for gpu in driver.visible_gpus:
        sm = gpu.architecture
        if sm and all(model_runs(sm, cuda, code.native, code.ptx) for code in codes if code):
            return Finding("architecture", f"{codes[0]} runs on {gpu.name} (sm_{sm})")
    first = driver.visible_gpus[0]
    message = f"it has code for {codes[0]}, and {first.name} is sm_{first.architecture or '?'}"
    fix = f"Export it on this kind of GPU, or with architectures=[{first.architecture}]."
    return Finding("architecture", message, fix)
