"""A compiled model as ExecuTorch stores it. docs/formats.md describes the format."""

import functools
import hashlib
import struct
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from executorch.exir.backend.backend_details import PreprocessResult
from executorch.exir.tensor import scalar_type_enum

from executorch_aoti._compat.executorch_files import ConsumedFile, NamedDataStore
from executorch_aoti._contract import PAYLOAD_TAG
from executorch_aoti._export import weight_files
from executorch_aoti._export.graphs import sizes
from executorch_aoti._export.serialize import checksums
from executorch_aoti._export.targets.settings import Settings
from executorch_aoti._export.values import (
    AtenModel,
    Compiled,
    Condition,
    InputRules,
)

_ALIGNMENT = 64  # So that the host flavour can use weights where they are mapped.

_Item = TypeVar("_Item")


def package(
    compiled: Compiled,
    model: AtenModel,
    inputs: InputRules,
    settings: Settings,
) -> PreprocessResult:
    store = NamedDataStore()
    library_key = f"{hashlib.sha256(compiled.library).hexdigest()}_so_blob"
    store.add_named_data(library_key, compiled.library)
    # Even a model without weights gets a .ptd, so that there is always the same pair to ship.
    store.add_named_data("aoti_format", PAYLOAD_TAG, external_tag=settings.data_name)

    tensors = compiled.weights | model.state
    stored = functools.cache(_stored)  # Many weights may be views of one storage.

    def weight(name: str) -> bytes:
        tensor = tensors[name]
        digest, checksum, data = stored(tensor.untyped_storage())
        # Equal constants are stored once. Equal caches are not the same cache.
        device = "cpu" if name in compiled.for_the_host else settings.device
        key = f"{device}:{digest}"
        key += f":{name}" if name in model.state else ""
        store.add_named_data(key, data, _ALIGNMENT, external_tag=settings.data_name)
        view = _view(tensor, device)
        return (
            _string(name) + _string(key) + view + struct.pack("<?Q", name in model.state, checksum)
        )

    symbols: dict[str, int] = {}
    rules = [
        _shape_rule(example, model.size_ranges, symbols) + struct.pack("<qq", *values)
        for example, values in zip(model.inputs, inputs.value_ranges, strict=True)
    ]
    parts = (
        PAYLOAD_TAG,
        _string(library_key),
        _list(compiled.architectures, lambda each: struct.pack("<I", each)),
        struct.pack("<IQ", compiled.ptx, checksums.of(compiled.library)),
        _list(tensors, weight),
        _list(rules, bytes),
        _list(inputs.conditions, _condition),
    )
    return PreprocessResult(
        processed_bytes=b"".join(parts),
        debug_handle_map={},
        data_store_output=store.get_named_data_store_output(),
    )


def _stored(storage: torch.UntypedStorage) -> tuple[str, int, Any]:
    """Its hash, its checksum, and its bytes as ExecuTorch's writer takes them."""
    digest, data = weight_files.stored(storage)
    is_file = isinstance(data, Path)
    taken = ConsumedFile(str(data), sha256=bytes.fromhex(digest)) if is_file else data
    return digest, checksums.of(data), taken


def _list(items: Collection[_Item], encode: Callable[[_Item], bytes]) -> bytes:
    return struct.pack("<I", len(items)) + b"".join(map(encode, items))


def _string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<I", len(encoded)) + encoded


def _view(tensor: torch.Tensor, device: str) -> bytes:
    return struct.pack(
        f"<QiiqI{2 * tensor.dim()}q",
        tensor.untyped_storage().nbytes(),
        scalar_type_enum(tensor.dtype),
        device == "cuda",
        tensor.storage_offset(),
        tensor.dim(),
        *tensor.shape,
        *tensor.stride(),
    )


def _condition(condition: Condition) -> bytes:
    steps = _list(condition.steps, lambda step: struct.pack("<cd", step[0].encode(), step[1]))
    return _string(condition.text) + steps


def _shape_rule(example: torch.Tensor, ranges: Mapping[Any, Any], symbols: dict[str, int]) -> bytes:
    def dimension(size: int | torch.SymInt) -> bytes:
        if isinstance(size, int):
            return struct.pack("<qqi", size, size, -1)
        expression = size.node.expr
        lowest, highest = sizes.declared_range(expression, [example], ranges)
        symbol = symbols.setdefault(str(expression), len(symbols))
        return struct.pack("<qqi", lowest, highest, symbol)

    return struct.pack("<i", scalar_type_enum(example.dtype)) + _list(example.shape, dimension)
