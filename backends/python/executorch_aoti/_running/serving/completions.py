"""/v1/completions, which continues a text with no chat template."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from executorch_aoti._running.engine import Engine
from executorch_aoti._running.generation import Generator
from executorch_aoti._running.serving import choices
from executorch_aoti._running.serving.replies import Document, Refusal, Reply, unsupported
from executorch_aoti._running.text.completion import Completion


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Fields(choices.Fields):
    prompt: Any
    max_tokens: int | None = 16
    logprobs: int | None = None
    best_of: int | None = None
    echo: bool = False
    suffix: str = ""


def begin(generator: Generator, model: str, body: Any) -> Reply:
    fields: _Fields = choices.read(_Fields, body)
    for name, is_set in (
        ("best_of", fields.best_of not in (None, fields.n)),
        ("echo", fields.echo),
        ("suffix", fields.suffix),
    ):
        if is_set:
            raise unsupported(name)
    prompt, options = fields.prompt, fields.options()
    is_batch = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
    prompts = prompt if is_batch else [prompt]
    if len(prompts) * fields.n > choices.MOST_CHOICES:
        raise Refusal(400, f"a request takes at most {choices.MOST_CHOICES} choices", "prompt")
    answers = choices.started(
        generator.complete(
            each, raw=True, logprobs=fields.logprobs, **_sampled(generator, keywords)
        )
        for each, keywords in itertools.product(prompts, options)
    )
    text_of = generator._tokenizer.text_of

    def logprobs(answer: Completion, which: slice, offset: int) -> Document | None:
        if fields.logprobs is None:
            return None
        tokens = answer.logprobs[which]
        texts = [text_of(each.id) for each in tokens]
        best = [[(each.id, each.logprob), *each.alternatives] for each in tokens]
        return {
            "tokens": texts,
            "token_logprobs": [choices.finite(each.logprob) for each in tokens],
            "top_logprobs": [{text_of(n): choices.finite(v) for n, v in each} for each in best],
            "text_offset": list(itertools.accumulate(map(len, texts), initial=offset))[:-1],
        }

    def whole(answer: Completion) -> Document:
        scores, reason = logprobs(answer, slice(None), 0), choices.finish_reason(answer)
        return {"text": answer.text, "logprobs": scores, "finish_reason": reason}

    def parts(answer: Completion) -> Iterator[Document]:
        offset = 0
        for piece, tokens in choices.pieces(answer):
            yield {"text": piece, "logprobs": logprobs(answer, tokens, offset)}
            offset += len(piece)
        yield {"text": "", "finish_reason": choices.finish_reason(answer)}

    kinds = ("cmpl", "text_completion", "text_completion")
    return choices.reply(fields, model, answers, kinds, whole, parts)


def _sampled(generator: Generator, options: dict[str, Any]) -> dict[str, Any]:
    """As the model's config says. `complete` alone would be greedy."""
    if options["temperature"] is None and isinstance(engine := generator._model, Engine):
        return options | {"temperature": engine.sampling.temperature}
    return options
