from contextlib import closing

import pytest

from buildkit import bootstrap
from tests.installer.sandbox import Sandbox
from tests.installer.wheels import Index, framework, repacked, wheel


@pytest.fixture(scope="session")
def tool_wheels():
    """The real build back end and buildkit's dependencies. CMake and Ninja come from PATH."""
    empty = [wheel("cmake", "4.0.0", files={}), wheel("ninja", "1.13.0", files={})]
    return [
        *repacked("scikit-build-core", *bootstrap.REQUIREMENTS),
        wheel("tomli", "2.0.1", files={}),
        *empty,
    ]


def usual_index(tool_wheels):
    """Two releases of each framework, and on PyTorch's index a copy of a stranger's project."""
    served = Index()
    needs = ("torchao>=0.18.0", "helper", "legacy")
    served.add(
        "simple",
        *tool_wheels,
        framework("executorch", "1.5.1", *needs),
        framework("executorch", "1.6.0", "torch==2.15.0", *needs),
        *(wheel(name, "0.18.0") for name in ("torchao", "ruamel.yaml", "setuptools", "helper")),
        wheel("legacy", "1.0"),
    )
    served.add(
        "whl/cpu",
        framework("torch", "2.14.1+cpu", "helper"),
        framework("torch", "2.15.0+cpu", "helper"),
        wheel("helper", "99.0"),
    )
    return served


@pytest.fixture
def index(tool_wheels):
    with closing(usual_index(tool_wheels)) as served:
        yield served


@pytest.fixture(scope="module")
def builder(tmp_path_factory, tool_wheels):
    """Another machine, with uv and the tiny project, that a module's tests share."""
    with closing(usual_index(tool_wheels)) as served:
        machine = Sandbox(tmp_path_factory.mktemp("builder"), served)
        machine.use("uv")
        machine.check_out()
        yield machine


@pytest.fixture
def sandbox(tmp_path, index):
    return Sandbox(tmp_path, index)


@pytest.fixture(params=["pip", "uv"])
def installer(request, sandbox):
    sandbox.use(request.param)
    return request.param
