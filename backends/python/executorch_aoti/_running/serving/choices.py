"""What both kinds of request for text have: their fields, and a reply of several choices."""

import dataclasses
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from executorch_aoti._running import documents
from executorch_aoti._running.serving.replies import Document, Refusal, Reply
from executorch_aoti._running.text.completion import Completion

MOST_CHOICES = 16
_MOST_STOPS, _LONGEST_STOP = 16, 1000
_LEAST_LOGPROB = -9999.0  # JSON has no infinity.
# Fields of OpenAI's that cannot change an answer.
_IDLE = {
    *("model", "user", "safety_identifier", "metadata", "store", "service_tier", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
_RANGES = {"temperature": (0, 2), "presence_penalty": (-2, 2), "frequency_penalty": (-2, 2)}


@dataclasses.dataclass(frozen=True)
class StreamOptions:
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fields:
    n: int = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: int | None = None
    stop: str | Sequence[str] = ()
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: Mapping[str, float] = dataclasses.field(default_factory=dict)
    # Not OpenAI's.
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None

    def options(self) -> list[dict[str, Any]]:
        """The generator's keywords, for each of the `n` choices."""
        for name, (least, most) in {"n": (1, MOST_CHOICES), **_RANGES}.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise Refusal(400, f"{name} must be from {least} to {most}", name)
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        if len(stops) > _MOST_STOPS or any(len(each) > _LONGEST_STOP for each in stops):
            limit = f"{_MOST_STOPS} texts of {_LONGEST_STOP} characters"
            raise Refusal(400, f"stop takes at most {limit}", "stop")
        bias = self.logit_bias
        if not all(re.fullmatch("[0-9]{1,9}", k) and abs(v) <= 100 for k, v in bias.items()):
            message = "logit_bias must map token ids to numbers from -100 to 100"
            raise Refusal(400, message, "logit_bias")
        names = ("max_tokens", "top_p", "top_k", "min_p", "repetition_penalty", *_RANGES)
        options = {name: getattr(self, name) for name in names}
        options |= {"stop": stops, "logit_bias": {int(k): v for k, v in bias.items()} or None}
        seeds = [None if self.seed is None else (self.seed + at) % 2**63 for at in range(self.n)]
        return [options | {"seed": seed} for seed in seeds]


def read(kind: type[Any], body: Any) -> Any:
    """Null stands for the default."""
    given = documents.structure(Mapping[str, Any], body)
    kept = {name: v for name, v in given.items() if v is not None and name not in _IDLE}
    return documents.structure(kind, kept)


def finite(logprob: float | None) -> float:
    return max(_LEAST_LOGPROB, logprob or 0.0)


def finish_reason(answer: Completion) -> str | None:
    """The API has no word for an answer whose client has gone."""
    return "stop" if answer.finish_reason == "cancelled" else answer.finish_reason


def pieces(answer: Completion) -> Iterator[tuple[str, slice]]:
    """Each piece of text, with the tokens that have come since the one before."""
    told = 0
    while answer.finish_reason is None:
        piece = answer.step()
        if piece or (answer.finish_reason and len(answer.logprobs) > told):
            yield piece, slice(told, told := len(answer.logprobs))


def reply(
    fields: Fields,
    model: str,
    answers: Sequence[Completion],
    kinds: tuple[str, str, str],
    whole: Callable[[Completion], Document],
    parts: Callable[[Completion], Iterator[Document]],
) -> Reply:
    """`kinds` are the id's prefix, and the objects' names: of a whole reply, and of a chunk."""
    head = {
        "id": f"{kinds[0]}-{secrets.token_hex(12)}",
        "created": int(time.time()),
        "model": model,
    }

    def usage() -> Document:
        prompts = answers[:: fields.n]  # One counts once, whatever its number of choices.
        read, written = sum(len(a.prompt) for a in prompts), sum(len(a.tokens) for a in answers)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(a.reused_tokens for a in prompts)},
        }

    def document() -> Document:
        for answer in answers:
            list(answer)
        choices = [{"index": at, **whole(answer)} for at, answer in enumerate(answers)]
        return {**head, "object": kinds[1], "choices": choices, "usage": usage()}

    def events() -> Iterator[Document | str]:
        counts = fields.stream_options.include_usage
        chunk: Document = {**head, "object": kinds[2], **({"usage": None} if counts else {})}
        for at, answer in enumerate(answers):
            for part in parts(answer):
                usual = {"index": at, "logprobs": None, "finish_reason": None}
                yield {**chunk, "choices": [usual | part]}
        if counts:
            yield {**chunk, "choices": [], "usage": usage()}
        yield "[DONE]"

    return Reply(answers, document, events() if fields.stream else None)


def started(starts: Iterator[Completion]) -> list[Completion]:
    """All of them, or none."""
    answers: list[Completion] = []
    try:
        answers.extend(starts)
    except BaseException:
        for answer in answers:
            answer.cancel()
        raise
    return answers
