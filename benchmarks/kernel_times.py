"""What each GPU kernel adds to a run. Kernels overlap, so that is from one's end to the next's."""

import collections
import itertools
import re
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile


def of(run: Callable[[], object]) -> collections.Counter[str]:
    """Microseconds by name."""
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        run()
        torch.cuda.synchronize()
    on_gpu = (each for each in trace.events() if each.device_type.name == "CUDA")
    ends = sorted((each.time_range.end, each.name) for each in on_gpu)
    times: collections.Counter[str] = collections.Counter()
    for (before, _), (end, name) in itertools.pairwise(ends):
        times[re.sub(r"void |\w+::|\(anonymous namespace\)::|[<(](?!anon).*", "", name)] += (
            end - before
        )
    return times
