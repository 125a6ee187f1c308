"""A saved model's files, gathered in a folder where transformers reads each as it was meant.

transformers skips a file of settings that it cannot parse, so each is parsed here first.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from executorch_aoti._errors import InputError
from executorch_aoti._running import documents
from executorch_aoti._sources.hub import Repository

ADAPTER = "adapter_config.json"
VOCABULARIES = (
    *("tokenizer.json", "vocab.json", "vocab.txt", "tekken.json", "tokenizer.model"),
    *("spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "spm.model"),
)
_TOKENIZER = (
    *(*VOCABULARIES, "merges.txt", "normalizer.json", "added_tokens.json"),
    *("tokenizer_config.json", "special_tokens_map.json"),
)
_SETTINGS = (
    *("config.json", "generation_config.json", "preprocessor_config.json"),
    *("processor_config.json", "chat_template.json", "chat_template.jinja", "modules.json"),
    "additional_chat_templates/tool_use.jinja",
)
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_TEXTS = (".json", ".jinja", ".txt")
_POINTER = b"version https://git-lfs"


class _Folder:
    commit = None

    def __init__(self, name: str) -> None:
        self.name = name

    def file(self, name: str) -> Path | None:
        path = Path(self.name, name).absolute()
        if path.is_symlink() and not path.exists():
            raise InputError(f"{path} is a link to nothing. Copy the model again, with `cp -rL`")
        return path if path.is_file() else None


def _origin(name: str, revision: str | None) -> _Folder | Repository:
    if not Path(name).is_dir():
        return Repository(name, revision)
    if revision:
        raise InputError(f"{name} is a folder, which has no revisions. Leave the revision out")
    return _Folder(name)


class Checkpoint:
    """`name` is a folder or a model on the Hub. Weights come only with `fetch_weights`."""

    def __init__(self, name: str, revision: str | None, scratch: Path) -> None:
        self.name, self.folder, self.adapter = name, scratch / "model", None
        self.folder.mkdir()
        self._own = self._base = _origin(name, revision)
        self.source = {"name": Path(name).resolve().name if self._own.commit is None else name}
        self.source |= {"commit": self._own.commit} if self._own.commit else {}
        if self._own.file(ADAPTER):
            self.adapter = scratch / "adapter"
            self._gather(self._own, [ADAPTER], self.adapter)
            if not any(
                self._own.file(each + end) for each in _WEIGHTS for end in ("", ".index.json")
            ):
                self._find_base(_document(self.adapter / ADAPTER))
        has_tokenizer = any(map(self._own.file, VOCABULARIES))
        self._gather(self._base, _SETTINGS if has_tokenizer else _SETTINGS + _TOKENIZER)
        self._gather(self._own, _SETTINGS + _TOKENIZER if has_tokenizer else _SETTINGS)

    def has(self, *names: str) -> bool:
        return any((self.folder / name).exists() for name in names)

    def document(self, name: str) -> Any:
        """A JSON file's content, or None."""
        return _document(path) if (path := self.file(name)) else None

    def file(self, name: str) -> Path | None:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{self.name} names {name}, which is not in it. Correct that")
        is_there = self._gather(self._own, [name]) or (
            self._base is not self._own and self._gather(self._base, [name])
        )
        return self.folder / name if is_there else None

    def fetch_weights(self) -> None:
        if self.adapter and not any(
            self._gather(self._own, [each], self.adapter) for each in _ADAPTER_WEIGHTS
        ):
            raise InputError(f"{self.name} has {ADAPTER} but no {_ADAPTER_WEIGHTS[0]}. Copy it too")
        for whole in _WEIGHTS:
            if self._gather(self._base, [whole]):
                return
            if index := self.document(f"{whole}.index.json"):
                for shard in sorted({*index.get("weight_map", {}).values()}):
                    if shard != Path(shard).name or not self._gather(self._base, [shard]):
                        raise InputError(f"{self._base.name} lacks {shard}. Copy all its files")
                return
        raise InputError(f"{self._base.name} has no {' or '.join(_WEIGHTS)}. Copy its weights too")

    def _find_base(self, adapter: Any) -> None:
        base = adapter.get("base_model_name_or_path") or ""
        beside = Path(self.name, base)
        if not Path(base).is_dir() and isinstance(self._own, _Folder) and beside.is_dir():
            base = str(beside)
        if not adapter.get("base_model_name_or_path") or (
            base[0] in "/." and not Path(base).is_dir()
        ):
            raise InputError(
                f"{self.name} holds only an adapter, and its base {base!r} is not here. Correct "
                f"base_model_name_or_path in its {ADAPTER}"
            )
        self._base = _origin(base, None if Path(base).is_dir() else adapter.get("revision"))
        if self._base.commit:
            self.source |= {"base": base, "base_commit": self._base.commit}

    def _gather(
        self, origin: _Folder | Repository, names: Iterable[str], folder: Path | None = None
    ) -> bool:
        """Whether any was there."""
        found = {name: path for name in names if (path := origin.file(name))}
        for name, path in found.items():
            copy = (folder or self.folder) / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            _bring(path, copy, f"{origin.name}/{name}")
        return bool(found)


def _document(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _bring(path: Path, copy: Path, shown: str) -> None:
    try:
        with path.open("rb") as file:
            if file.read(len(_POINTER)) == _POINTER:
                raise InputError(f"{shown} is only a pointer to the file. Run `git lfs pull` there")
        if path.suffix not in _TEXTS:
            return copy.symlink_to(path)
        data = path.read_bytes()
        if path.suffix == ".json":
            documents.parse(data, constant=float)
        copy.write_text(data.decode(json.detect_encoding(data)), encoding="utf-8", newline="")
    except documents.Fault as fault:
        raise InputError(f"{shown} cannot be read: {fault}. Correct it") from None
    except UnicodeError:
        raise InputError(f"{shown} is not Unicode text. Save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{shown} cannot be read: {error.strerror}. Check that file") from None
