"""The folder's tokenizer."""

from collections.abc import Sequence
from pathlib import Path

from executorch_aoti._errors import Error, InputError
from executorch_aoti._running import extras

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
_USUAL_CHARACTERS = 8  # To a token, and generously.
_SPARE_TOKENS = 64  # Text that is cut within a word may have more tokens than the whole word.


class Tokenizer:
    def __init__(self, path: Path) -> None:
        extras.require("text", "tokenizers")
        import tokenizers

        self.path = path
        try:
            loaded = tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
            # From release 1.0, a Tokenizer only describes one.
            self._own = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # The library raises that very class.
            raise Error(
                f"tokenizers {tokenizers.__version__} cannot read {path}: {error}. Install the "
                "release of tokenizers that exported it"
            ) from None
        self.size: int = self._own.get_vocab_size()

    def encode(self, text: str, *, adds_special: bool, limit: int) -> list[int]:
        """Text far past `limit` tokens is refused after only its start has been read."""
        length = _USUAL_CHARACTERS * (limit + _SPARE_TOKENS)
        while True:
            try:
                text[:length].encode()
            except UnicodeError:
                raise InputError("the prompt is not valid text. Pass it in UTF-8") from None
            # Unlike `encode`, this lets other threads run.
            (encoding,) = self._own.encode_batch([text[:length]], add_special_tokens=adds_special)
            is_whole = length >= len(text)
            if len(encoding) >= limit + (0 if is_whole else _SPARE_TOKENS):
                raise too_long(f"{'' if is_whole else 'over '}{len(encoding)}", limit)
            if is_whole:
                return list(encoding.ids)
            length *= 2

    def decode(self, tokens: Sequence[int], *, keeps_special: bool = False) -> str:
        return str(self._own.decode(list(tokens), skip_special_tokens=not keeps_special))

    def text_of(self, token: int) -> str:
        """Within a text: at the start, some tokenizers drop its space."""
        if self.spelling(token) is None:
            return ""
        once, twice = (self.decode([token] * count, keeps_special=True) for count in (1, 2))
        return twice[len(once) :]

    def spelling(self, token: int) -> str | None:
        """As the vocabulary has it. None for an id that only pads the logits."""
        found: str | None = self._own.id_to_token(token)
        return found


def too_long(count: object, limit: int) -> InputError:
    return InputError(
        f"the prompt has {count} tokens, and the cache holds {limit} with the answer. Shorten it, "
        "or choose a larger max_length (--max-length)"
    )


class Detokenizer:
    """A token's text depends on those before it, and may be only a part of a character.

    A special token has none, unless it is spelled as one of `kept`.
    """

    def __init__(
        self, tokenizer: Tokenizer, before: Sequence[int] = (), kept: Sequence[str] = ()
    ) -> None:
        self._tokenizer, self._kept = tokenizer, kept
        self._before, self._waiting = list(before), list[int]()

    def add(self, token: int) -> str:
        """The text that it completes."""
        if (spelling := self._tokenizer.spelling(token)) is None:
            return ""
        if spelling in self._kept and not self._tokenizer.decode([token, token]):
            return self.rest() + spelling
        self._waiting.append(token)
        piece = self._piece()
        if not piece or piece.endswith(_UNFINISHED):
            return ""
        self._before, self._waiting = self._waiting, []
        return piece

    def rest(self) -> str:
        piece, self._waiting = self._piece(), []
        return piece

    def _piece(self) -> str:
        decode = self._tokenizer.decode
        return decode(self._before + self._waiting)[len(decode(self._before)) :]
