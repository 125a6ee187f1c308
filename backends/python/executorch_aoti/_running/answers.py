"""What `complete`, `chat` and `transcribe` return."""

import time
from collections.abc import Iterator
from typing import Literal

FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]


class Answer:
    """An iterator of text. It owns its state, so read it when you like, from one thread at a time.

    `prompt` and `tokens` are ids. `finish_reason` is None until the answer has ended.
    """

    def __init__(self) -> None:
        self.prompt: list[int] = []
        self.tokens: list[int] = []
        self.finish_reason: FinishReason | None = None
        self._text: list[str] = []
        self._first_token_at: float | None = None

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        while self.finish_reason is None:
            if piece := self.step():
                return piece
        raise StopIteration

    @property
    def text(self) -> str:
        """All that has been read so far."""
        return "".join(self._text)

    def step(self) -> str:
        """Do the least amount of work, and return its text, which may be none."""
        try:
            piece = self._advance()
        except BaseException:
            self.cancel()
            raise
        if self.tokens and self._first_token_at is None:
            self._first_token_at = time.perf_counter()
        self._text.append(piece)
        return piece

    def cancel(self) -> None:
        """End it early, from any thread."""
        raise NotImplementedError

    def _advance(self) -> str:
        raise NotImplementedError
