"""Text from an exported language or speech model, token by token."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti._errors import Error, InputError
from executorch_aoti._module import load
from executorch_aoti._running import audio, records

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Generator:
    """Greedy decoding for a folder from `export_pretrained` or `buildkit export hf:NAME`.

    Each method yields pieces of text as they come. There is one cache, so finish one answer before
    asking for the next. `prompt` and `tokens` are the ids of the latest one.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        device: object = None,
        libraries: Iterable[str | os.PathLike[str]] = (),
        threads: int | None = None,
    ) -> None:
        decoding = records.read(Path(folder)).decoding
        if decoding is None or not Path(folder, records.TOKENIZER).exists():
            raise InputError(
                f"{os.fspath(folder)} holds no language or speech model with a tokenizer. Export "
                "one with `buildkit export hf:NAME DIR`"
            )
        self._decoding, self._tokenizer = decoding, _tokenizer(Path(folder, records.TOKENIZER))
        self.module = load(
            Path(folder, records.PROGRAM), device=device, libraries=libraries, threads=threads
        )
        self._for_one = "decode" if "decode" in self.module.methods else "forward"
        self._answer: object = None
        self.prompt: list[int] = []
        self.tokens: list[int] = []
        self.is_cut_short = False

    def complete(
        self, prompt: str, *, max_tokens: int | None = None, raw: bool = False
    ) -> Iterator[str]:
        """The prompt is a user's message if the model has a chat template, unless it is `raw`."""
        decoding = self._decoding
        if decoding.sample_rate:
            raise InputError("this model transcribes speech. Give it a WAV file, and no prompt")
        chat = None if raw else decoding.chat
        if chat:
            prompt = (prompt.strip() if decoding.strips_message else prompt).join(chat)
        try:
            tokens = self._tokenizer.encode(prompt, add_special_tokens=not chat).ids
        except (TypeError, UnicodeError):
            raise InputError("the prompt is not valid text. Pass it in UTF-8") from None
        if not tokens:
            raise InputError("the prompt is empty. Give the model some text to continue")
        if len(tokens) >= decoding.max_length:
            raise InputError(
                f"the prompt has {len(tokens)} tokens, and the cache holds {decoding.max_length} "
                "with the answer. Shorten it, or export with a larger --max-length"
            )
        self.tokens = []
        return self._text([] if chat else tokens, self._greedy(tokens, max_tokens))

    def transcribe(
        self,
        wav: str | os.PathLike[str],
        *,
        language: str | None = None,
        max_tokens: int | None = None,
    ) -> Iterator[str]:
        """`language` is a code such as "en". By default the model tells it from the first words."""
        decoding = self._decoding
        if not decoding.sample_rate:
            raise InputError("this model continues text. Give it a prompt, and no sound")
        if language is not None and language not in decoding.languages:
            known = ", ".join(sorted(decoding.languages))
            fix = f"Choose from: {known}" if known else "It has only one, so name none"
            raise InputError(f"the model has no language {language!r}. {fix}")
        samples = audio.read_samples(wav, decoding.sample_rate)
        self.tokens = []
        return self._text([], self._heard(samples, language, max_tokens))

    def _heard(self, samples: Any, language: str | None, most: int | None) -> Iterator[int]:
        encode, decoding = self.module.method("encode"), self._decoding
        assert encode.signature
        ((_, (window,)),) = encode.signature._examples()
        spoken = decoding.languages[language] if language else None
        for start in range(0, len(samples), window):
            part = samples[start : start + window]
            encode(numpy.pad(part, (0, window - len(part))))
            if spoken is None and decoding.languages:
                logits = self._logits(decoding.start[:1], 0)
                spoken = max(decoding.languages.values(), key=logits.__getitem__)
            first: list[Any] = [spoken if each is None else each for each in decoding.start]
            yield from self._greedy(first, most)
            if most is not None and len(self.tokens) >= most:
                return

    def _greedy(self, prompt: list[int], most: int | None) -> Iterator[int]:
        decoding, tokens, seen = self._decoding, list(prompt), 0
        self._answer = answer = object()
        self.prompt, self.is_cut_short = prompt, False
        while len(tokens) < decoding.max_length and (most is None or len(self.tokens) < most):
            if self._answer is not answer:
                raise Error("a later answer has taken the cache. Use one Generator for each")
            for start in range(seen, len(tokens), decoding.longest_step):
                logits = self._logits(tokens[start : start + decoding.longest_step], start)
            if (penalty := decoding.repetition_penalty) != 1:
                used = logits[tokens]
                logits[tokens] = numpy.where(used < 0, used * penalty, used / penalty)
            at_first = () if seen else decoding.suppressed_at_first
            logits[[*decoding.suppressed, *at_first]] = -numpy.inf
            seen, token = len(tokens), int(logits.argmax())
            tokens.append(token)
            self.tokens.append(token)
            if token in decoding.ends:
                return
            yield token
        self.is_cut_short = True

    def _logits(self, tokens: Sequence[Any], start: int) -> Any:
        name = self._for_one if len(tokens) == 1 else "forward"
        positions = numpy.arange(start, start + len(tokens), dtype="int64")
        (logits,) = self.module.method(name)(numpy.array([tokens], "int64"), positions)
        return logits[0].copy()

    def _text(self, before: list[int], tokens: Iterable[int]) -> Iterator[str]:
        """A token's text depends on those before it, and may be only a part of a character."""
        decode, waiting = self._tokenizer.decode, []
        piece = ""
        for token in tokens:
            waiting.append(token)
            piece = decode(before + waiting)[len(decode(before)) :]
            if piece and not piece.endswith(_UNFINISHED):
                yield piece
                before, waiting, piece = waiting, [], ""
        if piece:
            yield piece


def _tokenizer(path: Path) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise Error(
            "text needs the tokenizers package, which needs no torch. Run `pip install tokenizers` "
            "in this environment"
        ) from None
    try:
        return Tokenizer.from_buffer(path.read_bytes())
    except ValueError as error:
        fix = "Run `pip install --upgrade tokenizers`"
        raise Error(f"{path} cannot be read: {error}. {fix}") from None
