"""Weights wait on disk until the .ptd is written, and not as a second copy in memory."""

import contextlib
import contextvars
import hashlib
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, UntypedStorage

_SMALLEST_ON_DISK = 1 << 16

_folder: contextvars.ContextVar[Path | None] = contextvars.ContextVar("weights", default=None)
# Of storages that `moved` has seen or made, so that none is read again.
_files: weakref.WeakKeyDictionary[UntypedStorage, Path] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def kept_in(folder: Path) -> Iterator[None]:
    """Outside this, as for a partitioner, all stays in memory."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)
        _files.clear()


def stored(storage: UntypedStorage) -> tuple[str, bytes | Path]:
    """Its hash, and its bytes or the file that has them."""
    if (path := _files.get(storage)) is None:
        data = torch.empty(0, dtype=torch.uint8).set_(storage.cpu()).numpy()  # type: ignore[no-untyped-call]
        digest, folder = hashlib.sha256(data.data).hexdigest(), _folder.get()
        if folder is None or data.size < _SMALLEST_ON_DISK:
            return digest, data.tobytes()
        if not (path := folder / digest).exists():
            path.write_bytes(data.data)
    return path.name, path


def moved(tensor: Tensor) -> Tensor:
    """The same, mapped from its file. It takes no memory unless it is read."""
    storage, folder = tensor.untyped_storage(), _folder.get()
    if folder is None or storage.nbytes() < _SMALLEST_ON_DISK:
        return tensor
    path = folder / stored(storage)[0]
    mapped: Any = UntypedStorage.from_file(str(path), False, storage.nbytes())
    _files[storage] = _files[mapped] = path
    return tensor.new_empty(0).set_(mapped, tensor.storage_offset(), tensor.shape, tensor.stride())
