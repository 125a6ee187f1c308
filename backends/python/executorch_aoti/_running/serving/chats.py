"""/v1/chat/completions."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from executorch_aoti._running import documents
from executorch_aoti._running.generation import Generator
from executorch_aoti._running.serving import choices, parts
from executorch_aoti._running.serving.replies import Document, Refusal, Reply, unsupported
from executorch_aoti._running.text.completion import Completion

_CHOICES = {"none": None, "auto": None, "required": "required"}
_Object = Mapping[str, Any]
_Role = Literal["developer", "system", "user", "assistant", "tool"]


@dataclasses.dataclass(frozen=True)
class _Schema:
    name: str | None = None
    description: str | None = None
    schema: _Object | None = None
    strict: bool | None = None  # It always is.


@dataclasses.dataclass(frozen=True)
class _Format:
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _Schema | None = None


@dataclasses.dataclass(frozen=True)
class _Function:
    name: str
    description: str | None = None
    parameters: _Object | None = None
    strict: bool | None = None


@dataclasses.dataclass(frozen=True)
class _Tool:
    type: Literal["function"]
    function: _Function


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Fields(choices.Fields):
    messages: Sequence[_Object]
    max_completion_tokens: int | None = None
    logprobs: bool = False
    top_logprobs: int = 0
    response_format: _Format = _Format()
    tools: Sequence[_Tool] = ()
    tool_choice: Literal["none", "auto", "required"] | _Tool = "auto"
    parallel_tool_calls: bool = True
    modalities: Sequence[Literal["text"]] = ()
    chat_template_kwargs: _Object | None = None  # Not OpenAI's.


def _message(given: _Object, field: str) -> Document:
    """As chat templates take it."""
    role = documents.structure(_Role, given.get("role"), f"{field}.role")
    for name in ("audio", "function_call"):
        if given.get(name):
            raise unsupported(f"{field}.{name}")
    message = {**given, "role": "system" if role == "developer" else role}
    if isinstance(content := given.get("content"), list):
        places = (f"{field}.content[{at}]" for at in range(len(content)))
        message["content"] = list(map(parts.decoded, content, places))
    calls = message.pop("tool_calls", None) or []
    for at, call in enumerate(documents.structure(Sequence[_Object], calls, f"{field}.tool_calls")):
        place = f"{field}.tool_calls[{at}].function"
        function = documents.structure(_Object, call.get("function"), place)
        text = documents.structure(str, function.get("arguments"), f"{place}.arguments")
        try:
            function["arguments"] = documents.parse(text or "{}")
        except documents.Fault:
            raise documents.Fault(f"{place}.arguments", "is not JSON") from None
        message.setdefault("tool_calls", []).append({**call, "function": function})
    return message


def _schema(wanted: _Format) -> _Object | None:
    if wanted.type != "json_schema":
        return {"type": "object"} if wanted.type == "json_object" else None
    if wanted.json_schema is None or wanted.json_schema.schema is None:
        raise documents.Fault("response_format.json_schema.schema", "is missing")
    return wanted.json_schema.schema


def _keywords(fields: _Fields, body: Any) -> dict[str, Any]:
    if fields.top_logprobs and not fields.logprobs:
        raise Refusal(400, "top_logprobs needs logprobs to be true", "top_logprobs")
    choice = fields.tool_choice
    if choice == "auto" and any(each.function.strict for each in fields.tools):
        fix = 'Leave strict out, or set tool_choice to "required" or to a function'
        raise unsupported("tools[].function.strict", fix)
    most = fields.max_completion_tokens
    return {
        "max_tokens": fields.max_tokens if most is None else most,
        "logprobs": fields.top_logprobs if fields.logprobs else None,
        "schema": _schema(fields.response_format),
        "tools": None if choice == "none" else body.get("tools"),
        "tool_choice": choice.function.name if isinstance(choice, _Tool) else _CHOICES[choice],
        "variables": fields.chat_template_kwargs,
    }


def begin(generator: Generator, model: str, body: Any) -> Reply:
    fields: _Fields = choices.read(_Fields, body)
    messages = [_message(each, f"messages[{at}]") for at, each in enumerate(fields.messages)]
    keywords = _keywords(fields, body)
    answers = choices.started(
        generator.chat(messages, **each | keywords) for each in fields.options()
    )

    def scored(token: int, logprob: float | None) -> Document:
        text = generator._tokenizer.text_of(token)
        is_whole = "\N{REPLACEMENT CHARACTER}" not in text
        encoded = list(text.encode()) if is_whole else None
        return {"token": text, "logprob": choices.finite(logprob), "bytes": encoded}

    def logprobs(answer: Completion, which: slice) -> Document | None:
        content = [
            scored(each.id, each.logprob)
            | {"top_logprobs": [scored(*other) for other in each.alternatives]}
            for each in answer.logprobs[which]
        ]
        return {"content": content, "refusal": None} if fields.logprobs else None

    def calls(answer: Completion) -> list[Document]:
        made = answer.tool_calls[: None if fields.parallel_tool_calls else 1]
        texts = (json.dumps(each["function"]["arguments"], ensure_ascii=False) for each in made)
        return [each | {"function": each["function"] | {"arguments": next(texts)}} for each in made]

    def whole(answer: Completion) -> Document:
        message: Document = {"role": "assistant", "content": answer.text, "refusal": None}
        if answer.tool_calls:
            message |= {"content": answer.text.strip() or None, "tool_calls": calls(answer)}
        scores, reason = logprobs(answer, slice(None)), choices.finish_reason(answer)
        return {"message": message, "logprobs": scores, "finish_reason": reason}

    def deltas(answer: Completion) -> Iterator[Document]:
        yield {"delta": {"role": "assistant", "content": ""}}
        for piece, tokens in choices.pieces(answer):
            yield {"delta": {"content": piece}, "logprobs": logprobs(answer, tokens)}
        for at, call in enumerate(calls(answer)):
            yield {"delta": {"tool_calls": [{"index": at, **call}]}}
        yield {"delta": {}, "finish_reason": choices.finish_reason(answer)}

    kinds = ("chatcmpl", "chat.completion", "chat.completion.chunk")
    return choices.reply(fields, model, answers, kinds, whole, deltas)
