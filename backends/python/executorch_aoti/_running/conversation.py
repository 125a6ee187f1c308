"""The work of `buildkit chat`."""

import contextlib
import importlib
import io
import sys
from typing import Any

from executorch_aoti import _requests
from executorch_aoti._errors import InputError
from executorch_aoti._running.generation import Generator

_HELP = "Ctrl-C ends an answer, /clear forgets the conversation, and /exit or Ctrl-D leaves."


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def _answer(generator: Generator, messages: list[Any], options: dict[str, Any]) -> dict[str, Any]:
    answer = generator.chat(messages, **options)
    try:
        for piece in answer:
            print(piece, end="", flush=True)
    except KeyboardInterrupt:
        answer.cancel()
    print()
    if len(answer.prompt) + len(answer.tokens) >= generator.max_length:
        _note("The cache is full. Type /clear, or start again with a larger --max-length.")
    return answer.message


def converse(request: dict[str, Any]) -> int:
    is_typed = sys.stdin.isatty()
    with contextlib.suppress(ImportError):  # Windows has none: its console edits lines itself.
        importlib.import_module("readline")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if isinstance(sys.stdin, io.TextIOWrapper) and not is_typed:
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    generator = Generator(request["folder"], max_sessions=1, **request["loading"])
    system, options = request["system"], request["options"]
    opening = [] if system is None else [{"role": "system", "content": system}]
    # A wrong flag, or a model that cannot chat, is refused before anything is typed.
    generator.chat([*opening, {"role": "user", "content": "Hello"}], **options).cancel()
    if is_typed:
        _note(_HELP)
    messages: list[Any] = opening
    while True:
        try:
            line = input("> " if is_typed else "")
            if line.strip() == "/exit":
                return 0
            if line.strip() == "/clear":
                messages = opening
            elif line.strip():
                asked = [*messages, {"role": "user", "content": line}]
                messages = [*asked, _answer(generator, asked, options)]
        except EOFError:
            print(end="\n" * is_typed)
            return 0
        except KeyboardInterrupt:
            if not is_typed:
                raise
            _note(f"\n{_HELP}")
        except UnicodeDecodeError:
            _note(f"That line is not text in {sys.stdin.encoding}. Type it again.")
        except InputError as error:
            if not is_typed:
                raise
            _requests.show(error)
            _note("That message was left out. /clear forgets the earlier ones.")


if __name__ == "__main__":
    _requests.take_over(converse)
