"""A text for a text, from an encoder-decoder such as T5 or BART."""

import dataclasses
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Module
from executorch_aoti._running.answers import Answer
from executorch_aoti._running.tasks import search, texts
from executorch_aoti._running.tasks.task import Task, chosen, listed
from executorch_aoti._running.text import stops

_IDLE = ("top_k", "top_p", "min_p", "seed")  # Nothing is sampled.


@dataclasses.dataclass(frozen=True)
class _Options:
    """None leaves one as the model's config has it."""

    max_new_tokens: int | None = None
    min_new_tokens: int | None = None
    num_beams: int | None = None
    length_penalty: float | None = None
    early_stopping: bool | Literal["never"] | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    forced_bos_token_id: int | None = None
    do_sample: Literal[False] = False
    truncation: bool = False


class Rewriting(Task):
    """Its answers take turns, since the program has one cache."""

    name, takes = "text2text-generation", "prompt"

    @dataclasses.dataclass(frozen=True)
    class Settings:
        reading: texts.Reading
        rules: search.Rules  # The program has room for their beams.
        longest_answer: int
        vocabulary: int

    def __init__(self, folder: Path, module: Module, settings: Settings) -> None:
        super().__init__(folder, module, settings)
        self._settings, self._reader = settings, texts.Reader(folder, settings.reading)
        self._turn, self.max_length = threading.Lock(), settings.reading.longest

    def __call__(self, inputs: Any, **options: Any) -> Any:
        answers = [self._start(each, options) for each in listed(inputs)[0]]
        return [{"generated_text": "".join(each)} for each in answers]

    def complete(self, prompt: str, **options: Any) -> Answer:
        """With the keywords of `Generator`."""
        given = {n: value for n, value in options.items() if value is not None and n not in _IDLE}
        if given.pop("temperature", 0):
            raise InputError(
                "an encoder-decoder searches, and does not sample. Set temperature to 0"
            )
        if "max_tokens" in given:
            given["max_new_tokens"] = given.pop("max_tokens")
        return self._start(prompt, given, stops.checked(given.pop("stop", None)))

    def _start(self, prompt: str, options: dict[str, Any], ends: Sequence[str] = ()) -> Answer:
        given = chosen(_Options, options)
        (encoding,) = self._reader.encode([texts.checked(prompt)], cuts=given.truncation)
        return _Rewritten(self, encoding.ids, self._rules(given), stops.Until(ends))

    def _rules(self, given: _Options) -> search.Rules:
        settings, own = self._settings, self._settings.rules
        changes = {n: v for n, v in vars(given).items() if v is not None and hasattr(own, n)}
        for name, least, most, how_to_have_more in (
            ("max_new_tokens", 0, settings.longest_answer, "a larger --max-length"),
            ("num_beams", 1, own.num_beams, "more num_beams in generation_config.json"),
            ("min_new_tokens", 0, settings.longest_answer, None),
            ("no_repeat_ngram_size", 0, settings.longest_answer, None),
            ("forced_bos_token_id", 0, settings.vocabulary - 1, None),
            ("repetition_penalty", 0.01, 100, None),
            ("length_penalty", -10, 10, None),
        ):
            if not least <= changes.get(name, least) <= most:
                other = f", or export with {how_to_have_more}" if how_to_have_more else ""
                fix = f"Make it from {least} to {most}{other}"
                raise InputError(f"{name} cannot be {changes[name]}. {fix}")
        return dataclasses.replace(own, **changes)

    def _step(self, tokens: Sequence[int], origins: Sequence[int], position: int) -> Any:
        width = self._settings.rules.num_beams  # Spare beams repeat the others.
        newest, continued = (
            numpy.resize(numpy.array(v, "int64"), width) for v in (tokens, origins)
        )
        place = numpy.array([position], "int64")
        return self.module.method("decode")(newest[:, None], place, continued)[0]


class _Cancelled(Exception):
    pass


class _Rewritten(Answer):
    """It comes in one piece: no token is certain until a search has ended."""

    # As a `Completion` has them.
    logprobs, reused_tokens = (), 0

    def __init__(
        self, task: Rewriting, prompt: list[int], rules: search.Rules, until: stops.Until
    ) -> None:
        super().__init__()
        self._task, self.prompt, self._rules, self._until = task, prompt, rules, until

    def cancel(self) -> None:
        self.finish_reason = self.finish_reason or "cancelled"

    def _step(self, tokens: Sequence[int], origins: Sequence[int], position: int) -> Any:
        if self.finish_reason:
            raise _Cancelled
        return self._task._step(tokens, origins, position)

    def _advance(self) -> str:
        task, rules = self._task, self._rules
        try:
            with task._turn:
                task.module.method("encode")(numpy.array([self.prompt], "int64"))
                self.tokens += search.answer(self._step, rules, self.prompt)
        except _Cancelled:
            return ""
        own_ends = () if rules.forced_eos_token_id else rules.eos_token_id
        is_whole = len(self.tokens) < rules.max_new_tokens or {*self.tokens[-1:]} & {*own_ends}
        text = self._until.add(task._reader.whole.decode(self.tokens, skip_special_tokens=True))
        self.finish_reason = "stop" if is_whole or self._until.found else "length"
        return text + self._until.rest()
