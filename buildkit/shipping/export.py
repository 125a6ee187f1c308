"""An exported program as a whole: its .pte, the .ptd beside it, and the models compiled into it."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath

from buildkit.errors import Refusal, UsageError
from buildkit.shipping.binary import Binary, read_binary
from buildkit.shipping.cursor import Malformed
from buildkit.shipping.fatbin import DeviceCode, device_code
from buildkit.shipping.installation import BACKENDS
from buildkit.shipping.payload import Payload, read_payload
from buildkit.shipping.program import Delegate, Program, read_data, read_program

MAX_MODEL_BYTES = 1 << 31
COPY_AGAIN = "Copy or export it again, or update buildkit if it comes from a newer exporter."


@dataclass(frozen=True)
class Model:
    binary: Binary
    code: DeviceCode

    @property
    def shims(self) -> set[str]:
        return {name for name in self.binary.imports if name.startswith("aoti_torch_")}


@dataclass(frozen=True)
class Partition:
    """A delegate that one of our backends serves, with one model for each of its variants."""

    device: str
    payload: Payload
    models: tuple[Model, ...]


@dataclass(frozen=True)
class Export:
    path: Path
    program: Program
    partitions: tuple[Partition, ...]
    data_path: Path
    data: Mapping[str, memoryview] | None  # None: there is no such file

    @property
    def backends(self) -> list[str]:
        return sorted({delegate.backend for delegate in self.program.delegates})

    @property
    def models(self) -> list[Model]:
        return [model for partition in self.partitions for model in partition.models]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise UsageError(f"{path} {problem}.", "Check the path.")
    try:
        yield
    except Malformed as error:
        raise Refusal(f"{path} {error}.", COPY_AGAIN) from error


def _spec(delegate: Delegate, key: str) -> str:
    return str(delegate.specs.get(key, b"")[:256], "utf-8", "replace")


def _data_path(path: Path, program: Program) -> Path:
    """The .ptd that the runtime would take or, if none is there, the one that should be."""
    candidates = [path.with_suffix(".ptd")]
    for delegate in program.delegates:
        stock, name = delegate.backend == "CudaBackend", _spec(delegate, "data_name")
        if stock or name:
            beside = path.parent / PurePath(f"{name or 'aoti_cuda_blob'}.ptd").name
            candidates.insert(0 if stock else len(candidates), beside)
    return next(filter(os.path.exists, candidates), candidates[0])


def _read_model(key: str, image: memoryview | None) -> Model:
    if image is None:
        raise Malformed(f"lacks its compiled model {key!r}")
    if len(image) > MAX_MODEL_BYTES:
        raise Malformed("holds a compiled model past the limit of 2 GiB")
    digest = re.fullmatch(r"([0-9a-f]{64})_so_blob", key)
    if digest and digest[1] != hashlib.sha256(image).hexdigest():
        raise Malformed("is damaged: its compiled model does not match its hash")
    try:
        return Model(read_binary(image), device_code(image))
    except Malformed as error:
        raise Malformed(f"holds a compiled model that {error}") from error


def _partitions(program: Program, data: Mapping[str, memoryview]) -> Iterator[Partition]:
    models: dict[str, Model] = {}
    for delegate in program.delegates:
        if device := BACKENDS.get(delegate.backend, ("", None))[1]:
            payload = read_payload(
                delegate.payload, _spec(delegate, "method_name") or delegate.method
            )
            keys = [variant.library_key for variant in payload.variants]
            for key in set(keys) - set(models):
                models[key] = _read_model(key, program.named_data.get(key, data.get(key)))
            yield Partition(device, payload, tuple(models[key] for key in keys))


def read_export(path: Path, data_path: Path | None = None) -> Export:
    with _reading(path):
        program = read_program(path)
    data = None
    chosen = data_path or _data_path(path, program)
    if data_path or os.path.exists(chosen):  # noqa: PTH110 (false, not an error, for a bad name)
        with _reading(chosen):
            data = read_data(chosen)
    with _reading(path):
        return Export(path, program, tuple(_partitions(program, data or {})), chosen, data)
