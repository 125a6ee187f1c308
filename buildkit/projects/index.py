"""A static index (PEP 503) of the delegate's wheels."""

import hashlib
import html
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from buildkit.data.contract import DISTRIBUTION


def _page(links: Iterable[tuple[str, str]]) -> str:
    rows = (f'<a href="{html.escape(url)}">{html.escape(text)}</a><br>\n' for text, url in links)
    return f"<!DOCTYPE html>\n<html><body>\n{''.join(rows)}</body></html>\n"


def pages(wheels: Iterable[Path], url: str) -> dict[str, str]:
    """By path, for wheels that will lie in the folder at `url`.

    The top index has them all, for buildkit to choose from. pip and uv would take the highest
    version, so each variant, such as cu130, has an index of its own too.
    """
    listed: dict[str, list[tuple[str, str]]] = {"": []}
    for wheel in sorted(wheels, key=lambda each: each.name):
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        link = wheel.name, f"{url.rstrip('/')}/{quote(wheel.name)}#sha256={digest}"
        variant = wheel.name.partition("+")[2].partition(".")[0]
        for folder in ("", f"{variant}/"):
            listed.setdefault(folder, []).append(link)
    found = {}
    for folder, links in listed.items():
        found[f"{folder}index.html"] = _page([(DISTRIBUTION, f"{DISTRIBUTION}/")])
        found[f"{folder}{DISTRIBUTION}/index.html"] = _page(links)
    return found
