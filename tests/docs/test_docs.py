"""The manual's links resolve, its commands parse, and the blocks marked `<!-- test -->` run.

A page's marked blocks run in order in a copy of the checkout, with this environment active and a
host program in out/, as `export` leaves it.
`<!-- test: slow -->` and `<!-- test: gpu -->` put a block under that marker.
"""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from buildkit import cli
from buildkit.commands import COMMANDS

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^(<!-- test(?:: (\w+))? -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:python3? -m )?buildkit (.*)|python3? install_executorch\.py(.*)")
SHELLS = ("bash", "sh")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    marker: str | None  # None: not run; "": run by default
    language: str
    code: str


def blocks(page):
    found = FENCE.findall(page.read_text(encoding="utf-8"))
    return [Block(marker if marked else None, *rest) for marked, marker, *rest in found]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_every_mark_is_on_a_block_that_can_run(page):
    assert not re.search(r"^<!-- test", prose(page), re.MULTILINE)
    languages = {block.language for block in blocks(page) if block.marker is not None}
    assert languages <= {*SHELLS, "python", "cmake", "cpp"}


@each_page
def test_code_and_commands_parse(page, monkeypatch):
    for kind in ("folder", "program_folder"):  # examples need not exist
        monkeypatch.setattr(f"buildkit.commands._flags.{kind}", Path)
    for block in blocks(page):
        if block.language == "python":
            ast.parse(block.code)
        for line in (
            block.code.replace("\\\n", " ").splitlines() if block.language in SHELLS else []
        ):
            if command := COMMAND.fullmatch(re.sub(r"^(\w+=(\"[^\"]*\"|\S*) +)*", "", line)):
                words = shlex.split(command[1] or f"install {command[2]}", comments=True)
                end = next((i for i, word in enumerate(words) if word[0] in "|>&"), len(words))
                assert words[0] in COMMANDS, line
                cli.command_parser(words[0]).parse_args(words[1:end])


def run_block(block, checkout, env):
    if block.language == "cmake":
        project = checkout / "snippet"
        shutil.rmtree(project, ignore_errors=True)
        project.mkdir()
        prologue = "cmake_minimum_required(VERSION 3.28)\nproject(snippet CXX)\n"
        (project / "CMakeLists.txt").write_text(prologue + block.code)
        for source in re.findall(r"\w+\.cpp", block.code):
            (project / source).touch()
        packages = next(Path(sys.prefix).glob("lib/*/site-packages/executorch_aoti"))
        command = ["cmake", "-S", project, "-B", project / "build"]
        command += [f"-DCMAKE_MODULE_PATH={checkout}/cmake", f"-DCMAKE_PREFIX_PATH={packages}"]
    elif block.language == "cpp":  # the program of the CMake block before it
        (checkout / "snippet/main.cpp").write_text(block.code)
        command = ["bash", "-c", "cmake --build snippet/build && snippet/build/service"]
    elif block.language == "python":
        command = [sys.executable, "-c", block.code]
    else:
        command = ["bash", "-euo", "pipefail", "-c", block.code]
    return subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("page", "marker"),
    [
        pytest.param(
            page,
            marker,
            marks=[getattr(pytest.mark, marker)] if marker else [],
            id=f"{page.name}{marker and '-'}{marker}",
        )
        for page in PAGES
        for marker in sorted({block.marker for block in blocks(page)} - {None})
    ],
)
def test_marked_blocks_run(page, marker, tmp_path, verified_program):
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".git", "shared", *ignored))
    shutil.copytree(verified_program, checkout / "out", ignore=shutil.ignore_patterns("*.npy"))
    (tmp_path / "buildkit").write_text('#!/bin/sh\nexec python -m buildkit "$@"\n')
    (tmp_path / "buildkit").chmod(0o755)
    path = os.pathsep.join([str(Path(sys.executable).parent), str(tmp_path), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "VIRTUAL_ENV": sys.prefix}
    for block in blocks(page):
        if block.marker in ("", marker):
            result = run_block(block, checkout, env)
            assert result.returncode == 0, f"{block.code}\n{result.stdout}\n{result.stderr}"
