"""ExecuTorch's writers of .pte and .ptd files."""

from pathlib import Path
from typing import Any

from executorch.exir._serialize import _PTEFile as PteFile
from executorch.exir._serialize import _serialize_pte_binary as serialize_pte
from executorch.exir._serialize._cord import FileBackedData
from executorch.exir._serialize._named_data_store import NamedDataStore
from executorch.exir._serialize.data_serializer import DataPayload

__all__ = ["DataPayload", "NamedDataStore", "PteFile", "serialize_pte"]


class ConsumedFile(FileBackedData):  # type: ignore[misc]
    def write_to_file(self, outfile: Any) -> None:
        """It is written once, so the disk never holds all the weights twice."""
        super().write_to_file(outfile)
        Path(self._path).unlink()
