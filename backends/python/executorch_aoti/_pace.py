"""Python is tuned for short calls and few objects. Tracing and the imports for it have neither."""

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_FRAME_WORDS = 1 << 16
_SELDOM = 200_000, 20, 100


def hurried(work: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Runs it with few collections, each of which would visit millions of objects that stay.

    CPython also maps and unmaps a block of frames for each call that crosses a block's end. One
    large frame gets a block with room for all that it calls.
    """

    def run(*arguments: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        usual = gc.get_threshold()
        gc.set_threshold(*_SELDOM)
        try:
            return work(*arguments, **named)
        finally:
            if usual != _SELDOM:  # Or another thread's export set it, and will put it back.
                gc.set_threshold(*usual)

    run.__code__ = run.__code__.replace(co_stacksize=_FRAME_WORDS)
    return functools.wraps(work)(run)
