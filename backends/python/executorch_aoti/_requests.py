"""How buildkit, which imports none of this, has work done in an environment.

A request is a JSON file. Each thing to tell is a marked line of JSON, and the last is the result.
"""

import json
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from executorch_aoti._contract import REPLY_MARK, REQUEST_FORMAT
from executorch_aoti._errors import Error, InputError


def tell(**news: object) -> None:
    print(f"\n{REPLY_MARK}{json.dumps(news)}", file=sys.__stdout__, flush=True)


def _in_parts(error: Error) -> dict[str, object]:
    """Its first sentence is the cause. After the fix, it may quote the error that led to it."""
    ours, *quote = re.split(rf"\. (?={type(error.__cause__).__name__}: )", str(error), maxsplit=1)
    cause, *fix = re.split(r"\. (?=[A-Z]|torch)", ours, maxsplit=1)
    usage = isinstance(error, InputError)
    return {"message": cause, "fix": "".join(fix), "details": "".join(quote), "usage": usage}


def show(error: Error) -> None:
    """As buildkit would."""
    parts = _in_parts(error)
    print(f"error: {parts['message']}.", file=sys.stderr)
    if parts["fix"]:
        print(f"fix: {parts['fix']}.", file=sys.stderr)


def _end_with_command(request: dict[str, Any]) -> None:
    """Also after `kill -9`, so that nothing is changed once the command has gone."""
    if sys.platform == "win32":
        import _winapi

        command = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, request["command_process"])
        _winapi.WaitForSingleObject(command, _winapi.INFINITE)
        os._exit(1)
    else:
        for lifeline in request["lifeline"]:
            os.read(lifeline, 1)
            leads_group = os.getpgrp() == os.getpid()  # Then its compilers are in that.
            (os.killpg if leads_group else os.kill)(os.getpid(), signal.SIGKILL)


def _accept(text: str | bytes) -> dict[str, Any]:
    request: dict[str, Any] = json.loads(text)
    if request["format"] != REQUEST_FORMAT:
        raise Error("the delegate is of another release. Run `buildkit install` again")
    threading.Thread(target=_end_with_command, args=[request], daemon=True).start()
    return request


def take_over(work: Callable[[dict[str, Any]], int]) -> NoReturn:
    """In place of the command, so it speaks to the user itself. `work` gives the exit status."""
    try:
        sys.exit(work(_accept(os.environ.pop("EXECUTORCH_AOTI_REQUEST"))))
    except Error as error:
        show(error)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(1)  # Python's own way out would write to the pipe again.


def serve(work: Callable[[dict[str, Any]], dict[str, Any]]) -> NoReturn:
    try:
        tell(result=work(_accept(Path(sys.argv[1]).read_bytes())))
    except Error as error:
        traceback.print_exc()  # For the log.
        tell(error=_in_parts(error))
        sys.exit(1)
    sys.exit(0)
