"""Compilers as variables name them, with launchers and flags, for callers that run one program."""

import hashlib
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from executorch_aoti._errors import Error


def _script(words: list[str], name: str, cache: Path) -> str:
    """It is kept, since torch and Triton remember a compiler's path from one export to the next."""
    text = f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'.encode(errors="surrogateescape")
    script = cache / hashlib.sha256(text).hexdigest()[:16] / name
    if not script.exists():
        script.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=script.parent) as scratch:
            draft = Path(scratch, name)
            draft.write_bytes(text)
            draft.chmod(0o755)
            draft.replace(script)
    return str(script)


def as_one_program(variable: str, command: str, cache: Path) -> str:
    """A plain path that does what `command`, the variable's value, does."""

    def refusal(fault: str) -> Error:
        return Error(
            f"export needs a compiler, and {command} {fault}. Correct or unset {variable}, or "
            "install that compiler"
        )

    try:
        words = [command] if shutil.which(command) else shlex.split(command)
    except ValueError:
        raise refusal("has an open quote") from None
    if not (words and shutil.which(words[0])):
        raise refusal("was not found")
    plain = len(words) == 1 and shlex.quote(words[0]) == words[0]
    program = words[0] if plain else _script(words, variable.lower(), cache)
    try:
        done = subprocess.run(
            [program, "--version"], capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise refusal(f"does not run ({error})") from None
    if done.returncode:
        raise refusal(f"does not run ({done.stderr.strip()[:300]})")
    return program
