"""For any generated machine: a plan that keeps every row of the table, or a refusal with a fix."""

import json
import random
from collections import Counter
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from buildkit.base.errors import Refusal
from buildkit.data import compatibility as table
from buildkit.data.compatibility import release
from buildkit.data.facts import Compiler, Driver, Gpu
from buildkit.data.facts_file import from_document, to_document
from buildkit.data.options import Options
from buildkit.planning.planner import variants_worth_asking
from buildkit.surveying.doctor import examine
from tests.installer.machines import (
    ARM,
    LINUX,
    PYPI,
    WINDOWS,
    driver,
    gcc,
    listing,
    machine,
    msvc,
    plan,
    python,
    toolkit,
    why,
)

MACHINES = 3000
SMS = (37, 52, 61, 70, 75, 80, 86, 87, 89, 90, 90, 100, 103, 110, 120, 121, 130)
TOOLKITS = ("11.8", "12.4", "12.6", "12.8", "12.9", "13.0", "13.1", "13.2", "13.4", "13.5", "14.0")
INSTALLED = [
    ("2.9.1", "12.8", None),
    ("2.11.0", "13.0", "1.5.1"),
    ("2.13.0+cpu", None, "1.5.1"),
    ("2.14.1+cu126", "12.6", "1.5.1"),
    ("2.14.1", "13.0", "1.6.0"),
    ("2.15.0+cu132", "13.2", "1.6.0"),
]


def generated(rng):
    def some(items, most):
        return rng.sample(items, rng.randint(0, most))

    def rarely(chance=0.15):
        return rng.random() < chance

    system = rng.choice([LINUX, LINUX, LINUX, ARM, WINDOWS])
    gpus = [Gpu(f"GPU {sm}", sm, not rarely(0.05)) for sm in some(SMS, 1) + some(SMS, rarely())]
    found = (
        driver(rng.choice([470, 525, 550, 570, 580, 580, 610, 610]), *gpus) if gpus else Driver()
    )
    found = Driver(rng.choice(["broken", "unknown"]), detail="?") if rarely(0.05) else found
    origins = ["PATH", "PATH", "search", "search", "CUDACXX"]
    toolkits = [
        toolkit(each, origin)
        for each, origin in zip(some(TOOLKITS, 3), rng.sample(origins, 3), strict=False)
    ]
    if system is WINDOWS:
        compilers = [msvc(each) for each in some(["19.16", "19.29", "19.44", "19.50"], 2)] or [
            msvc("19.44")
        ]
    else:
        compilers = [gcc(rng.randint(8, 16)), *(gcc(each) for each in some(range(8, 17), 2))]
        compilers += [Compiler("/usr/bin/clang++", "clang", f"{rng.randint(14, 23)}.0")] * rarely()
    installed = rng.choice(INSTALLED) if rarely(0.3) else (None, None, None)
    facts = machine(
        found,
        *toolkits,
        system=system,
        compilers=tuple(compilers),
        python=python(f"3.{rng.randint(10, 15)}.1", *installed),
        constraints=(f"torch<2.{rng.randint(12, 16)}",) * rarely(),
        variables={"CUDAARCHS": "90"} if found.state == "unknown" else {},
    )
    cpu = rarely(0.1)
    cuda = release(rng.choice(TOOLKITS)) if rarely(0.1) and not cpu else None
    if not cpu and rarely():
        facts.variables["CMAKE_ARGS"] = "-DEXECUTORCH_BUILD_CUDA=ON"
    options = {"cpu": cpu, "cuda": cuda, "keep_torch": bool(installed[0]) and rarely(0.4)}
    if rarely(0.25):  # a plan that still takes from PyTorch's index has failed to ask it
        asked = variants_worth_asking(facts, Options(**options))
        facts = replace(
            facts, listings=(PYPI, *(listing(each, state="unreachable") for each in asked))
        )
    return facts, options


def runs(gpu, code, cuda):
    """NVIDIA's rule, written out apart from the planner's."""
    if code == 87 or (gpu == 87 and cuda < (13, 2)):
        return gpu == code
    return gpu // 10 == code // 10 and code <= gpu


def check_pair(facts, made):
    torch, executorch = (
        table.torch_row(made.torch.version),
        table.executorch_row(made.executorch.version),
    )
    assert release(made.torch.version) in executorch.torches
    assert facts.system.os in executorch.systems
    for row in (torch, executorch):
        assert row.pythons[0] <= facts.python.release <= row.pythons[1]
    if made.torch.source == "pytorch":
        assert made.torch.variant in ("cpu", *torch.variants)
        assert not facts.listings
    for line in facts.installers.constraints:
        assert made.torch.version in SpecifierSet(line.removeprefix("torch"))


def check_cuda(facts, options, made):
    version = release(made.cuda.version)
    row = next(each for each in table.CUDA if each.version == version)
    assert options["cuda"] in (None, version)
    assert all(each.nvcc == made.cuda.nvcc for each in facts.toolkits if each.origin == "CUDACXX")
    assert table.OLDEST_COMPILER[made.compiler.family] <= made.compiler.number
    assert made.compiler.number <= row.newest_compiler[made.compiler.family]
    built = list(map(int, made.cuda.architectures))
    assert built and set(built) <= set(row.architectures)
    assert made.torch.variant in ("cpu",) or made.torch.variant.startswith(f"cu{version[0]}")
    for gpu in facts.driver.visible_gpus:
        assert release(facts.driver.version)[0] >= table.DRIVER_FLOOR[version[0]]
        assert any(runs(gpu.architecture, code, version) for code in built)
        if facts.system.os == "linux":
            codes = getattr(table.VARIANTS[made.torch.variant], facts.system.arch)
            of_torch = table.variant_cuda(made.torch.variant)
            assert any(runs(gpu.architecture, code, of_torch) for code in codes)


def test_no_plan_breaks_the_table_or_goes_to_the_cpu_in_silence():
    seen = Counter()
    for seed in range(MACHINES):
        facts, options = generated(random.Random(seed))
        try:
            made = plan(facts, **options)
        except Refusal as error:
            assert error.message and error.fix, seed
            assert not options["cpu"] or "driver" not in error.message, seed
            seen["refused"] += 1
            continue
        check_pair(facts, made)
        if options["keep_torch"]:
            assert made.torch.full_version == facts.python.packages["torch"], seed
        if made.cuda:
            check_cuda(facts, options, made)
        else:
            has_nothing = facts.driver.state in ("absent", "working") and not facts.toolkits
            assert options["cpu"] or (has_nothing and not facts.driver.visible_gpus), seed
            assert "Host only" in why(made), seed
        oldest = min((gpu.architecture for gpu in facts.driver.visible_gpus), default=0)
        assert (made.verify_on == "cuda") == bool(made.cuda and oldest >= 70), seed
        seen["gpu" if made.verify_on == "cuda" else "image" if made.cuda else "host"] += 1
    assert min(seen[kind] for kind in ("refused", "gpu", "image", "host")) > MACHINES // 20, seen


def test_facts_round_trip_and_no_check_dies():
    for seed in range(100):
        facts, options = generated(random.Random(seed))
        assert from_document(json.loads(json.dumps(to_document(facts))), "facts") == facts
        findings = examine(facts, Options(**options)).values()
        assert not [each for each in findings if "died" in each.message], seed
        assert all(each.fix for each in findings if each.verdict in ("warn", "fail")), seed
