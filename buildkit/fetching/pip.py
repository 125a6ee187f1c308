"""Resolving, downloading and installing with pip."""

import json
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.bootstrap import WITHOUT_PINS
from buildkit.data.package import Package
from buildkit.data.wheel_tags import platforms
from buildkit.fetching.installer import Installer, refuse_unknown_extra
from buildkit.probing.pip_and_uv import pip_command, repeated


class Pip(Installer):
    name = "pip"

    def _pip(self, what: str, command: str, *arguments: str) -> str:
        words = [*pip_command(self.job.python), command, "--no-input", "--progress-bar", "off"]
        return self._run(what, [*words, *arguments], {} if self.job.pinned else WITHOUT_PINS)

    def _report(self, requirements: Sequence[str], *flags: str) -> list[Package]:
        report = self.job.new_folder() / "report.json"
        words = ["--dry-run", "--prefer-binary", "--report", str(report), *flags]
        words += [*self._resolving(), *requirements]
        refuse_unknown_extra(self._pip("resolve the packages", "install", *words))
        packages = []
        for item in json.loads(report.read_text(encoding="utf-8"))["install"]:
            about, file = item["metadata"], item["download_info"]
            sha256 = file.get("archive_info", {}).get("hashes", {}).get("sha256")
            packages.append(
                Package(canonicalize_name(about["name"]), about["version"], file["url"], sha256)
            )
        return packages

    def _changes(self, requirements: Sequence[str]) -> list[Package]:
        return self._report(requirements)

    def _closure(self, requirements: Sequence[str]) -> list[Package]:
        return self._report(requirements, "--ignore-installed")

    def download(self, packages: Sequence[Package]) -> Path:
        """A folder with a wheel for each. One that comes as source is built here."""

        def line(package: Package) -> str:
            checked = f"#sha256={package.sha256}" if package.sha256 else ""
            return f"{package.name} @ {str(package.url).partition('#')[0]}{checked}"

        wheels = [line(each) for each in packages if each.filename.endswith(".whl")]
        sources = [line(each) for each in packages if not each.filename.endswith(".whl")]
        job, folder = self.job, self.job.new_folder()
        if wheels:
            target = ["--python-version", job.machine.python.version]
            target += repeated("--platform", platforms(job.machine.system))
            # Direct URLs ask no index; naming the pages gives pip their credentials.
            logins = repeated("--extra-index-url", (each for each in job.pages if "@" in each))
            words = ["--no-deps", "--dest", str(folder), *target, *self._where(), *logins]
            self._pip("download the packages", "download", *words, *self._listed(wheels))
        if sources:
            words = ["--no-deps", "--wheel-dir", str(folder), *self._where()]
            words += self._listed(sources)
            self._pip("build the packages that have no wheel", "wheel", *words)
        return folder

    def install_into(self, folder: Path, requirements: Sequence[str]) -> None:
        words = ["--target", str(folder), "--only-binary", ":all:", "--no-warn-conflicts"]
        words += ["--no-compile", *self._resolving(), *requirements]
        self._pip(f"fetch {', '.join(requirements)}", "install", *words)

    def install(self, packages: Sequence[Package], target: Path | None = None) -> None:
        # By name and not by path, or `pip freeze` would name files in our cache.
        lines = [line for each in packages for line in (f"--find-links {each.url}", each.pin)]
        words = ["--no-index", "--no-deps", "--force-reinstall", "--no-warn-script-location"]
        words.append("--no-compile")  # as uv: most of these modules are never imported
        words += ["--target", str(target), "--no-warn-conflicts"] if target else []
        self._pip("install the packages", "install", *words, *self._listed(lines))

    def uninstall(self, names: Sequence[str]) -> None:
        words = [*pip_command(self.job.python), "uninstall", "--no-input", "--yes", *names]
        self._run(f"remove {' and '.join(names)}", words, {})
