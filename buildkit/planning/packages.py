"""The requirements that go to the installer, all in one resolve."""

from collections.abc import Iterable
from dataclasses import replace

from packaging.requirements import Requirement

from buildkit.data import compatibility
from buildkit.data.compatibility import dotted, release
from buildkit.data.extras import optional_requirements
from buildkit.data.plan import Offer
from buildkit.planning.notes import Notes
from buildkit.planning.offers import Offers
from buildkit.planning.pair_report import NoWheels

# The exporter imports these, so they are named, and come even with --no-deps.
_EXPORT_NEEDS = ("ruamel.yaml", "setuptools")


def _pin(project: str, wheel: Offer) -> str:
    # "==2.14.1" would be met by 2.14.1+cpu, and a CPU build would stay on a GPU machine.
    operator = "==" if wheel.source == "installed" else "==="
    return f"{project}{operator}{wheel.full_version}" if wheel.version else project


def _torchvision(offers: Offers, torch: Offer) -> Offer | None:
    """One built with this very torch: beside any other, it fails to import."""
    same_torch = offers.machine.python.packages.get("torch") == torch.full_version
    found = offers.local("torchvision", "wheelhouse")
    if not offers.only_local:
        found += offers.on_pytorch("torchvision", torch.variant) if torch.local else []
        found += offers.on_default("torchvision")
    if same_torch and (installed := offers.installed("torchvision")):
        return installed[0]
    row = compatibility.torch_row(torch.full_version)
    for wheel in found:
        version = str(wheel.version)
        if ".dev" in str(torch.version):
            fits = version.endswith(str(torch.version).rpartition(".")[2])
        elif row and row.version == torch.version:
            fits = version == row.torchvision
        else:  # the two count their minor and patch releases in step
            minor, patch = release(str(torch.version))[1], str(torch.version).rpartition(".")[2]
            fits = version == f"0.{minor + 15}.{patch}"
        if fits and wheel.local == torch.local and offers.allows("torchvision", wheel):
            return wheel
    return None


def _not_at_hand(offers: Offers, requirements: Iterable[str]) -> list[str]:
    """What a lock file lacks, or a wheelhouse that is the only source."""
    listing = offers.listing("lock")
    at_hand = {*listing.versions} if listing else None
    if not listing and offers.only_local and (listing := offers.listing("wheelhouse")):
        at_hand = {*listing.versions, *offers.machine.python.packages}
    names = (Requirement(each).name for each in requirements)
    return [name for name in names if at_hand is not None and name not in at_hand]


def features(offers: Offers, notes: Notes) -> list[str]:
    """The packages of the delegate's extras, such as those that turn text into tokens."""
    options = offers.options
    if options.minimal or options.no_deps:
        return []
    wanted = optional_requirements(runtime=options.runtime)
    if lacking := _not_at_hand(offers, wanted):
        source = "lock file" if offers.listing("lock") else "wheelhouse"
        notes.warnings.append(
            f"These optional packages are left out, as the {source} lacks them: "
            f"{', '.join(lacking)}. A command that needs one will name it."
        )
    return [each for each in wanted if Requirement(each).name not in lacking]


def _examples(offers: Offers, torch: Offer, notes: Notes) -> list[str]:
    options = offers.options
    if options.minimal or options.no_deps or offers.listing("lock"):
        return []
    if _not_at_hand(offers, ["timm"]):
        notes.reasons.append("The examples' packages are left out: the wheelhouse lacks them.")
        return []
    torchvision = _torchvision(offers, torch)
    if torchvision is None:
        notes.warnings.append(
            f"No torchvision on offer goes with torch {torch.full_version}, so the image "
            "examples' packages (torchvision, timm) are left out."
        )
        return []
    return [_pin("torchvision", torchvision), "timm"]


def warn_of_unfit_bindings(torch: Offer, executorch: Offer, notes: Notes) -> None:
    row = compatibility.executorch_row(executorch.full_version)
    if row and release(torch.full_version) in row.unfit_bindings:
        notes.warnings.append(
            f"With torch {torch.version}, executorch {executorch.version}'s own executorch.runtime "
            "cannot run any program. Use executorch_aoti.load, or a newer torch."
        )


def check_tokenizers(offers: Offers) -> None:
    """executorch requires it, it has no source release, and its wheels lag behind executorch's."""
    machine, options, name = offers.machine, offers.options, "pytorch-tokenizers"
    newest = compatibility.NEWEST_PYTHON_OF_TOKENIZERS
    at_hand = name in machine.python.packages or any(
        name in each.versions for each in machine.listings
    )
    if machine.python.release > newest and not (
        at_hand or options.no_deps or options.keep_packages
    ):
        raise NoWheels(
            f"executorch needs {name}, which has no wheel for Python "
            f"{dotted(machine.python.release)}.",
            f"Use Python {dotted(newest)} or an older one, and a new environment: "
            f"python{dotted(newest)} install_executorch.py --env NEW",
        )


def requirements(offers: Offers, torch: Offer, executorch: Offer, notes: Notes) -> tuple[str, ...]:
    options = offers.options
    if options.keep_packages:
        return ()
    row = compatibility.executorch_row(executorch.full_version)
    asked = f"[{','.join(options.extras)}]" if options.extras else ""
    wanted = [
        _pin("torch", torch),
        _pin(f"executorch{asked}", executorch),
        "torchao" + (row.torchao if row and options.channel == "stable" else ""),
        *_EXPORT_NEEDS,
        *_examples(offers, torch, notes),
        *features(offers, notes),
    ]
    # One left from another torch would break every import of transformers or timm.
    installed = offers.machine.python.packages
    replaced = installed.get("torch", torch.full_version) != torch.full_version
    if (
        replaced
        and "torchvision" in installed
        and not any(Requirement(each).name == "torchvision" for each in wanted)
    ):
        if torchvision := _torchvision(offers, torch):
            wanted.append(_pin("torchvision", torchvision))
        else:
            notes.warnings.append("The installed torchvision will not work with the new torch.")
    return tuple(wanted)


def pages(
    offers: Offers, torch: Offer, executorch: Offer, wanted: Iterable[str]
) -> tuple[str, ...]:
    """PyTorch's own projects only: as a whole index, it would shadow the default one."""
    options = offers.options
    if options.offline or offers.listing("lock"):
        return ()
    if (
        torch.source == "installed"
        and torch.local == torch.variant
        and offers.listing(torch.variant)
    ):
        torch = replace(torch, source="pytorch")
    found, names = [], {Requirement(each).name for each in wanted}
    for wheel, projects in ((torch, compatibility.PYTORCH_PROJECTS), (executorch, ("executorch",))):
        listing = offers.listing(wheel.variant)
        for project in projects if wheel.source == "pytorch" else ():
            if listing and listing.state != "unknown":
                exists = project in listing.versions
            else:
                exists = project in {"torch", "torchvision"} & names or wheel is executorch
            if exists and (project != "executorch" or wheel is executorch):
                found.append(f"{offers.url(wheel.variant)}/{project}/")
    return tuple(dict.fromkeys(found))
