"""Changes an environment's packages so that an interruption at any point can be repaired.

Neither pip nor uv survives being killed halfway. A journal, written first, names the packages
that may be half installed; the next run installs those again.
"""

import csv
import dataclasses
import json
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from buildkit.base import locations
from buildkit.base.text_files import write_json
from buildkit.data.facts import Python
from buildkit.data.package import Package
from buildkit.fetching.downloads import installer_for
from buildkit.jobs.job import Job
from buildkit.probing.python import distributions

FORMAT = 1
_STORED = ("packages", "pages", "old_files")


@dataclass(frozen=True)
class Journal:
    packages: tuple[Package, ...] = ()
    pages: tuple[str, ...] = ()
    old_files: tuple[str, ...] = ()  # of the versions being replaced, whose own lists may be lost
    damaged: bool = False


def read_journal(prefix: Path) -> Journal:
    if not locations.journal(prefix).exists():
        return Journal()
    import cattrs  # slow to import

    try:
        said = json.loads(locations.journal(prefix).read_bytes())
        return cattrs.structure({name: said[name] for name in _STORED}, Journal)
    except (ValueError, LookupError, TypeError, RecursionError, cattrs.BaseValidationError):
        return Journal(damaged=True)


def _metadata_folders(python: Python, names: Collection[str]) -> list[Path]:
    return [path for name, _, path in distributions(Path(python.site_packages)) if name in names]


def _recorded_files(folders: Sequence[Path]) -> Iterator[str]:
    for record in (folder / "RECORD" for folder in folders):
        if record.is_file():
            lines = (
                record.read_text(encoding="utf-8", errors="replace").replace("\0", "").splitlines()
            )
            yield from (row[0] for row in csv.reader(lines) if row)


def tidy(python: Python, journal: Journal) -> None:
    """Removes what would stop a resolver: torn metadata, and pip's half-moved folders."""
    if not python.site_packages:
        return
    for folder in _metadata_folders(python, {each.name for each in journal.packages}):
        if not all(
            (folder / name).is_file() and (folder / name).stat().st_size
            for name in ("METADATA", "RECORD")
        ):
            shutil.rmtree(folder)
    for stash in Path(python.site_packages).glob("~*"):
        shutil.rmtree(stash, ignore_errors=True)


def _remove(python: Python, files: Collection[str], folders: Sequence[Path]) -> None:
    inside = os.path.join(python.prefix, "")  # noqa: PTH118 (with its trailing separator)
    for name in files:
        path = os.path.normpath(Path(python.site_packages, name))
        if path.startswith(inside):
            with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                Path(path).unlink()
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def commit(
    job: Job, packages: Sequence[Package], fetched: Sequence[Package], earlier: Journal
) -> None:
    """`fetched` are `packages` as they lie on this disk; `earlier` is an unfinished journal."""
    python = job.machine.python
    path = locations.journal(Path(python.prefix))
    replaced = _metadata_folders(python, {each.name for each in packages})
    old_files = tuple(dict.fromkeys((*earlier.old_files, *_recorded_files(replaced))))
    public = tuple(page for page in job.pages if "@" not in page)  # no password is stored
    journal = dataclasses.asdict(Journal(tuple(packages), public, old_files))
    write_json(path, {"format": FORMAT, **{name: journal[name] for name in _STORED}})
    if earlier.packages:
        _remove(python, old_files, replaced)
    installer_for(job).install(fetched)
    path.unlink()
