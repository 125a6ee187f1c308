"""The user's settings for uv, from its variables and its files."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from buildkit.base.errors import UsageError
from buildkit.base.locations import absolute, config_folders, located
from buildkit.base.toml_files import read_toml
from buildkit.data.facts import Installers

TRUE = ("1", "true", "yes", "on", "y", "t")
_PINS = ("constraint-dependencies", "override-dependencies", "exclude-dependencies")
# Of the settings that we read. A list stands for any number of its one item.
_SHAPES: dict[str, Any] = {
    "index": [{"url": str}],
    "index-url": str,
    "extra-index-url": [str],
    "find-links": [str],
    "no-index": bool,
    "constraint-dependencies": [str],
    "pip": dict,
}
# Besides the indexes: how they are reached, and what may be taken from them.
_ACCESS = (
    *("no-index", "index-strategy", "keyring-provider", "offline", "no-cache"),
    *("native-tls", "system-certs", "allow-insecure-host", "http-proxy", "https-proxy", "no-proxy"),
    *("exclude-newer", "exclude-newer-package", "require-hashes"),
)


def refuse_redirection(tool: str, settings: Mapping[str, object]) -> None:
    """A variable can be hidden from the tool, but no flag undoes a setting in its files."""
    for name in ("target", "prefix", "root"):
        if settings.get(name):
            raise UsageError(
                f"{tool}'s configuration sets {name} = {settings[name]}, so packages would be "
                "installed outside the environment.",
                f"Take {name} out of that file, and name the environment with --env.",
            )


def _fits(value: object, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(each, shape[0]) for each in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_fits(value.get(key), shape[key]) for key in shape)
    return isinstance(value, shape)


def _checked(table: dict[str, Any], file: Path) -> dict[str, Any]:
    for name, shape in _SHAPES.items():
        if name in table and not _fits(table[name], shape):
            fix = "Correct it. An index is written as [[index]], with two brackets and a url."
            raise UsageError(f"{file} has a value for {name} that uv cannot read.", fix)
    if "pip" in table:
        _checked(table["pip"], file)
    return table


def _read(file: Path) -> dict[str, Any]:
    return _checked(read_toml(file), file)


def _uv_project() -> list[tuple[dict[str, Any], Path]]:
    """The nearest uv.toml, or pyproject.toml with a table for uv."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(file := folder / "uv.toml"):  # noqa: PTH113 (false if it is unreadable)
            return [(_read(file), folder)]
        with suppress(UsageError, KeyError, TypeError):  # uv warns of a broken one, and goes on
            table = read_toml(file := folder / "pyproject.toml")["tool"]["uv"]
            if isinstance(table, dict):
                return [(_checked(table, file), folder)]
    return []


def _uv_files() -> list[tuple[dict[str, Any], Path]]:
    """Each file's table and folder, the strongest first. Only one of the system's counts."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [(_read(absolute(chosen)), absolute(chosen).parent)]
    if os.environ.get("UV_NO_CONFIG", "").lower() in TRUE:
        return []
    shared, own = config_folders()
    system = [*filter(os.path.isfile, (each / "uv/uv.toml" for each in (*shared, Path("/etc"))))]
    files = filter(os.path.isfile, [own / "uv/uv.toml", *system[:1]])
    return [*_uv_project(), *((_read(file), file.parent) for file in files)]


def _uv_variables() -> dict[str, Any]:
    """As a table of uv's files."""

    def urls(*names: str) -> list[str]:
        words = (word for name in names for word in os.environ.get(name, "").split())
        return [re.sub(r"^[\w.-]+=", "", word) for word in words]  # an index may have a name

    return {
        "index-url": next(iter(urls("UV_DEFAULT_INDEX", "UV_INDEX_URL")), None),
        "extra-index-url": urls("UV_INDEX", "UV_EXTRA_INDEX_URL"),
        "find-links": [*filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))],
    }


def uv_settings() -> Installers:
    """Of single values the strongest wins, and lists are joined."""
    tables = _tables()
    defaults: list[str] = []
    extra: list[str] = []
    links: list[str] = []
    for table, folder in ((_uv_variables(), Path()), *tables):
        refuse_redirection("uv", table)
        for index in (each for each in table.get("index", ()) if not each.get("explicit")):
            kind = defaults if index.get("default") else extra
            (links if index.get("format") == "flat" else kind).extend(
                located([index["url"]], folder)
            )
        defaults += located(filter(None, [table.get("index-url")]), folder)
        extra += located(table.get("extra-index-url", ()), folder)
        links += located(table.get("find-links", ()), folder)
    no_index = next((table["no-index"] for table, _ in tables if "no-index" in table), False)
    return Installers(
        index_url=defaults[0] if defaults else Installers.index_url,
        extra_index_urls=tuple(extra),
        find_links=tuple(links),
        no_index=no_index,
        configured_by="uv" if defaults or extra or links or no_index else "nobody",
        constraint_files=located(os.environ.get("UV_CONSTRAINT", "").split()),
        constraints=tuple(
            line for table, _ in tables for line in table.get("constraint-dependencies", ())
        ),
    )


def _tables() -> list[tuple[dict[str, Any], Path]]:
    """The strongest first: for `uv pip`, a [pip] table outweighs any file's top level."""
    files = _uv_files()
    return [*((table.get("pip", {}), folder) for table, folder in files), *files]


def uv_has_cooldown() -> bool:
    return "UV_EXCLUDE_NEWER" in os.environ or any("exclude-newer" in each for each, _ in _tables())


def settings_without_pins() -> dict[str, Any] | None:
    """What uv's files say about its sources, as one file. None where they pin nothing."""
    if not any(name in table for table, _ in _uv_files() for name in _PINS):
        return None
    merged: dict[str, Any] = {}
    for table, folder in reversed(_tables()):
        kept = {name: table[name] for name in _ACCESS if name in table}
        if "index-url" in table:
            kept["index-url"] = located([table["index-url"]], folder)[0]
        for name in ("extra-index-url", "find-links"):
            kept[name] = [*located(table.get(name, ()), folder)]
        kept["index"] = [
            each | {"url": located([each["url"]], folder)[0]} for each in table.get("index", ())
        ]
        for name, value in kept.items():
            merged[name] = value + merged.get(name, []) if isinstance(value, list) else value
    hashes = {"require-hashes": merged.pop("require-hashes", False)}  # only [pip] takes it
    return {name: value for name, value in merged.items() if value != []} | {"pip": hashes}
