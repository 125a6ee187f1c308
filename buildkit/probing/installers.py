"""The user's settings for pip and uv, read as those tools document them.

Asking `pip config` would cost more than all the other probes together.
"""

import configparser
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from buildkit.errors import UsageError
from buildkit.facts import Installers
from buildkit.locations import absolute, config_folders, local_path, located
from buildkit.probing.uv_settings import TRUE, refuse_redirection, uv_has_cooldown, uv_settings
from buildkit.text_files import read_text

_MAX_BYTES = 4 << 20
_MAX_NESTING = 64


def _pip_files(prefix: Path) -> list[Path]:
    """In pip's order: a later file overrides an earlier one."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    name, legacy = ("pip.ini", "pip") if os.name == "nt" else ("pip.conf", ".pip")
    shared, own = config_folders()
    files = [*(folder / "pip" / name for folder in shared), Path("/etc", name)]
    if not (chosen and Path(chosen).exists()):
        files += [absolute("~") / legacy / name, own / "pip" / name]
    return [*files, prefix / name, *([Path(chosen)] if chosen else [])]


def _by_option(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.lower().replace("_", "-").removeprefix("--"): text for name, text in pairs if text}


def pip_settings(prefix: Path, *, installs: bool = False) -> dict[str, str]:
    parser = configparser.RawConfigParser()
    try:
        parser.read(_pip_files(prefix), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        message = f"pip's configuration cannot be read: {' '.join(str(error).split())}"
        raise UsageError(message, "`pip config debug` lists its files.") from error
    sections = (parser.items(name) for name in ("global", "install") if parser.has_section(name))
    in_files = _by_option(pair for section in sections for pair in section)
    if installs:
        refuse_redirection("pip", in_files)
    variables = ((name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_"))
    return in_files | _by_option(variables)


def _of_pip(settings: Mapping[str, str]) -> Installers:
    def listed(name: str) -> list[str]:
        return settings.get(name, "").split()

    bundles = (os.environ.get(name, "") for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    cert = settings.get("cert") or next(filter(os.path.exists, bundles), None)
    about_indexes = {"index-url", "extra-index-url", "find-links", "no-index"}
    return Installers(
        index_url=settings.get("index-url", Installers.index_url),
        extra_index_urls=located(listed("extra-index-url")),
        find_links=located(listed("find-links")),
        no_index=settings.get("no-index", "").lower() in TRUE,
        configured_by="pip" if about_indexes & settings.keys() else "nobody",
        cert=cert and str(absolute(cert)),
        proxy=settings.get("proxy"),
        cooldown=settings.get("uploaded-prior-to"),
        trusted_hosts=tuple(listed("trusted-host")),
        constraint_files=located(listed("constraint")),
    )


def _constraint_lines(file: Path, within: tuple[Path, ...], read: set[Path]) -> Iterator[str]:
    """With those of the files that it includes, each read once."""
    real = Path(os.path.realpath(file))
    if real in within:
        message = f"The constraints file {file} includes itself, from {within[-1]}."
        raise UsageError(message, "Take that -c or -r line out.")
    if len(within) > _MAX_NESTING:
        message = (
            f"The constraints file {file} is included through more than {_MAX_NESTING} others."
        )
        raise UsageError(message, "Merge some of them.")
    if real in read:
        return
    read.add(real)
    for line in re.sub(r"\\\r?\n", " ", read_text(file, _MAX_BYTES)).splitlines():
        line = re.sub(r"(^|\s)(#|--hash).*", "", line).strip()
        line = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: os.environ.get(name[1]) or name[0], line)
        nested = re.fullmatch(r"""(?:-[cr]|--constraint|--requirement)[ =]*(["']?)(.+)\1""", line)
        if nested and (path := local_path(nested[2])):
            yield from _constraint_lines(file.parent / path, (*within, real), read)
        else:
            yield line


def probe_installers(prefix: Path) -> Installers:
    """uv's index settings hold where it is used and has any; otherwise pip's hold for both."""
    choice = os.environ.get("BUILDKIT_INSTALLER", "")
    if choice not in ("", "pip", "uv"):
        raise UsageError(f"BUILDKIT_INSTALLER is {choice!r}.", "Set it to pip, or unset it.")
    uv = None if choice == "pip" else shutil.which("uv")
    of_pip = _of_pip(pip_settings(prefix, installs=uv is None))
    of_uv = uv_settings() if uv else Installers()
    files = of_pip.constraint_files + of_uv.constraint_files
    read: set[Path] = set()
    local = filter(None, map(local_path, files))
    lines = (
        *(line for file in local for line in _constraint_lines(file, (), read)),
        *of_uv.constraints,
    )
    return replace(
        of_uv if of_uv.configured_by == "uv" else of_pip,
        uv=uv and str(absolute(uv)),
        cert=of_pip.cert,
        proxy=of_pip.proxy,
        cooldown=None if uv and uv_has_cooldown() else of_pip.cooldown,
        trusted_hosts=of_pip.trusted_hosts,
        constraint_files=files,
        constraints=tuple(line for line in lines if re.match(r"(?i)(execu)?torch", line)),
    )
