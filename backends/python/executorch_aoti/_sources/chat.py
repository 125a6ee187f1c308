"""What a tokenizer and a generation config say about text, for the folder to keep."""

from typing import Any

from executorch_aoti._errors import InputError
from executorch_aoti._running.records import Decoding
from executorch_aoti._running.text import templates

_BYTE_ORDER_MARK = "\ufeff"


def decoding_of(tokenizer: Any, generation_config: Any, template: Any = None) -> Decoding:
    """`tokenizer` may be None. `template` is a processor's, which comes before the tokenizer's."""
    stops = getattr(generation_config, "stop_strings", None) or []
    stops = [stops] if isinstance(stops, str) else list(stops)
    if not all(isinstance(each, str) and each for each in stops):
        raise InputError(
            f"the generation config's stop_strings cannot be {stops!r}. Make it a list of texts"
        )
    if tokenizer is None:
        return Decoding(stop_strings=stops)
    named = template or tokenizer.chat_template or {}
    named = named if isinstance(named, dict) else {"default": named}
    sources = {name: text.removeprefix(_BYTE_ORDER_MARK) for name, text in named.items()}
    for source in sources.values():
        templates.compiled(source)
    if sources and getattr(tokenizer, "sanitize_control_tokens", False):
        raise InputError(
            "the tokenizer's sanitize_control_tokens cannot be applied. Turn it off in "
            "tokenizer_config.json, and remove control tokens from messages yourself"
        )
    variables = dict(tokenizer.special_tokens_map)
    return Decoding(templates=sources, variables=variables, stop_strings=stops)
