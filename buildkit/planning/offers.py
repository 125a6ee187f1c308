"""The wheels on offer, source by source: what was listed, or else what the table expects."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from buildkit.data import compatibility
from buildkit.data.compatibility import Release, release, variant_cuda, variant_name
from buildkit.data.facts import Listing, Machine
from buildkit.data.options import Options
from buildkit.data.plan import Offer, Source
from buildkit.data.wheel_tags import marker_environment


def variants_to_ask(toolkits: Iterable[Release]) -> list[str]:
    """Those in the table of each toolkit's major version, and its own in case that is newer."""
    variants = ["cpu"]
    for toolkit in toolkits:
        known = (*compatibility.VARIANTS, variant_name(toolkit))
        variants += compatibility.closest_variants(toolkit, known)
    return list(dict.fromkeys(variants))


@dataclass(frozen=True)
class Offers:
    machine: Machine
    options: Options

    @property
    def only_local(self) -> bool:
        return self.options.offline and self.options.wheelhouse is not None

    def url(self, variant: str) -> str:
        return compatibility.channel_url(self.options.index_base, self.options.channel, variant)

    def listing(self, source: str) -> Listing | None:
        """None where the source was not asked, so that the table must speak for it."""
        if source in ("wheelhouse", "lock"):
            return self.machine.listing(source)
        if self.options.offline:
            return None
        if source == "default":
            return self.machine.listing(source)
        if self.machine.installers.no_index:
            return Listing(source, self.url(source), "unreachable", detail="no-index is set")
        return next((each for each in self.machine.listings if each.url == self.url(source)), None)

    @cached_property
    def constraints(self) -> dict[str, SpecifierSet]:
        allowed = {project: SpecifierSet() for project in compatibility.PYTORCH_PROJECTS}
        for line in self.machine.installers.constraints:
            with suppress(ValueError, KeyError):  # pip and uv name a bad line themselves
                wanted = Requirement(line)
                if not wanted.marker or wanted.marker.evaluate(marker_environment(self.machine)):
                    allowed[wanted.name.lower()] &= wanted.specifier
        return allowed

    def allows(self, project: str, wheel: Offer) -> bool:
        return self.constraints[project].contains(wheel.full_version, prereleases=True)

    def is_rejected(self, torch: Offer, executorch: Offer) -> bool:
        return any(
            each.torch in (None, torch.full_version)
            and each.executorch in (None, executorch.full_version)
            for each in self.machine.rejections
        )

    def pins(self, project: str) -> list[str]:
        exact = (each for each in self.constraints[project] if each.operator in ("==", "==="))
        return [each.version for each in exact if "*" not in each.version]

    def _expected(self, project: str, source: str) -> list[str]:
        """What the table says that a source has."""
        on_default = source == "default"
        rows = [row for row in compatibility.TORCH if source in ("default", "cpu", *row.variants)]
        if project == "executorch":
            versions = [row.version for row in compatibility.EXECUTORCH]
            versions += [self.options.executorch] if self.options.executorch else []
        elif project == "torch":
            versions = [row.version for row in rows]
        else:
            versions = [row.torchvision for row in rows]
        series = set(map(release, versions))
        versions += [pin.partition("+")[0] for pin in self.pins(project) if release(pin) in series]
        return versions if on_default else [f"{version}+{source}" for version in versions]

    def _wheels(self, versions: Iterable[str], source: Source, url: str | None) -> Iterator[Offer]:
        for text in versions:
            with suppress(ValueError):
                version = Version(text)
                variant = self.machine.variant_of(str(version))
                yield Offer(version.public, variant, source, url, text.partition("+")[2])

    def installed(self, project: str) -> list[Offer]:
        python = self.machine.python
        versions = [python.packages[project]] if project in python.packages else []
        wheels = list(self._wheels(versions, "installed", None))
        if project != "torch" or not wheels or python.torch is None:
            return wheels
        variant = variant_name(release(python.torch.cuda)) if python.torch.cuda else "cpu"
        return [Offer(wheels[0].version, variant, "installed", None, wheels[0].local)]

    def local(self, project: str, source: Source) -> list[Offer]:
        listing = self.listing(source)
        return list(
            self._wheels(listing.versions.get(project, ()) if listing else (), source, None)
        )

    def _remote(self, project: str, source: str) -> Iterable[str]:
        listing = self.listing(source)
        if listing is None or listing.state == "unknown":
            versions = listing.versions.get(project, ()) if listing else ()
            return [*versions, *self._expected(project, source)]
        return listing.versions.get(project, ())

    def on_default(self, project: str) -> list[Offer]:
        url = self.machine.installers.index_url
        return list(self._wheels(self._remote(project, "default"), "default", url))

    def on_pytorch(self, project: str, variant: str) -> list[Offer]:
        wheels = self._wheels(self._remote(project, variant), "pytorch", self.url(variant))
        # A wheel with no local tag is of the variant whose index has it.
        return [
            Offer(each.version, variant, "pytorch", each.index_url, each.local)
            for each in wheels
            if project != "torch" or each.local in ("", variant)
        ]

    def torch_needed(self, executorch: Offer) -> SpecifierSet | None:
        for listing in self.machine.listings:
            with suppress(KeyError, ValueError):
                return SpecifierSet(listing.torch_needed[executorch.full_version])
        return None

    def has_vendor_torch(self) -> bool:
        """A CUDA build that neither PyTorch's index nor the default one made."""
        for wheel in self.installed("torch"):
            if wheel.variant == "cpu" or variant_cuda(wheel.local):
                return False
            row = compatibility.torch_row(wheel.full_version)
            unusual = wheel.variant != row.default_variant if row else self.machine.system.jetson
            return bool(wheel.local) or unusual
        return False
