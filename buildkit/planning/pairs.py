"""The newest torch and executorch that fit each other, the toolkit and the GPUs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from buildkit import compatibility
from buildkit.compatibility import Release, closest_variants, dotted, release, variant_cuda
from buildkit.errors import Refusal
from buildkit.facts import Gpu, Listing
from buildkit.plan import Wheel
from buildkit.planning.architectures import describe
from buildkit.planning.intent import OR_CPU
from buildkit.planning.notes import Notes
from buildkit.planning.offers import Offers, variants_to_ask

_WHERE = {
    "installed": "is installed, and is kept",
    "lock": "comes from the lock file",
    "wheelhouse": "comes from the wheelhouse",
}
_OLDEST_TORCH = release(compatibility.TORCH[-1].version)
_OLDEST_EXECUTORCH = release(compatibility.EXECUTORCH[-1].version)


class NoWheels(Refusal):
    """No torch and executorch fit. Only this refusal may change when an index is asked."""


def _version(wheel: Wheel) -> Version:
    return Version(str(wheel.version))


def _title(torch: Wheel) -> str:
    return f"torch {torch.version} ({torch.variant})"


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

    @property
    def _only_local(self) -> bool:
        options = self.offers.options
        return options.offline and options.wheelhouse is not None

    def _torch_groups(self) -> Iterator[list[Wheel]]:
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
        if self._only_local:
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

    def _executorches(self, torch: Wheel) -> Iterator[Wheel]:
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
            if self._only_local:
                groups.append(offers.installed("executorch"))
            elif torch.source != "installed" or self._keeps_torch:
                groups += [offers.on_default("executorch")] if options.channel == "stable" else []
                groups += [offers.on_pytorch("executorch", each) for each in (torch.variant, "cpu")]
        for group in groups:
            usable = (each for each in group if release(str(each.version)) >= _OLDEST_EXECUTORCH)
            yield from sorted(usable, key=_version, reverse=True)

    def _is_untried(self, wheel: Wheel, in_table: bool) -> bool:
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

    def _gpu_objection(self, torch: Wheel) -> str | None:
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
        lacking = (
            gpu for gpu in self.gpus if not compatibility.code_for(gpu.architecture or 0, code)
        )
        return next((f"it has no code for {describe(gpu)}" for gpu in lacking), None)

    def _python_objection(self, project: str, pythons: tuple[Release, Release]) -> str | None:
        if pythons[0] <= self.offers.machine.python.release <= pythons[1]:
            return None
        return f"{project} needs Python {dotted(pythons[0])} to {dotted(pythons[1])}"

    def _torch_objection(self, torch: Wheel) -> str | None:
        row = compatibility.torch_row(torch.full_version)
        if not self.offers.allows("torch", torch):
            return f"your constraints say torch{self.offers.constraints['torch']}"
        if not self._keeps_torch and self._is_untried(torch, in_table=True):
            return "it is a pre-release"
        return (row and self._python_objection("it", row.pythons)) or self._gpu_objection(torch)

    def _pair_objection(self, executorch: Wheel, torch: Wheel) -> str | None:
        name, row = (
            f"executorch {executorch.version}",
            compatibility.executorch_row(str(executorch.version)),
        )
        if self._is_untried(executorch, in_table=row is not None):
            return f"{name} is newer than this buildkit knows (--channel test would try it)"
        ours, theirs = _version(executorch), _version(torch)
        if row is None or ours.is_devrelease:
            needed = self.offers.torch_needed(executorch)
            if needed is not None:
                fits = needed.contains(torch.full_version, prereleases=True)
            else:  # nightlies are dated, and each is built on a torch no newer than itself
                fits = (theirs.dev or 0) <= (ours.dev or theirs.dev or 0)
        else:
            exact = row.exact_torch if executorch.version == row.version else None
            fits = release(str(theirs)) in row.torches and exact in (None, theirs.base_version)
        if not fits:
            return ""
        if (wanted := self.offers.options.executorch) not in (None, executorch.version):
            return f"it goes with {name}, and --executorch asks for {wanted}"
        if not self.offers.allows("executorch", executorch):
            return f"your constraints say executorch{self.offers.constraints['executorch']}"
        if row and self.offers.machine.system.os not in row.systems:
            return f"{name} has no C++ SDK for {self.offers.machine.system.os}"
        return self._python_objection(name, row.pythons) if row else None

    def _partner(self, torch: Wheel) -> Wheel | str:
        """The executorch for a torch, or why there is none."""
        objections = []
        for executorch in self._executorches(torch):
            objection = self._pair_objection(executorch, torch)
            if objection is None:
                return executorch
            objections.append(objection)
        return next(filter(None, reversed(objections)), "no executorch on offer goes with it")

    def _best_first(self, group: list[Wheel]) -> list[Wheel]:
        order = self._variants

        def rank(wheel: Wheel) -> tuple[Version, int]:
            return _version(wheel), -order.index(wheel.variant) if wheel.variant in order else -99

        return sorted(dict.fromkeys(group), key=rank, reverse=True)

    @cached_property
    def _unreachable(self) -> Listing | None:
        listings = map(self.offers.listing, self._variants)
        return next((each for each in listings if each and each.state == "unreachable"), None)

    def _explain(
        self, torch: Wheel, executorch: Wheel, passed: dict[str, str], notes: Notes
    ) -> None:
        if torch.source in ("pytorch", "default"):
            for row in compatibility.TORCH:
                newer = release(row.version) > release(str(torch.version))
                if newer and not any(
                    f"torch {dotted(release(row.version))}." in each for each in passed
                ):
                    kind = f"CUDA {self.toolkit[0]}" if self.toolkit else "CPU"
                    passed[f"torch {row.version}"] = f"no {kind} build of it is on offer here"
        notes.reasons += [
            f"Passed over {title}: {why}." for title, why in list(passed.items())[:12]
        ]
        for title, wheel in (
            (_title(torch), torch),
            (f"executorch {executorch.version}", executorch),
        ):
            where = _WHERE.get(wheel.source, f"is the newest that fits, from {wheel.index_url}")
            notes.reasons.append(f"{title} {where}.")
        if torch.source == "installed" and not self._keeps_torch:
            notes.reasons.append("The installed pair fits; --upgrade looks for a newer one.")
        elif torch.source == "installed" and self.offers.has_vendor_torch():
            notes.reasons.append("That torch is a vendor's build, which is never replaced.")
        for old in self.offers.installed("torch"):
            if old.full_version != torch.full_version:
                notes.warnings.append(f"The installed torch {old.full_version} will be replaced.")
        if torch.source == "default":
            lost = self._unreachable
            why = (
                f"cannot be reached ({lost.url}: {lost.detail})" if lost else "has no fitting build"
            )
            notes.warnings.append(f"PyTorch's index {why}, so torch comes from the default index.")
        self._explain_variant(torch, notes)

    def _explain_variant(self, torch: Wheel, notes: Notes) -> None:
        cuda = variant_cuda(torch.variant)
        if self.toolkit is None:
            if cuda and torch.source != "installed":
                notes.warnings.append(
                    "No CPU build of torch is on offer; this CUDA build is larger."
                )
        elif cuda is None and self.offers.machine.system.os == "windows":
            notes.reasons.append("The CPU torch will do: Windows runs programs, and exports none.")
        elif cuda is None:
            notes.warnings.append("This torch has no CUDA, so it cannot export for a GPU.")
        elif cuda != self.toolkit:
            notes.reasons.append(
                f"No fitting build of torch {torch.version} is for CUDA {dotted(self.toolkit)} "
                f"itself; {torch.variant} is the closest of the same major version."
            )

    def _refusal(self, passed: dict[str, str]) -> NoWheels:
        offers, options = self.offers, self.offers.options
        tried = "; ".join(f"{title}: {why}" for title, why in list(passed.items())[:4])
        tried = tried or "none is on offer for this Python and platform"
        cpu = OR_CPU if self.toolkit else ""
        if self._keeps_torch:
            if not offers.installed("torch"):
                message = f"There is no torch to keep in {offers.machine.python.prefix}."
                return NoWheels(message, "Run `buildkit install` without --use-pt-pinned-commit.")
            oldest, newest = dotted(_OLDEST_TORCH), dotted(release(compatibility.TORCH[0].version))
            return NoWheels(
                f"The installed torch is to be kept, and cannot be used. {tried}.",
                f"Install a fitting torch ({oldest} to {newest}) and offer its executorch, or let "
                f"`buildkit install --env NEW` choose both.{cpu}",
            )
        if offers.listing("lock") or self._only_local:
            what, again = (
                ("lock file", "Delete it to lock afresh.")
                if offers.listing("lock")
                else (
                    "wheelhouse",
                    "Make it with `buildkit wheelhouse DIR --machine FILE`, from this machine's "
                    "`buildkit doctor --json`.",
                )
            )
            return NoWheels(
                f"The {what} has no torch and executorch that fit: {tried}.", again + cpu
            )
        if lost := self._unreachable:
            default = offers.listing("default")
            if options.channel != "stable":
                rest = f"and only it has the {options.channel} channel"
            elif default and default.state == "unreachable":
                rest = f"and neither can the default index ({default.url}: {default.detail})"
            else:
                rest = f"and the default index has no fitting build ({tried})"
            return NoWheels(
                f"PyTorch's index cannot be reached ({lost.url}: {lost.detail}), {rest}.",
                "Check the network and proxy; or pass --index-base URL for a mirror, or --offline "
                f"--wheelhouse DIR.{cpu}",
            )
        for project in ("torch", "executorch"):
            listed = [
                each for variant in self._variants for each in offers.on_pytorch(project, variant)
            ]
            for pin in offers.pins(project):
                if ".dev" in pin and not any(offers.allows(project, each) for each in listed):
                    return NoWheels(
                        f"The nightly {project}=={pin} that your constraints pin is not on the "
                        f"{options.channel} index; nightlies leave it after about 60 days.",
                        "Pin a newer nightly with --channel nightly, or drop the pin.",
                    )
        fix = "Loosen your pip constraints." if "constraints" in tried else "Try another channel."
        if self.offers.machine.system.jetson:
            fix = "Install NVIDIA's torch for your JetPack first; it will be kept."
        return NoWheels(
            f"No torch and executorch on the {options.channel} channel fit: {tried}.", fix + cpu
        )

    def _unseen_nightly(self, notes: Notes) -> tuple[Wheel, Wheel] | None:
        """With no index asked, the nightly index can be named but not its versions."""
        offers = self.offers
        settled = self._keeps_torch or self._only_local or offers.listing("lock")
        listings = map(offers.listing, self._variants)
        seen = any(each and each.state != "unknown" for each in listings)
        if offers.options.channel != "nightly" or settled or seen:
            return None
        for variant in (
            each for each in self._variants if each in ("cpu", *compatibility.VARIANTS)
        ):
            wheel = Wheel(None, variant, "pytorch", offers.url(variant))
            if self._gpu_objection(wheel) is None:
                notes.reasons.append(
                    f"The newest nightlies at {wheel.index_url}; it was not asked."
                )
                return wheel, wheel
        return None

    def choose(self, notes: Notes) -> tuple[Wheel, Wheel]:
        if nightly := self._unseen_nightly(notes):
            return nightly
        passed: dict[str, str] = {}
        for group in self._torch_groups():
            for torch in self._best_first(group):
                if release(str(torch.version)) < _OLDEST_TORCH and torch.source != "installed":
                    continue
                outcome = self._torch_objection(torch) or self._partner(torch)
                if isinstance(outcome, Wheel):
                    passed.pop(_title(torch), None)
                    self._explain(torch, outcome, passed, notes)
                    return torch, outcome
                passed.setdefault(_title(torch), outcome)
        raise self._refusal(passed)
