"""Where packages come from and what pins them: the settings of pip and uv, joined."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from buildkit.base.errors import UsageError
from buildkit.base.locations import absolute, local_path
from buildkit.base.text_files import read_text
from buildkit.data.facts import Installers
from buildkit.probing.pip_settings import as_facts, pip_settings
from buildkit.probing.uv_settings import uv_has_cooldown, uv_settings

_MAX_BYTES = 4 << 20
_MAX_NESTING = 64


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
    of_pip = as_facts(pip_settings(prefix, installs=uv is None))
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
