"""What the steps ask of pip or uv. Only `install` changes an environment."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from packaging.requirements import Requirement

from buildkit.base.errors import UsageError
from buildkit.data.package import Package
from buildkit.jobs.failures import explain_installer
from buildkit.jobs.job import Job
from buildkit.probing.pip_and_uv import repeated, source_flags


def refuse_unknown_extra(output: str) -> None:
    """Both tools only warn, and go on without it."""
    warning = r"executorch\b.* does not (?:provide the extra|have an extra named) ['`]([\w.-]+)"
    if found := re.search(warning, output):
        raise UsageError(
            f"This executorch has no optional dependency named {found[1]}.",
            "Check the name after --optional-dependency; openvino, vgf and ethos-u are some.",
        )


def runs_alone(project: str) -> bool:
    """In a runtime install. executorch's requirements are for export; NVIDIA's are all named."""
    return project == "executorch" or project.startswith("nvidia-")


@dataclass(frozen=True)
class Installer(ABC):
    name: ClassVar[str]
    job: Job

    def changes(self, requirements: Sequence[str]) -> list[Package]:
        """What the environment lacks, or has in another version."""
        return [each for tool, part in self._parts(requirements) for each in tool._changes(part)]

    def closure(self, requirements: Sequence[str]) -> list[Package]:
        """Every file that an empty environment would need."""
        return [each for tool, part in self._parts(requirements) for each in tool._closure(part)]

    def _parts(self, requirements: Sequence[str]) -> list[tuple["Installer", Sequence[str]]]:
        """Neither tool can leave out the requirements of some packages only."""
        job = self.job
        if not (job.options.runtime and job.pinned):
            return [(self, requirements)]
        alone = [each for each in requirements if runs_alone(Requirement(each).name)]
        others = [each for each in requirements if each not in alone]
        bare = replace(self, job=replace(job, options=replace(job.options, no_deps=True)))
        return [(tool, part) for tool, part in ((bare, alone), (self, others)) if part]

    @abstractmethod
    def _changes(self, requirements: Sequence[str]) -> list[Package]: ...

    @abstractmethod
    def _closure(self, requirements: Sequence[str]) -> list[Package]: ...

    @abstractmethod
    def install_into(self, folder: Path, requirements: Sequence[str]) -> None: ...

    @abstractmethod
    def install(self, packages: Sequence[Package], target: Path | None = None) -> None:
        """Installs fetched packages, over whatever is there: in the environment, or in `target`."""

    def unpack(self, packages: Sequence[Package]) -> list[Path]:
        """Folders with the files of those packages that have no URL."""
        return []

    def _run(self, what: str, command: Sequence[str], env: Mapping[str, str]) -> str:
        status, output = self.job.runner.attempt(command, env)
        if status:
            raise explain_installer(what, status, output)
        return output

    def _listed(self, lines: Iterable[str]) -> list[str]:
        """A requirements file: Windows limits the length of a command line."""
        file = self.job.new_folder() / "requirements.txt"
        text = "\n".join(lines)
        file.write_text(text + "\n", encoding="utf-8")
        self.job.progress.log.record(text)
        return ["--requirement", str(file)]

    def _where(self) -> list[str]:
        options = self.job.options
        return source_flags(
            self.job.machine.installers,
            self.name,
            [*([str(options.wheelhouse)] if options.wheelhouse else []), *self.job.pages],
            offline=options.offline,
            # uv has --offline, with which it still reads its cache.
            no_index=options.offline and (self.name == "pip" or bool(options.wheelhouse)),
        )

    def _constraints(self) -> Iterable[str]:
        return self.job.machine.installers.constraint_files

    def _resolving(self) -> list[str]:
        constraints = repeated("--constraint", self._constraints() if self.job.pinned else ())
        return [*self._where(), *constraints, *["--no-deps"] * self.job.options.no_deps]
