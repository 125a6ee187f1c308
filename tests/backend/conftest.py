"""Exports are slow, so those that the selected tests need run side by side, in the background.

With BUILDKIT_TEST_PROGRAMS set to a folder, they are kept there and used again.
"""

import concurrent.futures
import dataclasses
import functools
import os
from pathlib import Path

import executorch_aoti
import pytest

from tests.backend import catalog, forks


@dataclasses.dataclass
class Program:
    name: str
    device: str
    path: Path

    @functools.cached_property
    def model(self):
        return catalog.build(self.name, self.device).model

    def load(self):
        return executorch_aoti.load(self.path)


def export(name, device, folder):
    if not (folder / "model.pte").exists():
        forks.call(catalog.export, name, device, folder)
    return folder / "model.pte"


@pytest.fixture(scope="session")
def exported(request, tmp_path_factory):
    root = Path(os.environ.get("BUILDKIT_TEST_PROGRAMS") or tmp_path_factory.mktemp("programs"))
    pool = concurrent.futures.ThreadPoolExecutor(os.cpu_count())

    @functools.cache
    def start(name, device):
        return pool.submit(export, name, device, root / device / name)

    for item in request.session.items:
        if not item.get_closest_marker("skip"):
            chosen = getattr(item, "callspec", None) and item.callspec.params.get("program")
            for name in catalog.ENTRIES.keys() & {*getattr(item, "fixturenames", ()), chosen}:
                start(name, device_of(item))
    yield lambda name, device: Program(name, device, start(name, device).result())
    pool.shutdown(cancel_futures=True)


def device_of(item):
    return "cuda" if item.get_closest_marker("gpu") else "cpu"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on both flavours. Without it, a test's programs follow its gpu marker."""
    return request.param


@pytest.fixture
def program(request, exported):
    """The entry that an indirect parameter names."""
    return exported(request.param, device_of(request.node))


def fixture_for(name):
    return pytest.fixture(name=name)(
        lambda request, exported: exported(name, device_of(request.node))
    )


globals().update({f"_{name}": fixture_for(name) for name in catalog.ENTRIES})
