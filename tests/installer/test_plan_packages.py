"""Pythons, environments, indexes and disks."""

from dataclasses import replace
from pathlib import Path

import pytest

from buildkit.data.facts import Disk, Listing, System
from tests.installer.machines import (
    H100,
    PYPI,
    WINDOWS,
    driver,
    listing,
    machine,
    plan,
    python,
    pytorch_unreachable,
    refusal,
    wheels,
    why,
)

GPU = driver(580, H100)


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        (python("3.8.18"), "is Python 3.8.18"),
        (python("3.16.0"), "is Python 3.16.0"),
        (python(bits=32), "is 32-bit"),
        (python(free_threaded=True), "is free-threaded"),
        (python(implementation="pypy"), "is pypy"),
        (python(has_headers=False), "apt install python3.12-dev"),
        (python(externally_managed=True), "--env .venv"),
        (python(writable=False), "may not write"),
    ],
)
def test_a_python_that_cannot_be_served(facts, cause):
    assert cause in refusal(machine(python=facts))


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        (System("darwin", "aarch64"), "darwin-aarch64 is not supported"),
        (System("linux", "ppc64le"), "linux-ppc64le is not supported"),
        (System(glibc="2.17"), "glibc 2.28"),
        (System(glibc="musl"), "glibc 2.28"),
    ],
)
def test_a_system_that_cannot_be_served(system, cause):
    assert cause in refusal(machine(system=system))


@pytest.mark.parametrize(("torch", "warned"), [("2.11.0", 1), ("2.12.1", 1), ("2.13.0", 0)])
def test_a_torch_that_executorchs_own_bindings_do_not_fit(torch, warned):
    made = plan(machine(GPU, "13.0", constraints=(f"torch=={torch}",)))
    assert wheels(made) == (torch, "cu130", "1.5.1")
    assert sum("executorch.runtime cannot run" in each for each in made.warnings) == warned


def test_python_310_gets_the_last_pair_that_has_it():
    made = plan(machine(GPU, "13.0", python=python("3.10.13")))
    assert wheels(made) == ("2.14.1", "cu130", "1.5.1")
    assert "torch 2.15.0 (cu132): it needs Python 3.11 to 3.15" in why(made)


@pytest.mark.parametrize(
    ("torch", "cuda"), [("2.14.1+cpu", None), ("2.14.1+cu126", "12.6"), ("2.14.1+rocm7.1", None)]
)
def test_a_torch_that_cannot_use_the_gpu_is_replaced_by_an_exact_pin(torch, cuda):
    installed = python(torch=torch, cuda=cuda, executorch="1.5.1")
    made = plan(machine(GPU, "13.0", python=installed, constraints=("torch<2.15",)))
    assert "torch===2.14.1+cu130" in made.requirements
    assert f"The installed torch {torch} will be replaced." in made.warnings


def test_an_installed_pair_that_fits_is_kept_until_upgrade():
    facts = machine(GPU, "13.0", python=python(torch="2.13.0", cuda="13.0", executorch="1.5.1"))
    assert wheels(plan(facts)) == ("2.13.0", "cu130", "1.5.1")
    assert wheels(plan(facts, upgrade=True)) == ("2.15.0", "cu132", "1.6.0")
    assert wheels(plan(facts, executorch="1.6.0")) == ("2.15.0", "cu132", "1.6.0")


def test_the_pinned_torch_is_kept_or_refused():
    def kept(torch, cuda):
        return machine(GPU, "13.0", python=python(torch=torch, cuda=cuda))

    assert wheels(plan(kept("2.11.0", "13.0"), keep_torch=True)) == ("2.11.0", "cu130", "1.5.1")
    assert "it has no CUDA" in refusal(kept("2.14.1+cpu", None), keep_torch=True)
    assert "it is for CUDA 12" in refusal(kept("2.11.0+cu128", "12.8"), keep_torch=True)
    assert "no executorch on offer" in refusal(kept("2.16.0", "13.2"), keep_torch=True)
    assert "no torch to keep" in refusal(kept(None, None), keep_torch=True)


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        (("torch<=2.14.1",), ("2.14.1", "cu130", "1.5.1")),
        (("torch==2.14.0",), ("2.14.0", "cu130", "1.5.1")),
        (("executorch<1.6", "Torch!=2.14.*"), ("2.13.0", "cu130", "1.5.1")),
        (("torch<2.12 ; python_version < '3.11'",), ("2.15.0", "cu132", "1.6.0")),
    ],
)
def test_the_newest_pair_that_the_constraints_allow(constraints, expected):
    assert wheels(plan(machine(GPU, "13.0", constraints=constraints))) == expected


def test_constraints_that_allow_nothing_are_named():
    assert "your constraints say torch<2.5" in refusal(machine(constraints=("torch<2.5",)))


def test_the_examples_share_the_resolve_that_pins_torch():
    made = plan(machine(GPU, "13.0"))
    assert {"torch===2.15.0+cu132", "torchvision===0.29.2+cu132", "timm"} <= {*made.requirements}
    assert "timm" not in plan(machine(GPU, "13.0"), minimal=True).requirements
    assert "executorch[vgf]===1.6.0" in plan(machine(), extras=("vgf",)).requirements


def test_an_installed_torchvision_follows_a_replaced_torch():
    installed = python(torch="2.11.0+cpu", packages={"torchvision": "0.26.0+cpu"})
    made = plan(machine(GPU, "13.0", python=installed), minimal=True)
    assert "torchvision===0.29.2+cu132" in made.requirements


def test_stable_falls_back_to_the_default_index_and_says_so():
    made = plan(machine(GPU, "13.0", listings=(PYPI, *pytorch_unreachable())))
    assert (made.torch.full_version, made.torch.index_url) == ("2.15.0", "https://pypi.org/simple")
    assert "PyTorch's index cannot be reached" in made.warnings[0]
    assert "Passed over torch 2.16.0" in why(made)
    assert made.pages == ()


def test_the_fallback_never_crosses_a_major_version_or_drops_cuda():
    facts = machine(driver(570, H100), "12.8", listings=(PYPI, *pytorch_unreachable()))
    assert "the default index has no fitting build" in refusal(facts)


def test_a_host_plan_prefers_a_cpu_build_and_warns_of_any_other():
    with_cpu = listing("default", torch="2.15.0 2.13.0+cpu", executorch="1.6.0 1.5.1")
    assert plan(machine(listings=(with_cpu, *pytorch_unreachable()))).torch.variant == "cpu"
    made = plan(machine(listings=(PYPI, *pytorch_unreachable())))
    assert "this CUDA build is larger" in why(made)


def test_a_lost_nightly_and_an_unreachable_index_are_two_messages():
    nightly = listing(
        "cpu", "nightly", torch="2.17.0.dev20261220+cpu", executorch="1.7.0.dev20261221+cpu"
    )
    pinned = machine(listings=(nightly,), constraints=("torch==2.16.0.dev20260901",))
    lost = refusal(pinned, channel="nightly")
    unreachable = refusal(
        machine(listings=(PYPI, *pytorch_unreachable("nightly"))), channel="nightly"
    )
    assert "nightlies leave it" in lost and "cannot be reached" not in lost
    assert "cannot be reached" in unreachable and "nightlies leave it" not in unreachable


def test_a_nightly_executorch_gets_the_torch_it_asks_for_or_one_no_newer():
    torch = "2.17.0.dev20261222+cpu 2.17.0.dev20261220+cpu 2.17.0.dev20261210+cpu"
    dated = listing("cpu", "nightly", torch=torch, executorch="1.7.0.dev20261221+cpu")
    assert plan(machine(listings=(dated,)), channel="nightly").torch.version.endswith("1220")
    declared = replace(dated, torch_needed={"1.7.0.dev20261221+cpu": "==2.17.0.dev20261210"})
    assert plan(machine(listings=(declared,)), channel="nightly").torch.version.endswith("1210")


def test_an_offline_nightly_plan_has_the_index_and_no_versions():
    made = plan(machine(GPU, "13.0"), channel="nightly", offline=True)
    assert wheels(made) == (None, "cu130", None)
    assert made.torch.index_url == "https://download.pytorch.org/whl/nightly/cu130"


def test_the_index_settles_what_the_table_is_unsure_of():
    assert plan(machine(GPU, "13.0")).torch.variant == "cu132"
    confirmed = listing("cu130", torch="2.15.0+cu130")
    assert plan(machine(GPU, "13.0", listings=(confirmed,))).torch.variant == "cu130"
    patched = listing("cu126", torch="2.14.2+cu126 2.14.1+cu126")
    assert plan(machine(GPU, "12.6", listings=(patched,))).torch.version == "2.14.2"


def test_a_release_newer_than_the_table_waits_for_the_test_channel():
    def listings(channel):
        versions = {"torch": "2.17.0+cpu 2.15.0+cpu", "executorch": "1.7.0+cpu 1.6.0+cpu"}
        return (PYPI, listing("cpu", channel, needs={"1.7.0+cpu": "==2.17.0"}, **versions))

    stable = plan(machine(listings=listings("stable")))
    assert stable.executorch.version == "1.6.0"
    assert "newer than this buildkit knows" in why(stable)
    assert plan(machine(listings=listings("test")), channel="test").executorch.version == "1.7.0"


def test_an_offline_install_is_planned_from_its_wheelhouse():
    house = Listing("wheelhouse", "/w", versions={"executorch": ("1.5.1",)})
    options = {"offline": True, "wheelhouse": Path("/w")}
    facts = machine(GPU, "13.0", python=python(torch="2.11.0", cuda="13.0"), listings=(house,))
    made = plan(facts, keep_torch=True, no_deps=True, **options)
    assert (made.torch.source, made.executorch.source, made.pages) == (
        "installed",
        "wheelhouse",
        (),
    )
    assert "wheelhouse has no torch" in refusal(replace(facts, python=python()), **options)


def test_space_is_checked_for_each_file_system():
    def with_free(environment, cache):
        disks = (Disk("/home", ("environment",), environment), Disk("/var", ("cache",), cache))
        return machine(GPU, "13.0", disks=disks)

    assert plan(with_free(7000, 4000))
    assert "/home, which has 3000 MiB free" in refusal(with_free(3000, 99000))
    assert "BUILDKIT_CACHE_DIR" in refusal(with_free(99000, 900))
    assert "7000 MiB free" in refusal(
        machine(GPU, "13.0", disks=(Disk("/", ("environment", "cache"), 7000),))
    )
    assert "noexec" in refusal(machine(disks=(Disk("/mnt", ("environment",), 99000, True),)))


def test_windows_path_length_is_checked():
    deep = python(prefix="C:\\" + "folder\\" * 14)
    assert "LongPathsEnabled" in refusal(
        machine(system=replace(WINDOWS, long_paths=False), python=deep)
    )
    assert plan(machine(system=WINDOWS, python=deep))


@pytest.mark.parametrize("cache", ["/home/o'neil/.cache", "/a$b", '/a"b', "/a;b"])
def test_a_cache_path_that_breaks_the_compilers_is_refused_early(cache):
    assert "BUILDKIT_CACHE_DIR" in refusal(machine(cache=cache))


def test_python_3_15_waits_for_a_wheel_of_the_tokenizers():
    facts = {"python": python("3.15.0")}
    assert "pytorch-tokenizers, which has no wheel for Python 3.15" in refusal(machine(**facts))
    assert plan(machine(**facts), no_deps=True)
    later = listing("default", executorch="1.6.0", **{"pytorch-tokenizers": "1.6.0"})
    assert plan(machine(listings=(later,), **facts)).executorch.version == "1.6.0"
