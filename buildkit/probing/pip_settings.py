"""The user's settings for pip, read as it documents them.

Asking `pip config` would cost more than all the other probes together.
"""

import configparser
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from buildkit.base.errors import UsageError
from buildkit.base.locations import absolute, config_folders, located
from buildkit.data.facts import Installers
from buildkit.probing.uv_settings import TRUE, refuse_redirection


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


def as_facts(settings: Mapping[str, str]) -> Installers:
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
