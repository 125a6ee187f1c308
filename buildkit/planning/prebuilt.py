"""Which prebuilt wheel of the delegate fits, and why each of the others does not."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from buildkit.base.errors import Refusal
from buildkit.data.compatibility import DRIVER_FLOOR, dotted, release
from buildkit.data.facts import Driver, Gpu, Machine, Prebuilt
from buildkit.data.gpu_code import model_runs
from buildkit.data.options import Options
from buildkit.data.plan import CMake
from buildkit.data.settings import CXX_SETTINGS, build_settings
from buildkit.data.wheel_record import Record
from buildkit.planning import architectures
from buildkit.planning.architectures import describe
from buildkit.planning.notes import Notes
from buildkit.planning.toolchain import Toolchain, driver_runs

_MAX_TOLD = 8
_WHERE = {"installed": "is installed", "lock": "comes from the lock file"}

Objections = Callable[[Record], Iterator[str]]


@dataclass
class Choice:
    wheel: Prebuilt | None = None
    passed: dict[str, str] = field(default_factory=dict)

    @property
    def objections(self) -> list[str]:
        return [f"Passed over {name}: {why}." for name, why in self.passed.items()][:_MAX_TOLD]


def _candidates(machine: Machine, options: Options) -> list[Prebuilt]:
    """The best first. With no GPU to serve, a host wheel saves NVIDIA's libraries."""
    if locked := [each for each in machine.prebuilt if each.source == "lock"]:
        return locked
    record = machine.python.delegate
    usable = record and (record.portable or options.runtime)
    installed = [Prebuilt("installed", record=record)] if usable else []
    wants_a_file = options.upgrade or options.lock
    order = ["wheelhouse", *(("index", "installed") if wants_a_file else ("installed", "index"))]
    known = release(machine.driver.cuda or "")

    def rank(wheel: Prebuilt) -> tuple[object, ...]:
        if (its := wheel.record) is None:
            return (False,)
        cuda = release(its.cuda or "")
        newest = (Version(its.executorch), cuda <= known, cuda if cuda <= known else (), -cuda[1])
        return True, -order.index(wheel.source), its.cuda is None, bool(its.samples), *newest

    return sorted([*machine.prebuilt, *installed], key=rank, reverse=True)


def choose(machine: Machine, options: Options, objections: Objections, notes: Notes) -> Choice:
    choice = Choice()
    for wheel in _candidates(machine, options):
        why = next(objections(wheel.record), "") if wheel.record else wheel.fault
        if why and wheel.source == "lock":
            message = f"The lock file pins {wheel.filename}, and {why}."
            raise Refusal(message, "Pass --upgrade to renew the lock file.")
        if why:
            choice.passed[wheel.title] = why
        elif choice.wheel is None:
            choice.wheel = wheel
    if choice.wheel:
        where = _WHERE.get(choice.wheel.source, f"comes from the {choice.wheel.source}")
        notes.reasons += choice.objections
        notes.reasons.append(f"Nothing is compiled: a prebuilt delegate fits, and {where}.")
    return choice


def against_gpus(
    record: Record, driver: Driver, gpus: Sequence[Gpu], options: Options, chosen: Mapping[str, str]
) -> Iterator[str]:
    """What a wheel lacks for the GPUs at hand, and for those that a setting names."""
    if record.cuda is None:
        yield "it has no CUDA (--cpu would take it)"
        return
    cuda = release(record.cuda)
    if options.cuda not in (None, cuda):
        yield f"it is for CUDA {record.cuda}, and not {dotted(options.cuda or ())}"
    if cuda[0] not in DRIVER_FLOOR:
        yield f"this buildkit does not know CUDA {record.cuda}"
        return
    if gpus and not driver_runs(driver, cuda[0]):
        yield f"CUDA {record.cuda} needs driver {DRIVER_FLOOR[cuda[0]]} or later"
    built = architectures.from_cmake(record.architectures)
    for gpu in gpus:
        if not architectures.serve_gpu(built, gpu, cuda, driver):
            yield f"it has no code for {describe(gpu)}"
    for each in architectures.named(chosen, cuda):
        if not architectures.serve(built, each.sm, cuda, can_jit=not each.real):
            yield f"it has no code for sm_{each.name}"


def for_full_install(
    machine: Machine,
    options: Options,
    toolchain: Toolchain,
    gpus: Sequence[Gpu],
    cmake: CMake,
    chosen: Mapping[str, str],
    notes: Notes,
) -> Prebuilt | None:
    """One that is as good as what the plan would compile."""
    asked = build_settings(cmake.defines, cmake.arguments, machine.variables)
    compiler, cuda = toolchain.compiler, toolchain.cuda
    builds_by_lock = machine.listing("lock") and all(
        each.source != "lock" for each in machine.prebuilt
    )

    def objections(record: Record) -> Iterator[str]:
        if options.editable:
            yield "--editable asks for the checkout's code"
        if builds_by_lock:
            yield "the lock file does not list it"
        for name, has, wanted in (
            ("executorch", record.executorch, toolchain.executorch.version),
            ("torch", record.torch, toolchain.torch.version),
        ):
            if has != wanted:
                yield f"it is for {name} {has}, and the plan has {wanted or 'a nightly'}"
        if cuda:
            yield from against_gpus(record, machine.driver, gpus, options, chosen)
            if release(record.cuda or "")[0] != release(cuda.version)[0]:
                yield f"it is for CUDA {record.cuda}, and the toolkit is {cuda.version}"
        elif record.cuda:
            yield "it has CUDA, and the plan is host only"
        if record.sources != machine.sources:
            yield "it was built from other sources than this buildkit's"
        for name in asked:
            if asked[name] != record.settings.get(name):
                yield f"it was not built with {name}={asked[name]}"
        if compiler and compiler.origin in CXX_SETTINGS and compiler.title != record.compiler:
            yield f"{record.compiler} built it, and {compiler.origin} names {compiler.title}"

    choice = choose(machine, options, objections, notes)
    if choice.wheel is None:
        notes.warnings += choice.objections
    return choice.wheel


def why_no_gpu_sample(record: Record, driver: Driver) -> str | None:
    """Why a runtime install cannot be verified on the GPU with the program that it carries."""
    if record.cuda is None:
        return "this install is host only"
    if not driver.visible_gpus:
        return "there is no GPU to use"
    gpu, native = driver.visible_gpus[0], [int(each) for each in record.samples if each != "cpu"]
    if not model_runs(gpu.architecture or 0, release(record.cuda), native, ()):
        return f"the wheel carries no program for {describe(gpu)}"
    return None
