"""Whole tasks on a GPU, against their recipes in eager, which other tests hold to transformers."""

import executorch_aoti
import numpy
import pytest

from tests.backend import catalog, tasks

pytestmark = pytest.mark.gpu

PHOTOS = [tasks.photo(150, 100), tasks.photo(61, 97)]
SOUND = numpy.random.default_rng(0).normal(0.1, 0.1, 30_001).astype("float32")
CALLS = {
    "embedder": lambda task: task([*tasks.TEXTS, tasks.LONG]),
    "tagger": lambda task: task(tasks.TEXTS[:3]),
    "image_classifier": lambda task: task(PHOTOS * 9),
    "contrastive": lambda task: task(PHOTOS, candidate_labels=["the cat", "Berlin", "a"]),
    "detector": lambda task: task(PHOTOS * 5, threshold=0.05),
    "recogniser": lambda task: task({"raw": SOUND, "sampling_rate": 16_000}),
    "t5": lambda task: task(tasks.TEXTS),
}


def both(program, tmp_path):
    name = program.name.removeprefix("half_")
    ours, theirs = executorch_aoti.pipeline(program.path.parent), tasks.TINY[name](tmp_path)
    return CALLS[name](ours), CALLS[name](tasks.eager(theirs))


@pytest.mark.parametrize("program", catalog.TASKS, indirect=True)
def test_the_result_is_eagers(program, tmp_path):
    tasks.assert_same(*both(program, tmp_path), 1e-3)


@pytest.mark.parametrize("program", [f"half_{name}" for name in catalog.TASKS], indirect=True)
def test_bfloat16_passes_its_verification_and_answers_each_input(program, tmp_path):
    found, expected = both(program, tmp_path)
    assert type(found) is type(expected) and len(found) == len(expected)
