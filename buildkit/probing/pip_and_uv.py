"""How to call pip and uv so that both follow the user's settings, whichever tool has them."""

import importlib.util
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from buildkit.base.locations import local_path, writable_cache_home
from buildkit.data.facts import Installers


def repeated(flag: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def as_url(location: str) -> str:
    """Both tools split some settings at spaces; a URL has none."""
    return location if "://" in location else Path(location).absolute().as_uri()


def pip_command(python: str) -> list[str]:
    """buildkit's own pip, so the target needs none."""
    spec = importlib.util.find_spec("pip")
    program = Path(spec.origin if spec and spec.origin else "").parent
    return [sys.executable, str(program), "--python", python]


def uv_command(settings: Installers, command: str, python: str) -> list[str]:
    words = [str(settings.uv), "pip", command, "--python", python, "--no-progress"]
    if settings.configured_by == "pip":
        words += repeated("--allow-insecure-host", settings.trusted_hosts)
    return words


def uv_variables(settings: Installers) -> dict[str, str]:
    """pip's settings under uv's names, where the user has not set those."""
    wanted = {"SSL_CERT_FILE": settings.cert, "UV_EXCLUDE_NEWER": settings.cooldown}
    variables = {name: value for name, value in wanted.items() if value and name not in os.environ}
    if settings.proxy and "HTTPS_PROXY" not in os.environ:
        variables["HTTPS_PROXY"] = variables["HTTP_PROXY"] = settings.proxy
    return variables | writable_cache_home()


def source_flags(
    settings: Installers,
    tool: str,
    links: Sequence[str],
    *,
    offline: bool,
    no_index: bool,
    in_full: bool = False,
) -> list[str]:
    """Where to look. Index settings that the user gave to the other tool are passed on."""
    foreign = in_full or settings.configured_by not in (tool, "nobody")
    links, words = list(links), []
    if foreign:
        places = ((each, local_path(each)) for each in settings.find_links)
        links += [each for each, path in places if (path.exists() if path else not offline)]
    if settings.no_index or no_index:
        words = ["--no-index"]
    elif foreign:
        extra = repeated("--extra-index-url", map(as_url, settings.extra_index_urls))
        words = ["--index-url", as_url(settings.index_url), *extra]
    if foreign and tool == "uv":  # pip takes the best version among all its indexes
        words += ["--index-strategy", "unsafe-best-match"]
    return [*words, *repeated("--find-links", map(as_url, links))]
