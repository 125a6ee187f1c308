"""Puts the outcome of the search for torch and executorch into words."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from buildkit.base.errors import RENEW_LOGIN, Refusal
from buildkit.data import compatibility
from buildkit.data.compatibility import Release, dotted, release, variant_cuda
from buildkit.data.facts import Listing
from buildkit.data.plan import Offer
from buildkit.planning.notes import Notes
from buildkit.planning.offers import Offers

_WHERE = {
    "installed": "is installed, and is kept",
    "lock": "comes from the lock file",
    "wheelhouse": "comes from the wheelhouse",
}


class NoWheels(Refusal):
    """No torch and executorch fit. Only this refusal may change when an index is asked."""


@dataclass(frozen=True)
class Objection:
    """Why a torch is passed over."""

    text: str
    by_constraints: bool = False


def _out_of_reach(listing: Listing) -> str:
    fault = "refuses the login" if listing.denied else "cannot be reached"
    return f"{fault} ({listing.url}: {listing.detail})"


def _named(passed: Mapping[Offer, Objection]) -> dict[str, str]:
    """The same build on two indexes is told once."""
    named: dict[str, str] = {}
    for torch, objection in passed.items():
        named.setdefault(title(torch), objection.text)
    return named


def title(torch: Offer) -> str:
    return f"torch {torch.version} ({torch.variant})"


@dataclass(frozen=True)
class PairReport:
    offers: Offers
    toolkit: Release | None
    variants: list[str]
    keeps_torch: bool

    @cached_property
    def _unreachable(self) -> Listing | None:
        listings = map(self.offers.listing, self.variants)
        return next((each for each in listings if each and each.state == "unreachable"), None)

    def choice(
        self, torch: Offer, executorch: Offer, objections: Mapping[Offer, Objection], notes: Notes
    ) -> None:
        passed, seen = _named(objections), {release(str(each.version)) for each in objections}
        passed.pop(title(torch), None)
        if torch.source in ("pytorch", "default"):
            for row in compatibility.TORCH:
                newer = release(row.version) > release(str(torch.version))
                if newer and release(row.version) not in seen:
                    kind = f"CUDA {self.toolkit[0]}" if self.toolkit else "CPU"
                    passed[f"torch {row.version}"] = f"no {kind} build of it is on offer here"
        notes.reasons += [f"Passed over {name}: {why}." for name, why in list(passed.items())[:12]]
        for name, wheel in (
            (title(torch), torch),
            (f"executorch {executorch.version}", executorch),
        ):
            where = _WHERE.get(wheel.source, f"is the newest that fits, from {wheel.index_url}")
            notes.reasons.append(f"{name} {where}.")
        if torch.source == "installed" and not self.keeps_torch:
            notes.reasons.append("The installed pair fits; --upgrade looks for a newer one.")
        elif torch.source == "installed" and self.offers.has_vendor_torch():
            notes.reasons.append("That torch is a vendor's build, which is never replaced.")
        for old in self.offers.installed("torch"):
            if old.full_version != torch.full_version:
                notes.warnings.append(f"The installed torch {old.full_version} will be replaced.")
        if torch.source == "default":
            lost = self._unreachable
            why = _out_of_reach(lost) if lost else "has no fitting build"
            notes.warnings.append(f"PyTorch's index {why}, so torch comes from the default index.")
        self._explain_variant(torch, notes)

    def _explain_variant(self, torch: Offer, notes: Notes) -> None:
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

    def _for_lack_of_an_index(self, tried: str) -> NoWheels | None:
        channel, pytorch = self.offers.options.channel, self._unreachable
        default = self.offers.listing("default")
        default = default if default and default.state == "unreachable" else None
        if pytorch:
            if channel != "stable":
                rest = f"only it has the {channel} channel"
            elif default:
                rest = f"the default index {_out_of_reach(default)}"
            else:
                rest = f"the default index has no fitting build ({tried})"
            message = f"PyTorch's index {_out_of_reach(pytorch)}, and {rest}."
            fix = "Check the network and proxy; or pass --index-base URL for a mirror, or"
        elif default:
            message = f"The default index {_out_of_reach(default)}, and without it: {tried}."
            fix = "Check the network, the proxy and pip's or uv's index settings; or pass"
        else:
            return None
        denied = any(each and each.denied for each in (pytorch, default))
        return NoWheels(message, RENEW_LOGIN if denied else f"{fix} --offline --wheelhouse DIR.")

    def refusal(self, passed: Mapping[Offer, Objection]) -> NoWheels:
        offers, options = self.offers, self.offers.options
        tried = "; ".join(f"{name}: {why}" for name, why in list(_named(passed).items())[:4])
        tried = tried or "none is on offer for this Python and platform"
        if self.keeps_torch:
            if not offers.installed("torch"):
                message = f"There is no torch to keep in {offers.machine.python.prefix}."
                without = " without --use-pt-pinned-commit" * options.keep_torch
                return NoWheels(message, f"Run `buildkit install`{without}, or pass --env.")
            oldest, newest = (
                dotted(release(compatibility.TORCH[-1].version)),
                dotted(release(compatibility.TORCH[0].version)),
            )
            return NoWheels(
                f"The installed torch is to be kept, and cannot be used. {tried}.",
                f"Install a fitting torch ({oldest} to {newest}) and offer its executorch, or let "
                f"`buildkit install --env NEW` choose both.",
            )
        if offers.listing("lock") or offers.only_local:
            what, again = (
                ("lock file", "Pass --upgrade to renew it.")
                if offers.listing("lock")
                else (
                    "wheelhouse",
                    "Make it with `buildkit wheelhouse DIR --machine FILE`, from this machine's "
                    "`buildkit doctor --json`.",
                )
            )
            return NoWheels(f"The {what} has no torch and executorch that fit: {tried}.", again)
        if unreached := self._for_lack_of_an_index(tried):
            return unreached
        for project in ("torch", "executorch"):
            listed = [
                each for variant in self.variants for each in offers.on_pytorch(project, variant)
            ]
            for pin in offers.pins(project):
                if ".dev" in pin and not any(offers.allows(project, each) for each in listed):
                    return NoWheels(
                        f"The nightly {project}=={pin} that your constraints pin is not on the "
                        f"{options.channel} index; nightlies leave it after about 60 days.",
                        "Pin a newer nightly with --channel nightly, or drop the pin.",
                    )
        constrained = any(each.by_constraints for each in passed.values())
        fix = "Loosen your pip constraints." if constrained else "Try another channel."
        if self.offers.machine.system.jetson:
            fix = "Install NVIDIA's torch for your JetPack first; it will be kept."
        return NoWheels(
            f"No torch and executorch on the {options.channel} channel fit: {tried}.", fix
        )
