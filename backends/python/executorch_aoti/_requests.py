"""How buildkit, which imports none of this, has work done in an environment.

A request is a JSON file. Each thing to tell is a marked line of JSON, and the last is the result.
"""

import json
import re
import sys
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


def serve(work: Callable[[dict[str, Any]], dict[str, Any]]) -> NoReturn:
    try:
        request = json.loads(Path(sys.argv[1]).read_bytes())
        if request["format"] != REQUEST_FORMAT:
            raise Error("the delegate is of another release. Run `buildkit install` again")
        tell(result=work(request))
    except Error as error:
        traceback.print_exc()  # For the log.
        tell(error=_in_parts(error))
        sys.exit(1)
    sys.exit(0)
