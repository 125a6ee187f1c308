"""The newest torch and executorch that fit each other, the toolkit and the GPUs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from buildkit.data import compatibility
from buildkit.data.compatibility import (
    Release,
    closest_variants,
    dotted,
    release,
    variant_cuda,
)
from buildkit.data.facts import Gpu
from buildkit.data.gpu_code import code_for
from buildkit.data.plan import Offer
from buildkit.planning.architectures import describe
from buildkit.planning.notes import Notes
from buildkit.planning.offers import Offers, variants_to_ask
from buildkit.planning.pair_report import Objection, PairReport

_OLDEST_TORCH = release(compatibility.TORCH[-1].version)
_OLDEST_EXECUTORCH = release(compatibility.EXECUTORCH[-1].version)


def _version(wheel: Offer) -> Version:
    return Version(str(wheel.version))


@dataclass(frozen=True)
class PairSearch:
    offers: Offers
    toolkit: Release | None  # None for a host-only plan
    gpus: tuple[Gpu, ...]

    @cached_property
    def _keeps_torch(self) -> bool:
        options = self.offers.options
        vendors = self.offers.has_vendor_torch() and not self.offers.listing("lock")
        return options.keep_torch or options.keep_packages or vendors

    @cached_property
    def _variants(self) -> list[str]:
        return variants_to_ask([self.toolkit])[1:] if self.toolkit else ["cpu"]

    def _torch_groups(self) -> Iterator[list[Offer]]:
        """A later group is tried only where no wheel of an earlier one fits."""
        offers, options = self.offers, self.offers.options
        if self._keeps_torch:
            yield offers.installed("torch")
            return
        if offers.listing("lock"):
            yield offers.local("torch", "lock")
            return
        if self._keeps_pair:
            yield offers.installed("torch")
        yield offers.local("torch", "wheelhouse")
        if offers.only_local:
            yield offers.installed("torch")
            return
        yield [wheel for variant in self._variants for wheel in offers.on_pytorch("torch", variant)]
        if self.toolkit and offers.machine.system.os == "windows":
            yield offers.on_pytorch("torch", "cpu")
        if options.channel == "stable":
            default = offers.on_default("torch")
            # For the host a CUDA build will do, but it is gigabytes larger.
            yield [wheel for wheel in default if self.toolkit or wheel.variant == "cpu"]
            yield default

    @cached_property
    def _keeps_pair(self) -> bool:
        options = self.offers.options
        installed = self.offers.installed("executorch")
        return bool(installed) and options.channel == "stable" and not options.upgrade

    def _executorches(self, torch: Offer) -> Iterator[Offer]:
        offers, options = self.offers, self.offers.options
        groups = []
        if options.keep_packages:
            groups = [offers.installed("executorch")]
        elif offers.listing("lock"):
            groups = [offers.local("executorch", "lock")]
        else:
            if torch.source == "installed" and self._keeps_pair:
                groups.append(offers.installed("executorch"))
            groups.append(offers.local("executorch", "wheelhouse"))
            if offers.only_local:
                groups.append(offers.installed("executorch"))
            elif torch.source != "installed" or self._keeps_torch:
                groups += [offers.on_default("executorch")] if options.channel == "stable" else []
                groups += [offers.on_pytorch("executorch", each) for each in (torch.variant, "cpu")]
        for group in groups:
            usable = (each for each in group if release(str(each.version)) >= _OLDEST_EXECUTORCH)
            yield from sorted(usable, key=_version, reverse=True)

    def _is_untried(self, wheel: Offer, in_table: bool) -> bool:
        """The stable channel takes only releases that the table knows, unless one is named."""
        options = self.offers.options
        named = (
            wheel.source == "lock" or options.keep_packages or wheel.version == options.executorch
        )
        return (
            options.channel == "stable"
            and not named
            and (_version(wheel).is_prerelease or not in_table)
        )

    def _gpu_objection(self, torch: Offer) -> str | None:
        system, cuda = self.offers.machine.system, variant_cuda(torch.variant)
        if self.toolkit is None:
            return None
        if cuda is None:
            at_hand = self._keeps_torch or torch.source in ("wheelhouse", "lock")
            fine = system.os == "windows" or (not self.gpus and at_hand)
            return None if fine else "it has no CUDA"
        if cuda[0] != self.toolkit[0]:
            return f"it is for CUDA {cuda[0]}, and the toolkit is {dotted(self.toolkit)}"
        if torch.source == "installed" and self.offers.has_vendor_torch():
            return None
        variant = compatibility.VARIANTS[closest_variants(cuda, compatibility.VARIANTS)[0]]
        code = variant.aarch64 if system.arch == "aarch64" else variant.x86_64
        lacking = (gpu for gpu in self.gpus if not code_for(gpu.architecture or 0, code, cuda))
        return next((f"it has no code for {describe(gpu)}" for gpu in lacking), None)

    def _python_objection(self, project: str, pythons: tuple[Release, Release]) -> str | None:
        if pythons[0] <= self.offers.machine.python.release <= pythons[1]:
            return None
        return f"{project} needs Python {dotted(pythons[0])} to {dotted(pythons[1])}"

    def _by_constraints(self, project: str, wheel: Offer) -> Objection | None:
        if self.offers.allows(project, wheel):
            return None
        return Objection(f"your constraints say {project}{self.offers.constraints[project]}", True)

    def _torch_objection(self, torch: Offer) -> Objection | None:
        row = compatibility.torch_row(torch.full_version)
        if objection := self._by_constraints("torch", torch):
            return objection
        if not self._keeps_torch and self._is_untried(torch, in_table=True):
            return Objection("it is a pre-release")
        text = (row and self._python_objection("it", row.pythons)) or self._gpu_objection(torch)
        return Objection(text) if text else None

    def _goes_with(self, executorch: Offer, torch: Offer) -> bool:
        row = compatibility.executorch_row(str(executorch.version))
        ours, theirs = _version(executorch), _version(torch)
        if row and not ours.is_devrelease:
            exact = row.exact_torch if executorch.version == row.version else None
            return release(str(theirs)) in row.torches and exact in (None, theirs.base_version)
        if (needed := self.offers.torch_needed(executorch)) is not None:
            return needed.contains(torch.full_version, prereleases=True)
        # Nightlies are dated, and each is built on a torch no newer than itself.
        return (theirs.dev or 0) <= (ours.dev or theirs.dev or 0)

    def _pair_objection(self, executorch: Offer, torch: Offer) -> Objection | None:
        name = f"executorch {executorch.version}"
        row = compatibility.executorch_row(str(executorch.version))
        if (wanted := self.offers.options.executorch) not in (None, executorch.version):
            return Objection(f"it goes with {name}, and --executorch asks for {wanted}")
        if objection := self._by_constraints("executorch", executorch):
            return objection
        if self.offers.is_rejected(torch, executorch):
            return Objection(f"the installer would not take it with {name}")
        if row and self.offers.machine.system.os not in row.systems:
            return Objection(f"{name} has no C++ SDK for {self.offers.machine.system.os}")
        text = row and self._python_objection(name, row.pythons)
        return Objection(text) if text else None

    def _partner(self, torch: Offer) -> Offer | Objection:
        """The executorch for a torch, or why there is none."""
        objection = Objection("no executorch on offer goes with it")
        for executorch in self._executorches(torch):
            known = compatibility.executorch_row(str(executorch.version)) is not None
            if self._is_untried(executorch, in_table=known):
                objection = Objection(
                    f"executorch {executorch.version} is newer than this buildkit knows "
                    "(--channel test would try it)"
                )
            elif self._goes_with(executorch, torch):
                if (found := self._pair_objection(executorch, torch)) is None:
                    return executorch
                objection = found
        return objection

    def _best_first(self, group: list[Offer]) -> list[Offer]:
        order = self._variants

        def rank(wheel: Offer) -> tuple[Version, int]:
            return _version(wheel), -order.index(wheel.variant) if wheel.variant in order else -99

        return sorted(dict.fromkeys(group), key=rank, reverse=True)

    def _unseen_nightly(self, notes: Notes) -> tuple[Offer, Offer] | None:
        """With no index asked, the nightly index can be named but not its versions."""
        offers = self.offers
        settled = self._keeps_torch or offers.only_local or offers.listing("lock")
        listings = map(offers.listing, self._variants)
        seen = any(each and each.state != "unknown" for each in listings)
        if offers.options.channel != "nightly" or settled or seen:
            return None
        for variant in (
            each for each in self._variants if each in ("cpu", *compatibility.VARIANTS)
        ):
            wheel = Offer(None, variant, "pytorch", offers.url(variant))
            if self._gpu_objection(wheel) is None:
                notes.reasons.append(
                    f"The newest nightlies at {wheel.index_url}; it was not asked."
                )
                return wheel, wheel
        return None

    def choose(self, notes: Notes) -> tuple[Offer, Offer]:
        if nightly := self._unseen_nightly(notes):
            return nightly
        report = PairReport(self.offers, self.toolkit, self._variants, self._keeps_torch)
        passed: dict[Offer, Objection] = {}
        for group in self._torch_groups():
            for torch in self._best_first(group):
                if release(str(torch.version)) < _OLDEST_TORCH and torch.source != "installed":
                    continue
                outcome = self._torch_objection(torch) or self._partner(torch)
                if isinstance(outcome, Offer):
                    report.choice(torch, outcome, passed, notes)
                    return torch, outcome
                passed.setdefault(torch, outcome)
        raise report.refusal(passed)
