"""Makes buildkit's own dependencies importable on a bare Python.

Those that are missing go into a private folder in the cache, never into the user's environment.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from buildkit.base import console, full_disk, locations
from buildkit.base.errors import BuildkitError, Refusal, StepError, unwritable_cache
from buildkit.base.project import project_table

REQUIREMENTS = (
    "cattrs>=24.1",
    "packaging>=26.1",
    "pefile>=2023.2.7",
    "pip>=23.1",
    "pyelftools>=0.31",
    "rich>=13.7",
    "tomli-w>=1.0",
)
BACKPORTS = ("tomli>=2.0",)  # for Python 3.10
# An environment's pins are not about our private folders. An empty file overrides pip.conf too.
WITHOUT_PINS = {"PIP_CONSTRAINT": os.devnull, "UV_CONSTRAINT": "", "UV_OVERRIDE": ""}


def requirements_for(python: tuple[int, int]) -> tuple[str, ...]:
    return REQUIREMENTS + (BACKPORTS if python < (3, 11) else ())


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _is_met(requirement: str) -> bool:
    name, oldest = requirement.split(">=")
    try:
        return _numbers(importlib.metadata.version(name) or "") >= _numbers(oldest)
    except importlib.metadata.PackageNotFoundError:
        return False


def bundled_pip() -> Path | None:
    """The wheel that `ensurepip` installs. Distributions keep it in a folder of their own."""
    folders = (
        Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"),
        Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels"),
    )
    return next((wheel for folder in folders for wheel in folder.glob("pip-*.whl")), None)


def _uv_is_configured() -> bool:
    """If it is not, it would go round the mirror that pip is told to use."""
    variables = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_FIND_LINKS", "UV_CONFIG_FILE")
    shared, own = locations.config_folders()
    folders = (
        Path.cwd(),
        *Path.cwd().parents,
        *(each / "uv" for each in (own, *shared, Path("/etc"))),
    )
    files = (folder / "uv.toml" for folder in folders if "UV_NO_CONFIG" not in os.environ)
    return any(map(os.environ.get, variables)) or any(map(os.path.isfile, files))


def _install_commands() -> list[list[str]]:
    """pip goes first: most machines' index settings are pip's, and uv does not read those."""
    commands = []
    if importlib.util.find_spec("pip"):
        commands.append([sys.executable, "-m", "pip", "install", "--no-input", "--no-compile"])
    elif wheel := bundled_pip():
        # On Windows, pip will not install pip when the name that it is run by ends in "pip".
        commands.append(
            [sys.executable, f"{wheel / 'pip'}{os.sep}", "install", "--no-input", "--no-compile"]
        )
    if (uv := shutil.which("uv")) and (not commands or _uv_is_configured()):
        commands.append([uv, "pip", "install", "--python", sys.executable])
    if not commands:
        raise Refusal(
            f"{sys.executable} has neither pip nor ensurepip, and uv is not on PATH.",
            "sudo apt install python3-pip python3-venv   (Fedora: sudo dnf install python3-pip)",
        )
    return commands


def _fetch(missing: Sequence[str], folder: Path, sources: argparse.Namespace) -> None:
    console.say(f"Fetching buildkit's own dependencies into {folder}", sys.stderr)
    options = ["--only-binary", ":all:"]
    if sources.wheelhouse:
        options += ["--find-links", Path(sources.wheelhouse).absolute().as_uri()]
    options += ["--no-index"] * sources.offline + ["--no-deps"] * sources.no_deps
    variables = {**os.environ, **WITHOUT_PINS, **locations.writable_cache_home()}
    variables |= {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staged = Path(scratch, "packages")
        for command in _install_commands():
            done = subprocess.run(
                [*command, "--target", str(staged), *options, *missing],
                env=variables,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode == 0:
                break
        else:
            if full_disk.is_the_cause(done.stderr):
                raise full_disk.error("fetch buildkit's own dependencies", done.stderr)
            raise StepError(
                f"Could not fetch buildkit's own dependencies: {', '.join(missing)}.",
                "Check the network and pip's index settings and login. With no network, pass "
                "--wheelhouse DIR, made by `buildkit wheelhouse DIR` on a connected machine.",
                details="\n".join(done.stderr.splitlines()[-6:]),
            )
        try:
            staged.rename(folder)
        except OSError:
            if not folder.is_dir():  # or else another run has just made the same folder
                raise


def _borrow_from_pip() -> bool:
    """Planning needs only `packaging` and `tomli`, and every pip carries both.

    So a machine with no network can still be examined, and its facts taken to one that has.
    """
    if not importlib.util.find_spec("pip") and (wheel := bundled_pip()):
        sys.path.append(str(wheel))
    pip = importlib.util.find_spec("pip")
    if pip and pip.origin:
        sys.path.append(str(Path(pip.origin).with_name("_vendor")))
    return importlib.util.find_spec("packaging") is not None


def _only_looks(argv: Sequence[str]) -> bool:
    reads_files = any(word.startswith(("--machine", "--lock", "--wheelhouse")) for word in argv)
    looks = bool({"plan", "doctor"} & {*argv[:1]} or "--dry-run" in argv)
    asks_for_help = {*argv[:1]} <= {"install", "-h", "--help"} and bool({"-h", "--help"} & {*argv})
    return asks_for_help or (looks and not reads_files)


def _sources(argv: Sequence[str]) -> argparse.Namespace:
    """Where our dependencies come from: as the flags say, or else the project."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--wheelhouse", nargs="?")
    parser.add_argument("--offline", action="store_true")
    parser.add_argument("--no-deps", action="store_true")
    if "--no-project" not in argv and sys.version_info >= (3, 11):  # 3.10 cannot read TOML yet
        file, table = project_table()
        if wheelhouse := table.get("wheelhouse"):
            parser.set_defaults(wheelhouse=locations.absolute(str(wheelhouse), file.parent))
        parser.set_defaults(offline=bool(table.get("offline")), no_deps=bool(table.get("no-deps")))
    return parser.parse_known_args(argv)[0]


def ensure_dependencies(argv: Sequence[str]) -> None:
    if locations.CARRIED_DEPENDENCIES.is_dir():
        sys.path.insert(0, str(locations.CARRIED_DEPENDENCIES))
    # An interrupted install may have left this very environment's copies half written.
    distrust = locations.journal(Path(sys.prefix)).exists() and not _sources(argv).no_deps
    wanted = requirements_for(sys.version_info[:2])
    missing = [each for each in wanted if distrust or not _is_met(each)]
    if not missing:
        return
    sources = _sources(argv)
    key = (missing, sys.implementation.cache_tag, sysconfig.get_platform())
    whole = locations.cache("tools") / locations.digest(*key)
    partial = locations.cache("tools") / locations.digest(*key, "no-deps")
    folder = partial if sources.no_deps and not whole.is_dir() else whole
    if not folder.is_dir():
        if sources.offline and _only_looks(argv) and _borrow_from_pip():
            return
        try:
            _fetch(missing, folder, sources)
        except (BuildkitError, OSError):
            if _only_looks(argv) and _borrow_from_pip():
                return
            raise
    sys.path.insert(0, str(folder))


def main(argv: Sequence[str] | None = None) -> int:
    """The command line, for a Python that may have nothing installed."""
    argv = sys.argv[1:] if argv is None else argv
    try:
        try:
            ensure_dependencies(argv)
        except OSError as error:
            raise unwritable_cache(error) from error
    except BuildkitError as error:
        console.show_error(error, as_json="--json" in argv)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    from buildkit import cli

    return cli.main(argv)
