"""Takes the delegate, the command and our records out of an environment."""

from pathlib import Path

from buildkit.base import locations, own_wheel
from buildkit.data.contract import DISTRIBUTION
from buildkit.data.options import Options
from buildkit.fetching.pip import Pip
from buildkit.installing.command import is_a_copy
from buildkit.jobs import workspace
from buildkit.jobs.job import Job
from buildkit.jobs.locking import locked
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner
from buildkit.planning.prerequisites import check_environment
from buildkit.probing.machine import probe_machine
from buildkit.probing.python import distributions

# An unfinished install's journal stays: it is about the other packages too.
_RECORDS = ("receipt.json", "backend.json", "toolchain.json")


def uninstall(prefix: Path, progress: Progress, *, dry_run: bool) -> list[str]:
    """What there was to remove."""
    machine = probe_machine(prefix)
    python = machine.python
    own = distributions(Path(python.site_packages)) if python.site_packages else []
    # The command goes last: it may be what is running, and the pip that it carries too.
    ours = {name: version for name, version, _ in own if name == DISTRIBUTION}
    ours |= {n: version for n, version, _ in own if n == own_wheel.NAME and is_a_copy(version)}
    versions = [f"{name} {version}" for name, version in ours.items()]
    records = [file for name in _RECORDS if (file := locations.records(prefix) / name).exists()]
    if (versions or records) and not dry_run:
        check_environment(machine)
        runner = Runner(progress)
        with (
            locked(locations.records(prefix) / "lock", str(prefix), runner),
            workspace.scratch_for(prefix, runner) as scratch,
            progress.step("remove"),
        ):
            for file in records:
                file.unlink(missing_ok=True)
            job = Job(machine, Options(), runner, scratch, python.executable, "pip", ())
            if ours:
                Pip(job).uninstall([*ours])
    return [*versions, *map(str, records)]
