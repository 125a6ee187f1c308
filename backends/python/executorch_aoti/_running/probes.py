"""Compare the engine with the logits that transformers gave for ever longer parts of one text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti._errors import Error
from executorch_aoti._running import records
from executorch_aoti._running.engine import MOST_ALTERNATIVES, Engine, Sampling


def errors(folder: Path, recorded: records.Records, libraries: Sequence[Path]) -> list[float]:
    """For each length, that of the likeliest tokens' scores, over the size of a usual logit."""
    lengths, tokens = recorded.probed_lengths, records.load_array(folder / records.PROBE_TOKENS)
    decoding = recorded.decoding or records.Decoding()
    engine = Engine(folder, decoding, max_length=max(lengths) + 1, libraries=libraries)
    sampling = Sampling(logprobs=min(MOST_ALTERNATIVES, engine.vocabulary))
    found = []
    for length, logits in zip(
        lengths, records.load_array(folder / records.PROBE_LOGITS), strict=True
    ):
        if (token := engine.start(tokens[:length].tolist(), sampling, 1).take()) is None:
            raise Error(f"the program gave no token after {length} of them")
        found.append(_error(token.alternatives, logits.astype("float64")))
    return found


def _error(likeliest: Sequence[tuple[int, float]], logits: Any) -> float:
    expected = logits - numpy.logaddexp.reduce(logits)
    tokens, scores = map(numpy.array, zip(*likeliest, strict=True))
    # By token, and by rank, which shows a likely token that the program missed.
    by_rank = numpy.sort(expected)[::-1][: len(scores)]
    kept = numpy.isfinite(by_rank)
    worst = max(_size((scores - each)[kept]) for each in (expected[tokens], by_rank))
    return worst / (_size(logits[numpy.isfinite(logits)]) or 1)


def _size(values: Any) -> float:
    return float(numpy.sqrt(numpy.mean(numpy.square(values))))
