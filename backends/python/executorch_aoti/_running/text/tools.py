"""The calls of tools in an answer. Each family of models writes them in a form of its own."""

import dataclasses
import json
import re
import secrets
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from executorch_aoti._errors import InputError
from executorch_aoti._running import documents
from executorch_aoti._running.text.stops import Until
from executorch_aoti._running.text.templates import Tool

# What opens and closes calls: for Hermes, Qwen and SmolLM3; Granite and Phi; and Mistral.
_MARKS = {"<tool_call>": "</tool_call>", "<|tool_call|>": "<|/tool_call|>", "[TOOL_CALLS]": ""}
_LLAMA_ROLE = "ipython"  # Its templates ask for JSON with no mark.
_ID_LENGTH = 9  # Mistral's templates take no other.
_NAMED = re.compile(r"([\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]")
_TAGGED = re.compile(r"<function=([^>]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)


def functions_of(tools: Sequence[Tool]) -> dict[str, Mapping[str, Any]]:
    """Each one's schema of parameters, by its name."""
    functions = {}
    for tool in tools if isinstance(tools, list | tuple) else [{}]:
        function = tool.get("function", tool) if isinstance(tool, Mapping) else None
        if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
            raise InputError(
                'tools must be a list of JSON schemas. Write each as {"type": "function", '
                '"function": {"name": ..., "description": ..., "parameters": ...}}'
            )
        parameters = function.get("parameters")
        functions[function["name"]] = parameters if isinstance(parameters, Mapping) else {}
    return functions


def schema_of(functions: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Of one call. Each function's schema has an id, so that its own references still hold."""
    nothing = {"additionalProperties": False}
    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": name},
                "arguments": {**(schema or nothing), "type": "object", "$id": f"urn:tool:{at}"},
            },
            "required": ["name", "arguments"],
            **nothing,
        }
        for at, (name, schema) in enumerate(functions.items())
    ]
    return {"anyOf": calls}


@dataclasses.dataclass(frozen=True)
class Form:
    opening: str = ""  # None at all: the calls are the whole answer.
    closing: str = ""


def form_in(template: str) -> Form:
    for opening, closing in _MARKS.items():
        if opening in template and "<arg_key>" not in template:
            return Form(opening, closing)
    if _LLAMA_ROLE in template and '"parameters"' in template:
        return Form()
    raise InputError(
        "tools cannot be used, since the chat template writes their calls in an unknown form. "
        "Leave tools out, or require a call with tool_choice"
    )


class Reader:
    """Passes an answer's text on, but for its calls. What only looks like one stays text."""

    def __init__(self, form: Form, functions: Mapping[str, Mapping[str, Any]]) -> None:
        self.form, self._functions = form, functions
        self._text, self._has_begun = Until([form.opening or "{"]), False
        self.calls: list[dict[str, Any]] = []

    def add(self, piece: str) -> str:
        if not (self.form.opening or self._has_begun) and piece.strip():
            self._has_begun = True
            if not piece.lstrip().startswith("{"):
                self._text = Until([])
        return self._text.add(piece)

    def rest(self) -> str:
        try:
            calls, after = self._parsed(self._text.found)
        except (ValueError, RecursionError):
            return self._text.found
        self.calls += calls
        return after + self._text.rest()

    def _parsed(self, text: str) -> tuple[list[dict[str, Any]], str]:
        """The calls, and the text after or between them."""
        opening, closing = self.form.opening, self.form.closing
        calls: list[Any] = []
        other = ""
        while text:
            text = text.removeprefix(opening).lstrip()
            found, length = self._first_in(text)
            calls += map(self._call, found)
            text = text[length:].lstrip().removeprefix(closing).lstrip()
            if opening:
                between, mark, following = text.partition(opening)
                other, text = other + between, mark + following
            else:
                text = text.lstrip("; \n")
        return calls, other

    def _first_in(self, text: str) -> tuple[list[Any], int]:
        if tagged := _TAGGED.match(text):
            arguments = dict(self._parameters(tagged[1], tagged[2]))
            return [{"name": tagged[1], "arguments": arguments}], tagged.end()
        named = _NAMED.match(text)
        value, end = json.JSONDecoder().raw_decode(text, named.end() if named else 0)
        if named:
            return [{"name": named[1], "arguments": value}], end
        return value if isinstance(value, list) and value else [value], end

    def _parameters(self, function: str, body: str) -> Iterator[tuple[str, Any]]:
        """Only the schema tells the text "1" from the number."""
        described = self._functions.get(function, {}).get("properties")
        for name, text in _PARAMETER.findall(body):
            schema = described.get(name) if isinstance(described, Mapping) else None
            is_text = isinstance(schema, Mapping) and "string" in str(schema.get("type"))
            try:
                yield name, text if is_text else documents.parse(text)
            except documents.Fault:
                yield name, {"True": True, "False": False, "None": None}.get(text, text)

    def _call(self, written: Any) -> dict[str, Any]:
        if not (isinstance(written, dict) and written.get("name") in [*self._functions]):
            raise ValueError("it names no tool")
        arguments = written.get("arguments", written.get("parameters", {}))
        arguments = documents.parse(arguments) if isinstance(arguments, str) else arguments
        if not isinstance(arguments, dict):
            raise ValueError("its arguments have no names")
        name = "".join(secrets.choice(string.ascii_letters) for _ in range(_ID_LENGTH))
        function = {"name": written["name"], "arguments": arguments}
        return {"id": name, "type": "function", "function": function}
