"""What the package indexes, a wheelhouse or a lock file offer for a machine."""

import base64
import http.client
import netrc
import os
import re
import ssl
import stat
import time
import urllib.error
import urllib.request
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from html.parser import HTMLParser
from pathlib import Path
from typing import cast
from urllib.parse import unquote, urljoin, urlsplit

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from buildkit.base.locations import local_path
from buildkit.base.urls import filename_of
from buildkit.data import compatibility
from buildkit.data.facts import Listing, Machine
from buildkit.data.options import Options
from buildkit.data.wheel_tags import supported_tags
from buildkit.probing.running import side_by_side, start
from buildkit.probing.second_opinion import who_gets_through

TIME_LIMIT = 12.0
MAX_PAGE_BYTES = 32 << 20
MAX_WHEEL_BYTES = 256 << 20
_PLANNED = ("torch", "executorch", "torchvision", "pytorch-tokenizers")
FAILURES = (OSError, http.client.HTTPException, ValueError)


@dataclass(frozen=True)
class _Link:
    project: str
    version: Version
    url: str


class _Page(HTMLParser):
    """The links of a simple-repository page, without those to yanked files."""

    def __init__(self, url: str, text: str) -> None:
        super().__init__()
        self._base = url
        self.links: list[str] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if tag == "base":
            self._base = urljoin(self._base, found.get("href"))
        elif tag == "a" and found.get("href") and "data-yanked" not in found:
            self.links.append(urljoin(self._base, found["href"]))


class IndexReader:
    """Reads simple-repository pages and folders of wheels, with the user's pip settings."""

    def __init__(self, machine: Machine, limit: float = TIME_LIMIT) -> None:
        self._installers = machine.installers
        self.tags = frozenset(supported_tags(machine))
        self._deadline = time.monotonic() + limit
        self._limit = limit

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        cert, proxy = self._installers.cert, self._installers.proxy
        trusted = {}
        if cert:  # unlike ssl, stat names the file that it misses
            trusted["capath" if stat.S_ISDIR(Path(cert).stat().st_mode) else "cafile"] = cert
        return urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=ssl.create_default_context(**trusted)),  # type: ignore[arg-type]
            urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else None),
        )

    def _open(self, url: str, start: int = 0) -> http.client.HTTPResponse:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        with suppress(OSError, netrc.NetrcParseError):
            if not login and (entry := netrc.netrc().authenticators(parts.hostname or "")):
                login = f"{entry[0]}:{entry[2]}"
        request = urllib.request.Request(parts._replace(netloc=host).geturl())
        request.add_header("Accept", "text/html")
        request.add_header("User-Agent", "buildkit")
        if login:
            secret = base64.b64encode(unquote(login if ":" in login else f"{login}:").encode())
            request.add_unredirected_header("Authorization", f"Basic {secret.decode()}")
        if start:
            request.add_header("Range", f"bytes={start}-")
        return cast(http.client.HTTPResponse, self._opener.open(request, timeout=self._limit))

    def _get(self, url: str) -> str:
        with self._open(url) as response:
            return response.read(MAX_PAGE_BYTES).decode(errors="replace")

    def tail(self, url: str, size: int) -> bytes:
        """The end of a file, and all of it from a server that sends no ranges."""
        if path := local_path(url):
            with path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - size))
                return file.read()
        with self._open(url) as response:  # not every server takes a range counted from the end
            length = response.length or 0
            if length <= size:
                return response.read(MAX_WHEEL_BYTES)
        with self._open(url, length - size) as response:
            return response.read(MAX_WHEEL_BYTES)

    def default_pages(self, projects: Sequence[str]) -> list[str]:
        """Where pip would look for these."""
        given = self._installers
        indexes = () if given.no_index else (given.index_url, *given.extra_index_urls)
        pages = [f"{index.rstrip('/')}/{project}/" for index in indexes for project in projects]
        return [*pages, *given.find_links]

    def links(self, location: str, absent: Container[int] = (403, 404)) -> list[str]:
        """The files that a page links to or a folder holds; none where there is no such page.

        PyTorch's index answers 403 for what it lacks.
        """
        path = local_path(location)
        if path is None:
            try:
                page = self._get(location)
            except urllib.error.HTTPError as error:
                if error.code in absent:
                    return []
                raise
        elif (file := path / "index.html" if path.is_dir() else path).is_file():
            location, page = file.absolute().as_uri(), file.read_text("utf-8", "replace")
        else:
            return [file.absolute().as_uri() for file in path.glob("*.whl")]
        return _Page(location, page).links

    def wheels(self, urls: Iterable[str]) -> Iterator[_Link]:
        for url in urls:
            with suppress(ValueError):
                project, version, _, tags = parse_wheel_filename(filename_of(url))
                if tags & self.tags:
                    yield _Link(project, version, url)

    def _torch_needed(self, wheels: list[_Link]) -> dict[str, str]:
        """An index serves a wheel's metadata beside it (PEP 658); only the newest is asked."""
        ours = [each for each in wheels if each.project == "executorch"]
        newest = max(ours, key=lambda each: each.version, default=None)
        if newest is None or compatibility.executorch_row(str(newest.version)):
            return {}
        with suppress(*FAILURES):
            metadata = self._get(newest.url.partition("#")[0] + ".metadata")
            if line := re.search(r"^Requires-Dist: (torch(?![\w.-]).*)", metadata, re.MULTILINE):
                return {str(newest.version): str(Requirement(line[1].strip()).specifier)}
        return {}

    def of_wheels(self, source: str, url: str, wheels: Iterable[_Link]) -> Listing:
        versions: dict[str, set[Version]] = {}
        for wheel in wheels:
            versions.setdefault(wheel.project, set()).add(wheel.version)
        newest_first = {
            project: tuple(map(str, sorted(found, reverse=True)[:120]))
            for project, found in sorted(versions.items())
        }
        return Listing(source, url, versions=newest_first)

    def ask(self, source: str, url: str, locations: Iterable[str]) -> "Future[Listing]":
        pages = [start(partial(self.links, each, (404,))) for each in locations]
        return start(partial(self._gather, source, url, pages))

    def _gather(self, source: str, url: str, pages: "list[Future[list[str]]]") -> Listing:
        wheels: list[_Link] = []
        failures: list[Exception] = []
        for page in pages:
            try:
                wheels += self.wheels(page.result(max(0, self._deadline - time.monotonic())))
            except Exception as error:
                failures.append(error)
        wheels = [each for each in wheels if each.project in compatibility.PYTORCH_PROJECTS]
        listing = self.of_wheels(source, url, wheels)
        # A source that lists what it is there for means by 403 that it lacks some other project.
        if ("torch" if listing.of_pytorch else "executorch") in listing.versions:
            failures = [each for each in failures if _status(each) != 403]
        if not failures:
            return replace(listing, torch_needed=self._torch_needed(wheels))
        failure = min(failures, key=lambda each: _status(each) == 403)
        reason = getattr(failure, "reason", None) or failure
        slow = not _status(failure) and (not str(reason) or isinstance(reason, TimeoutError))
        detail = f"HTTP {_status(failure)} {reason}" if _status(failure) else str(reason)
        # There is no install without the default index, so pip and uv get all the time they want.
        hopeful = source == "default" and (slow or isinstance(reason, ssl.SSLError))
        return replace(
            listing,
            state="unknown" if hopeful else "unreachable",
            detail=f"no answer in {self._limit:.0f} s" if slow else detail,
            denied=_status(failure) in (401, 403, 407),
        )


def _status(failure: Exception) -> int | None:
    return failure.code if isinstance(failure, urllib.error.HTTPError) else None


def _with_second_opinion(machine: Machine, limit: float, listing: Listing) -> Listing:
    """pip and uv have proxies, logins and keyrings that our reader has not."""
    # Some mirrors answer 404 to a stranger, so an empty default index proves nothing either.
    if listing.state == "listed" and (listing.of_pytorch or "executorch" in listing.versions):
        return listing
    page = f"{listing.url}/torch/" if listing.of_pytorch else None
    # An index that has answered will again, so only a busy machine would run out of time.
    has_answered = listing.denied or listing.state == "listed"
    tool = who_gets_through(machine, page, limit * (6 if has_answered else 1))
    if tool is None:
        return listing
    whole = {"torch", "executorch"} <= listing.versions.keys()
    needs_pip = tool == "pip" and machine.installers.uv is not None
    return replace(
        listing,
        state="listed" if whole else "unknown",
        detail="",
        denied=False,
        needs_pip=needs_pip,
    )


def _lacking_as_empty(listings: list[Listing]) -> list[Listing]:
    """Where one variant of PyTorch's index lets us in, another that does not is just absent."""
    if all(each.state == "unreachable" for each in listings):
        return listings
    return [Listing(each.source, each.url) if each.denied else each for each in listings]


def ask_indexes(
    machine: Machine, options: Options, variants: Iterable[str], limit: float
) -> list[Listing]:
    """The default index and PyTorch's `variants`, all at once."""
    reader, installers = IndexReader(machine, limit), machine.installers
    default = reader.ask("default", installers.index_url, reader.default_pages(_PLANNED))
    asked = []
    for variant in () if installers.no_index else variants:
        url = compatibility.channel_url(options.index_base, options.channel, variant)
        pages = [f"{url}/{project}/" for project in compatibility.PYTORCH_PROJECTS]
        asked.append(reader.ask(variant, url, pages))
    found = [default.result(), *_lacking_as_empty([each.result() for each in asked])]
    checked = side_by_side(partial(_with_second_opinion, machine, limit), found)
    return [checked[0], *_lacking_as_empty(checked[1:])]


def wheelhouse_listing(machine: Machine, folder: Path) -> Listing:
    reader = IndexReader(machine)
    wheels = reader.wheels(file.name for file in folder.glob("*.whl"))
    return reader.of_wheels("wheelhouse", str(folder), wheels)


def lock_listing(machine: Machine, lock: Path, filenames: Iterable[str]) -> Listing:
    reader = IndexReader(machine)
    return reader.of_wheels("lock", str(lock), reader.wheels(filenames))
