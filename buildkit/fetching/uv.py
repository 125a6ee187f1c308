"""Resolving and installing with uv."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import tomli_w

from buildkit.bootstrap import WITHOUT_PINS
from buildkit.data.compatibility import dotted
from buildkit.data.lock_file import read_lock
from buildkit.data.package import Package
from buildkit.data.wheel_tags import glibc_minor
from buildkit.fetching.installer import Installer, refuse_unknown_extra
from buildkit.probing.pip_and_uv import as_url, uv_command, uv_variables
from buildkit.probing.uv_settings import settings_without_pins


class Uv(Installer):
    name = "uv"

    def _without_pins(self) -> dict[str, str]:
        """No flag undoes a pin in uv's files, so it is given a copy that has none."""
        if (table := settings_without_pins()) is None:
            return WITHOUT_PINS
        copy = self.job.new_folder() / "uv.toml"
        copy.write_text(tomli_w.dumps(table), encoding="utf-8")
        return WITHOUT_PINS | {"UV_CONFIG_FILE": str(copy)}

    def _uv(self, what: str, command: str, *arguments: str) -> str:
        job, settings = self.job, self.job.machine.installers
        words = [*uv_command(settings, command, job.python), *["--offline"] * job.options.offline]
        env = uv_variables(settings) | ({} if job.pinned else self._without_pins())
        return self._run(what, [*words, *arguments], env)

    def _constraints(self) -> Iterable[str]:
        # uv splits a path at its spaces. pip cannot have URLs: it would keep a byte-order mark.
        return map(as_url, super()._constraints())

    def _changes(self, requirements: Sequence[str]) -> list[Package]:
        words = ["--dry-run", *self._resolving(), *requirements]
        said = self._uv("resolve the packages", "install", *words)
        refuse_unknown_extra(said)
        return [
            Package(*found) for found in re.findall(r"^ [+~] ([\w.-]+)==(\S+)", said, re.MULTILINE)
        ]

    def _closure(self, requirements: Sequence[str]) -> list[Package]:
        """For the machine that the facts describe, which need not be this one."""
        system, lock = self.job.machine.system, self.job.new_folder() / "pylock.toml"
        libc = 28 if glibc_minor(system) < 31 else min(glibc_minor(system), 40)  # those uv names
        platform = "pc-windows-msvc" if system.os == "windows" else f"manylinux_2_{libc}"
        words = ["--python-platform", f"{system.arch}-{platform}", "--output-file", str(lock)]
        words += ["--python-version", dotted(self.job.machine.python.release)]
        listed = self._listed(requirements)[1]
        words += [*self._resolving(), listed]
        refuse_unknown_extra(self._uv("resolve the packages", "compile", *words))
        return read_lock(lock, self.job.machine, hashed=False)

    def unpack(self, packages: Sequence[Package]) -> list[Path]:
        """uv has no download command. An install into a scratch folder fills its cache."""
        if not packages:
            return []
        folder, pins = self.job.new_folder(), self._listed(each.pin for each in packages)
        words = ["--target", str(folder), "--no-deps", *self._where(), *pins]
        self._uv("download the packages", "install", *words)
        return [folder]

    def install_into(self, folder: Path, requirements: Sequence[str]) -> None:
        words = ["--target", str(folder), "--only-binary", ":all:", *self._resolving()]
        self._uv(f"fetch {', '.join(requirements)}", "install", *words, *requirements)

    def install(self, packages: Sequence[Package], target: Path | None = None) -> None:
        alone = ["--no-deps", *(["--target", str(target)] if target else [])]
        if pins := [each.pin for each in packages if not each.url]:
            words = [*alone, *self._where(), *self._listed(pins)]
            self._uv("install the packages", "install", *words)
        if files := [each for each in packages if each.url]:
            links = [f"--find-links {str(each.url).rpartition('/')[0]}" for each in files]
            lines = [*dict.fromkeys(links), *(each.pin for each in files)]
            words = ["--no-index", *alone, "--reinstall", *self._listed(lines)]
            self._uv("install the packages", "install", *words)
