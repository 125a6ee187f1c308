"""Text from an exported language or speech model, token by token."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti._errors import Error, InputError
from executorch_aoti._module import load
from executorch_aoti._running import records
from executorch_aoti._running.speech.sound import File
from executorch_aoti._running.speech.transcript import Transcript, Whisper
from executorch_aoti._running.text import templates
from executorch_aoti._running.text.tokenizer import Tokenizer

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
        self._decoding, self._tokenizer = decoding, Tokenizer(Path(folder, records.TOKENIZER))
        self.module = load(
            Path(folder, records.PROGRAM), device=device, libraries=libraries, threads=threads
        )
        self._for_one = "decode" if "decode" in self.module.methods else "forward"
        self._whisper = Whisper(self.module, decoding, self._tokenizer)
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
        chat = bool(decoding.templates) and not raw
        if chat:
            prompt = templates.render(decoding, [{"role": "user", "content": prompt}], None)
        tokens = self._tokenizer.encode(prompt, adds_special=not chat, limit=decoding.max_length)
        if not tokens:
            raise InputError("the prompt is empty. Give the model some text to continue")
        self.tokens = []
        return self._text([] if chat else tokens, self._greedy(tokens, max_tokens))

    def transcribe(
        self,
        wav: File,
        *,
        language: str | None = None,
        timestamps: bool | None = None,
        max_tokens: int | None = None,
    ) -> Transcript:
        """`language` is a code such as "en". By default: the saved one, or a guess."""
        if not self._decoding.speech:
            raise InputError("this model continues text. Give it a prompt, and no sound")
        transcript = Transcript(self._whisper, wav, language, timestamps, max_tokens)
        self.prompt, self.tokens = transcript.prompt, transcript.tokens
        return transcript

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
