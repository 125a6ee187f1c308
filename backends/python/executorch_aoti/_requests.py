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


def serve(work: Callable[[dict[str, Any]], dict[str, Any]]) -> NoReturn:
    try:
        request = json.loads(Path(sys.argv[1]).read_bytes())
        if request["format"] != REQUEST_FORMAT:
            raise Error("the delegate is of another release. Run `buildkit install` again")
        tell(result=work(request))
    except Error as error:
        traceback.print_exc()  # For the log.
        cause, *fix = re.split(r"\. (?=[A-Z]|torch)", str(error), maxsplit=1)
        tell(error={"message": cause, "fix": "".join(fix), "usage": isinstance(error, InputError)})
        sys.exit(1)
    sys.exit(0)
