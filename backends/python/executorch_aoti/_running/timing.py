"""How long a program's calls take, from host inputs to host outputs."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

from executorch_aoti._module import Module
from executorch_aoti._profile import Profile
from executorch_aoti._running.calls import Prepared

_WARM_UP = 2  # On a GPU, the first call picks kernels and the second captures a graph.
_SECONDS, _FEWEST, _MOST = 1.0, 3, 1000


def time_calls(
    module: Module, calls: Sequence[Prepared], repeat: int | None
) -> list[dict[str, Any]]:
    """Without `repeat`, for about a second."""
    warm_up = [_one_pass(module, calls) for _ in range(_WARM_UP)]
    passes: list[list[float]] = []
    end = time.perf_counter() + _SECONDS
    while len(passes) < (repeat or _FEWEST) or (
        not repeat and len(passes) < _MOST and time.perf_counter() < end
    ):
        passes.append(_one_pass(module, calls))
    return [
        {
            "method": call.method._name,
            "shapes": call.shapes,
            "repeats": len(times),
            "first_seconds": first,
            "median_seconds": statistics.median(times),
            "least_seconds": min(times),
        }
        for call, first, times in zip(calls, warm_up[0], zip(*passes, strict=True), strict=True)
    ]


def profile_calls(
    module: Module, calls: Sequence[Prepared], trace: str | None
) -> list[dict[str, Any]]:
    profiles = []
    for call in calls:
        module.reset()
        profiles.append(call.method.profile(*call.inputs))
    if trace:
        Profile(tuple(step for each in profiles for step in each.steps)).write_trace(trace)
    return [
        {
            "method": call.method._name,
            "shapes": call.shapes,
            "steps": [step._asdict() for step in profile.steps],
            "table": str(profile),
        }
        for call, profile in zip(calls, profiles, strict=True)
    ]


def _one_pass(module: Module, calls: Sequence[Prepared]) -> list[float]:
    module.reset()  # Or a position that the program counts would run past its cache.
    times = []
    for call in calls:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return times
