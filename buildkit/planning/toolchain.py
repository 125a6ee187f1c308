"""The toolkit, compiler, architectures and wheels that work together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath, PureWindowsPath

from packaging.version import Version

from buildkit.base import locations
from buildkit.base.errors import Refusal
from buildkit.data import compatibility
from buildkit.data.compatibility import DRIVER_FLOOR, Release, dotted, release
from buildkit.data.facts import Compiler, Driver, Gpu, Toolkit
from buildkit.data.plan import Cuda, Offer
from buildkit.data.settings import CUDA_HOST_SETTINGS, TOOLKIT_SETTINGS
from buildkit.planning import architectures, compilers
from buildkit.planning.architectures import Architecture, WrongArchitectures, WrongToolkit
from buildkit.planning.intent import OR_CPU
from buildkit.planning.notes import Notes
from buildkit.planning.offers import Offers
from buildkit.planning.pair_report import NoWheels
from buildkit.planning.pairs import PairSearch

SUPPORTED = ", ".join(map(dotted, compatibility.SUPPORTED_CUDA_VERSIONS))


@dataclass(frozen=True)
class Toolchain:
    torch: Offer
    executorch: Offer
    compiler: Compiler | None
    notes: Notes
    cuda: Cuda | None = None
    architectures: tuple[Architecture, ...] = ()


def conda_command(version: Release) -> str:
    return f"conda install -c conda-forge cuda-version={dotted(version)} cuda-nvcc cuda-cudart-dev"


def driver_runs(driver: Driver, major: int) -> bool:
    if not (driver.version or driver.cuda):
        return True
    # A forward-compatibility package lets an old kernel driver run a newer CUDA.
    by_library = release(driver.cuda or "")[0] >= major
    return by_library or release(driver.version or "")[0] >= DRIVER_FLOOR[major]


def _for_nvcc(host: Compiler | None) -> list[str]:
    """nvcc takes one program as its compiler, and that program's flags one by one."""
    flags = host.flags if host and host.origin in CUDA_HOST_SETTINGS else ()
    return ["-Xcompiler=" + flag.replace(",", r"\,") for flag in flags]


@dataclass(frozen=True)
class ToolchainSearch:
    offers: Offers
    settings: Mapping[str, str]
    gpus: tuple[Gpu, ...]

    def _compilers(
        self, row: compatibility.Cuda | None, notes: Notes
    ) -> tuple[Compiler, Compiler] | tuple[None, None]:
        if not self.offers.options.compiles:
            return None, None
        return compilers.choose(self.offers.machine, row, self.settings, notes)

    def for_host(self) -> Toolchain:
        notes = Notes()
        compiler, _ = self._compilers(None, notes)
        return Toolchain(*PairSearch(self.offers, None, ()).choose(notes), compiler, notes)

    def _row(self, toolkit: Toolkit, notes: Notes) -> compatibility.Cuda:
        driver, major = self.offers.machine.driver, toolkit.release[0]
        row = compatibility.cuda_row(toolkit.release)
        if row is None:
            message = (
                f"CUDA {toolkit.version} ({toolkit.nvcc}) is not supported; these are: {SUPPORTED}."
            )
            raise WrongToolkit(message, "Install one of those.")
        if self.gpus and not driver_runs(driver, major):
            raise WrongToolkit(
                f"CUDA {toolkit.version} ({toolkit.nvcc}) needs driver {DRIVER_FLOOR[major]} or "
                f"later, and this machine has {driver.version or f'one for CUDA {driver.cuda}'}.",
                f"Update the NVIDIA driver to {DRIVER_FLOOR[major]} or later.",
            )
        if row.version != toolkit.release:
            notes.warnings.append(
                f"CUDA {toolkit.version} is newer than this buildkit, which judges it as "
                f"{dotted(row.version)}."
            )
        if self.gpus and driver.cuda and release(driver.cuda) < toolkit.release:
            notes.reasons.append(
                f"The driver is for CUDA {driver.cuda}, and runs CUDA {toolkit.version}'s machine "
                "code by minor-version compatibility."
            )
        if toolkit.missing:
            notes.warnings.append(
                f"{' and '.join(toolkit.missing)} not found under {toolkit.root}; the test compile "
                "will tell whether that toolkit is whole."
            )
        return row

    def _pair(self, cuda: Release, notes: Notes) -> tuple[Offer, Offer]:
        try:
            return PairSearch(self.offers, cuda, self.gpus).choose(notes)
        except NoWheels:
            if not self.offers.options.portable:
                raise
        # A wheel that is not installed needs only torch's headers, which every build has.
        return PairSearch(self.offers, None, ()).choose(notes)

    def _with(self, toolkit: Toolkit, why: str, wheels: str | None = None) -> Toolchain:
        notes = Notes([f"CUDA {toolkit.version} ({toolkit.nvcc}), {why}."])
        row = self._row(toolkit, notes)
        built = architectures.choose(
            self.offers.machine, self.gpus, toolkit, row, self.settings, notes
        )
        compiler, host = self._compilers(row, notes)
        pair = self._pair(toolkit.release, notes)
        real = architectures.real_names(built)
        cuda = Cuda(
            str(toolkit.version),
            toolkit.nvcc,
            toolkit.root,
            host.path if host else "",
            real,
            wheels,
            (*toolkit.flags, *_for_nvcc(host)),
            toolkit.launcher,
        )
        return Toolchain(*pair, compiler, notes, cuda, tuple(built))

    def _with_wheels(self, row: compatibility.Cuda) -> Toolchain:
        machine = self.offers.machine
        windows = machine.system.os == "windows"
        cache = (PureWindowsPath if windows else PurePosixPath)(machine.cache)
        root = locations.wheel_toolkit(cache, str(row.wheels)) / f"nvidia/cu{row.version[0]}"
        toolkit = Toolkit(str(root / f"bin/nvcc{'.exe' * windows}"), dotted(row.version), str(root))
        pin = f"cuda-toolkit[nvcc,cccl,cudart]=={row.wheels}"
        return self._with(toolkit, "from NVIDIA's wheels, which need no root", pin)

    def _from_wheels(self, version: Release | None) -> Toolchain:
        """The set that matches the newest torch that fits."""
        found, refusals = [], []
        for row in compatibility.CUDA:
            if row.wheels and version in (None, row.version):
                try:
                    found.append(self._with_wheels(row))
                except Refusal as refusal:
                    refusals.append(refusal)
        if not found and not refusals:
            message = f"CUDA {dotted(version or ())} is not installed, and NVIDIA's wheels lack it."
            raise Refusal(message, f"Install it: {conda_command(version or (0, 0))}")
        if not found:
            raise min(refusals, key=lambda each: not isinstance(each, NoWheels))

        def rank(each: Toolchain) -> tuple[Version, bool]:
            own = compatibility.variant_name(release(each.cuda.version if each.cuda else ""))
            return Version(each.torch.version or "0"), each.torch.variant == own

        return max(found, key=rank)

    def _alternative(self, *, for_the_toolkit: bool) -> str | None:
        """A toolkit that is not installed and would work, with the command that brings it."""
        try:
            cuda = self._from_wheels(None).cuda
        except Refusal:
            cuda = None
        if cuda:
            return f"pass --cuda {cuda.version}, which fetches that toolkit without root."
        if not for_the_toolkit:
            return None
        known = release(self.offers.machine.driver.cuda or "")
        rows = [row for row in compatibility.CUDA if row.version[0] == 12]
        # conda brings a compiler of its own, and the table stands in for an unreachable index.
        options = replace(self.offers.options, compiles=False, offline=True, wheelhouse=None)
        search = replace(self, offers=Offers(self.offers.machine, options))
        for row in sorted(
            rows, key=lambda row: (row.version > known, abs(row.version[1] - known[1]))
        ):
            try:
                search._with(Toolkit("nvcc", dotted(row.version)), "")
            except Refusal:
                continue
            return f"get one that fits without root: {conda_command(row.version)}"
        return None

    def _named(self, notes: Notes) -> Toolkit | None:
        """The toolkit that a setting insists on. On Windows, NVIDIA sets CUDA_PATH itself."""
        machine, wanted = self.offers.machine, self.offers.options.cuda
        binding = TOOLKIT_SETTINGS[:-1] if machine.system.os == "windows" else TOOLKIT_SETTINGS
        named = [
            each for name in TOOLKIT_SETTINGS for each in machine.toolkits if each.origin == name
        ]
        winner = next((each for each in named if each.origin in binding), None)
        if winner and winner.version is None:
            raise Refusal(
                f"{winner.origin} points at no CUDA toolkit: {winner.nvcc} does not run.",
                f"Correct {winner.origin}, or unset it.",
            )
        if winner and wanted not in (None, winner.release):
            message = (
                f"--cuda {dotted(wanted or ())}, but {winner.origin} names CUDA {winner.version}."
            )
            raise Refusal(message, f"Unset {winner.origin}, or drop --cuda.")
        for each in named:
            if each.version is None:
                notes.warnings.append(f"{each.origin} points at no CUDA toolkit ({each.nvcc}).")
            elif winner and each.root != winner.root:
                notes.warnings.append(f"{each.origin} names another toolkit; {winner.origin} wins.")
        return winner

    def _as_named(self, toolkit: Toolkit) -> Toolchain:
        try:
            return self._with(toolkit, f"as {toolkit.origin} names it")
        except WrongArchitectures:
            raise
        except WrongToolkit as refusal:
            same = (each for each in self.offers.machine.toolkits if each.root == toolkit.root)
            names = " and ".join(each.origin for each in same if each.origin in TOOLKIT_SETTINGS)
            fix = f"Unset {names}, or name a toolkit that fits.\n{refusal.fix}"
            raise WrongToolkit(refusal.message, fix) from None

    def _search(self, notes: Notes) -> Toolchain:
        machine, wanted = self.offers.machine, self.offers.options.cuda
        if named := self._named(notes):
            return self._as_named(named)
        candidates = []
        for toolkit in machine.toolkits:
            if toolkit.version is None:
                notes.reasons.append(f"Passed over {toolkit.nvcc}: it does not run.")
            elif wanted not in (None, toolkit.release):
                notes.reasons.append(
                    f"Passed over CUDA {toolkit.version} ({toolkit.nvcc}): --cuda."
                )
            else:
                candidates.append(toolkit)
        if not candidates:
            return self._from_wheels(wanted)

        def rank(each: Toolkit) -> tuple[bool, int]:
            searched = each.origin == "search"  # PATH keeps its order; of the rest, newest first
            return bool(each.missing), searched * (10_000 - each.release[0] * 100 - each.release[1])

        refusals = []
        ranked = sorted(candidates, key=rank)
        for toolkit in ranked:
            try:
                found = self._with(toolkit, "the first toolkit that fits")
            except Refusal as refusal:
                notes.reasons.append(f"Passed over CUDA {toolkit.version}: {refusal.message}")
                unsupported = compatibility.cuda_row(toolkit.release) is None
                refusals.append(((not isinstance(refusal, NoWheels), unsupported), refusal))
                continue
            for other in ranked[ranked.index(toolkit) + 1 :]:
                why = f"it lacks {other.missing[0]}" if other.missing else "it comes later"
                notes.reasons.append(f"Passed over CUDA {other.version} ({other.nvcc}): {why}.")
            return found
        closest = min(refusals, key=lambda each: each[0])[1]
        closest.details = "\n".join(each.message for _, each in refusals if each is not closest)
        raise closest

    def _choice_of_gpu(self) -> Refusal | None:
        """Where GPUs of several kinds fail together, and some of them would do alone."""
        kinds = {gpu.architecture: gpu for gpu in self.gpus}
        fixes = []
        for gpu in kinds.values() if len(kinds) > 1 else ():
            try:
                replace(self, gpus=(gpu,))._search(Notes())
            except Refusal:
                continue
            index = self.offers.machine.driver.gpus.index(gpu)
            fixes.append(
                f"CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={index} for {gpu.name}"
            )
        names = " and ".join(map(architectures.describe, kinds.values()))
        message = f"No one toolkit and torch wheel serve both {names}."
        return NoWheels(message, f"Choose among them: {'; or '.join(fixes)}.") if fixes else None

    def for_cuda(self) -> Toolchain:
        notes = Notes()
        try:
            found = self._search(notes)
        except Refusal as refusal:
            raise self._choice_of_gpu() or self._helpful(refusal) from None
        notes.extend(found.notes)
        return replace(found, notes=notes)

    def _helpful(self, refusal: Refusal) -> Refusal:
        machine, options = self.offers.machine, self.offers.options
        message, fix = refusal.message, refusal.fix
        if other := self._alternative(for_the_toolkit=isinstance(refusal, WrongToolkit)):
            named = next(
                (each.origin for each in machine.toolkits if each.origin in TOOLKIT_SETTINGS), None
            )
            fix += f"\nOr {f'unset {named} and ' if named else ''}{other}"
        if not machine.toolkits and not options.cuda:
            message = f"No CUDA toolkit is installed, and none can be fetched: {message}"
        return type(refusal)(message, fix + OR_CPU, details=refusal.details)
