"""Texts as vectors."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Module
from executorch_aoti._running.tasks import texts
from executorch_aoti._running.tasks.task import Task, chosen, listed


@dataclasses.dataclass(frozen=True)
class _Options:
    prompt_name: str | None = None
    prompt: str | None = None
    truncate_dim: int | None = None
    normalize_embeddings: bool = False


class Embedding(Task):
    """As `SentenceTransformer.encode`."""

    name, takes = "sentence-embedding", "text"

    @dataclasses.dataclass(frozen=True)
    class Settings:
        reading: texts.Reading
        width: int
        prompts: Mapping[str, str]
        default_prompt: str
        pools_prompt: bool
        special_tokens: Sequence[int]

    def __init__(self, folder: Path, module: Module, settings: Settings) -> None:
        super().__init__(folder, module, settings)
        self._settings, self._reader = settings, texts.Reader(folder, settings.reading)
        self.width = settings.width

    def __call__(self, inputs: Any, **options: Any) -> Any:
        items, is_single = listed(inputs)
        vectors, _ = self.counted(items, **options)
        return vectors[0] if is_single else vectors

    def counted(self, items: Sequence[str], **options: Any) -> tuple[Any, int]:
        """The vectors, and how many tokens were read."""
        given = chosen(_Options, options)
        prompt = self._prompt(given)
        encodings = self._reader.encode([prompt + texts.checked(each) for each in items], cuts=True)
        skipped = self._length_of(prompt) if prompt and not self._settings.pools_prompt else 0

        def embed(inputs: list[Any], mask: Any) -> Any:
            mask[:, :skipped] = 0
            return self.module.method("pool")(self.module(*inputs)[0], mask)[0]

        rows = self._reader.each(encodings, embed)
        vectors = numpy.stack(rows) if rows else numpy.zeros((0, self.width), "float32")
        vectors = numpy.ascontiguousarray(vectors[:, : self.width][:, : given.truncate_dim])
        return unit(vectors) if given.normalize_embeddings else vectors, sum(map(len, encodings))

    def _prompt(self, given: _Options) -> str:
        if given.prompt is not None and given.prompt_name is not None:
            raise InputError("prompt and prompt_name both choose a prompt. Leave one out")
        if given.prompt_name is None:
            is_default = given.prompt is None
            return self._settings.default_prompt if is_default else texts.checked(given.prompt)
        if given.prompt_name not in (prompts := self._settings.prompts):
            known = ", ".join(prompts)
            raise InputError(f"no prompt is named {given.prompt_name!r:.60}. Choose from: {known}")
        return prompts[given.prompt_name]

    def _length_of(self, prompt: str) -> int:
        """Without the token that closes a text."""
        tokens = self._reader.encode([prompt], cuts=True)[0].ids
        return len(tokens) - (tokens[-1] in self._settings.special_tokens)


@dataclasses.dataclass(frozen=True)
class _Cutting:
    truncation: bool = False


class TokenStates(Task):
    """For an encoder that has no head and names no pooling."""

    name, takes = "feature-extraction", "text"
    Settings = texts.Reading

    def __init__(self, folder: Path, module: Module, settings: texts.Reading) -> None:
        super().__init__(folder, module, settings)
        self._reader = texts.Reader(folder, settings)

    def __call__(self, inputs: Any, **options: Any) -> Any:
        (items, is_single), cuts = listed(inputs), chosen(_Cutting, options).truncation
        encodings = self._reader.encode(list(map(texts.checked, items)), cuts=cuts)
        rows = self._reader.each(encodings, lambda inputs, _: self.module(*inputs)[0])
        states = [[row[: len(each)].tolist()] for row, each in zip(rows, encodings, strict=True)]
        return states[0] if is_single else states


def unit(vectors: Any) -> Any:
    return vectors / numpy.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
