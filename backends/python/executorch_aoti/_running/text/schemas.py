"""Holds an answer to a JSON schema, by the tokens that llguidance allows."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from executorch_aoti._errors import Error, InputError
from executorch_aoti._running import extras
from executorch_aoti._running.text.tokenizer import Tokenizer

# A model that may write any white space can do so for ever.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_EXACT: Any = {"lenient": False, "coerce_one_of": False}


class Guide:
    """Of one answer."""

    def __init__(self, matcher: Any, ends: Sequence[int], words: int) -> None:
        self._matcher, self._words = matcher, words
        self.ends = ends

    def mask(self) -> Any:
        mask = numpy.frombuffer(self._matcher.compute_bitmask(), "uint32")[: self._words].copy()
        self._refuse_if_stuck()
        return mask

    def add(self, token: int) -> bool:
        """Whether the JSON is now whole."""
        self._matcher.consume_token(token)
        self._refuse_if_stuck()
        return bool(self._matcher.is_stopped())

    def _refuse_if_stuck(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().partition("\n")[0]
            raise Error(
                f"the answer cannot follow the schema: {cause}. Simplify the schema, or lift the "
                "rules that forbid its tokens"
            )


class Guides:
    """For one model. Its vocabulary is indexed when the first schema comes."""

    def __init__(self, tokenizer: Tokenizer, width: int, ends: Sequence[int]) -> None:
        self._tokenizer, self._width, self._ends = tokenizer, width, ends

    def of(self, schema: Mapping[str, Any]) -> Guide:
        if not isinstance(schema, Mapping):
            raise InputError(f"schema cannot be {schema!r:.60}. Give a JSON schema, as a dict")
        vocabulary = self._vocabulary
        from llguidance import LLMatcher

        try:
            grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema), _LAYOUT, _EXACT)
            matcher = LLMatcher(vocabulary, grammar, log_level=0)
            problem = matcher.get_error() or "".join(matcher.get_grammar_warnings())
        except (TypeError, ValueError, RecursionError) as error:
            problem = str(error)
        if problem:
            cause = " ".join(problem.split())[:300]
            raise InputError(f"the schema cannot be enforced: {cause}. Correct or simplify it")
        return Guide(matcher, vocabulary.eos_tokens, -(-self._width // 32))

    @functools.cached_property
    def _vocabulary(self) -> Any:
        extras.require("a schema", "llguidance")
        from llguidance import LLTokenizer

        described = self._tokenizer.path.read_text(encoding="utf-8-sig")
        try:
            size = max(self._width, self._tokenizer.size)
            return LLTokenizer(described, n_vocab=size, eos_token=list(self._ends) or None)
        except ValueError as error:
            raise InputError(
                f"a schema cannot be enforced with this model's tokenizer: {error}. Leave it out"
            ) from None
