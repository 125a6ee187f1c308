"""The toolkit, compiler and architectures for another project, which installs no packages."""

from dataclasses import dataclass, replace

from buildkit.data.compatibility import Release, release
from buildkit.data.facts import Driver, Machine
from buildkit.data.options import Options
from buildkit.data.plan import Offer
from buildkit.data.settings import TOOLKIT_SETTINGS, first_set
from buildkit.planning import architectures, compilers, intent, planner
from buildkit.planning.notes import Notes
from buildkit.planning.offers import Offers
from buildkit.planning.toolchain import Toolchain, ToolchainSearch

_SWITCH = "EXECUTORCH_BUILD_CUDA"


@dataclass(frozen=True)
class _Search(ToolchainSearch):
    """No wheels have to fit. Among NVIDIA's toolkits, that of the installed torch goes first."""

    def _pair(self, cuda: Release | None, notes: Notes) -> tuple[Offer, Offer]:
        torch = self.offers.machine.python.torch
        variant = f"cu{torch.cuda.replace('.', '')}" if torch and torch.cuda else "cpu"
        return (Offer(None, variant, "installed"),) * 2

    def for_host(self) -> Toolchain:
        notes = Notes()
        compiler, _ = compilers.choose(self.offers.machine, None, self.settings, notes)
        return Toolchain(*self._pair(None, notes), compiler, notes)


def _beside_torch(machine: Machine, options: Options) -> Machine:
    """An extension of torch needs a toolkit of its major version, so only those count if any do."""
    torch = machine.python.torch
    major = release(torch.cuda)[0] if torch and torch.cuda and not options.cuda else None
    if all(each.release[0] != major for each in machine.toolkits):
        return machine
    kept = (t for t in machine.toolkits if t.release[0] == major or t.origin in TOOLKIT_SETTINGS)
    return replace(machine, toolkits=tuple(kept))


def choose(machine: Machine, options: Options) -> tuple[Toolchain, dict[str, str]]:
    """Also returns the CMake variables that say it."""
    options, machine = replace(options, offline=True), _beside_torch(machine, options)
    if options.architectures:
        machine = replace(machine, driver=Driver())
    # ExecuTorch's own tree has many such options, which the installer would refuse.
    chosen = {
        name: value
        for name, value in planner.settings_for(machine, options, Notes()).items()
        if name == _SWITCH or not name.startswith("EXECUTORCH_BUILD_")
    }
    wanted = intent.decide(machine, options, chosen, Notes())
    naming = first_set(architectures.NAMING, chosen)
    gpus = () if naming and chosen[naming].strip() != "native" else wanted.gpus
    search = _Search(Offers(machine, options), chosen, gpus)
    toolchain = search.for_cuda() if wanted.cuda else search.for_host()
    return toolchain, planner.toolchain_defines(machine, toolchain, chosen, toolchain.notes)
