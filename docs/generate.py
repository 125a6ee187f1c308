"""Writes the pages that come from the code, and the picture of an install.

python docs/generate.py                  commands.md, compatibility.md and coverage.md
python docs/generate.py TRANSCRIPT       install.svg, from an install's saved output
"""

import argparse
import html
import json
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

DOCS = Path(__file__).absolute().parent
sys.path.insert(0, str(DOCS.parent))

from buildkit.cli import command_parser  # noqa: E402
from buildkit.commands import COMMANDS  # noqa: E402
from buildkit.data import compatibility as table  # noqa: E402
from buildkit.data import gpu_code  # noqa: E402
from buildkit.data.compatibility import dotted  # noqa: E402

GENERATED = "<!-- Written by `python docs/generate.py`. Change the code, and run that again. -->"


def grid(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (head, *rows))
    return "\n".join([first, "|---" * len(head) + "|", *others])


def _spelling(action: argparse.Action) -> str:
    value = (
        r"\|".join(map(str, action.choices))
        if action.choices
        else action.metavar or action.dest.upper()
    )
    words = [", ".join(action.option_strings), *([] if action.nargs == 0 else [str(value)])]
    return f"`{' '.join(filter(None, words))}`"


def _arguments(name: str) -> list[tuple[str, str]]:
    return [(_spelling(each), each.help or "") for each in command_parser(name)._actions[1:]]


def commands() -> Iterator[str]:
    yield from ("# Commands", GENERATED)
    yield (
        "`python -m buildkit` in a checkout is the same as `buildkit` when installed. "
        "`python install_executorch.py` is `buildkit install`, and "
        "`python install_requirements.py` is `buildkit install --requirements-only`, with "
        "`--minimal` unless `--example` is given."
    )
    yield (
        "The exit status is 0 on success, 1 if a step failed, 2 for wrong usage, 3 if this machine "
        "or program is unsupported, and 130 after an interrupt."
    )
    head = ("argument", "meaning")
    uses = Counter(row for name in COMMANDS for row in _arguments(name))
    shared = [row for row, count in uses.items() if count > 1 and row[0].startswith("`-")]
    for name, summary in COMMANDS.items():
        rows = _arguments(name)
        yield from (f"## buildkit {name}", f"{summary[0].upper()}{summary[1:]}.")
        if own := [row for row in rows if row not in shared]:
            yield grid(head, own)
        if flags := [re.findall(r"--[\w-]+", row[0])[0] for row in rows if row in shared]:
            yield f"[Shared flags](#shared-flags): {', '.join(f'`{each}`' for each in flags)}."
    yield from ("## Shared flags", grid(head, shared))


def _span(versions: Iterable[table.Release]) -> str:
    ordered = sorted(versions)
    return " to ".join(dict.fromkeys(map(dotted, (ordered[0], ordered[-1]))))


def _numbers(values: Iterable[object]) -> str:
    return " ".join(map(str, values))


def compatibility() -> Iterator[str]:
    yield from ("# Compatibility", GENERATED)
    yield (
        f"The platforms are {', '.join(table.PLATFORMS)}. Linux needs glibc "
        f"{dotted(table.OLDEST_GLIBC)}, and Python must be 64-bit CPython with the GIL. "
        "The planner reads these tables from `buildkit/data/compatibility.py`, and "
        "`nox -s check_table` compares them with the indexes. A row says what is allowed, not "
        "[what has run](status.md)."
    )
    yield "## executorch"
    yield grid(
        ("executorch", "Python", "torch", "systems", "torchao"),
        (
            (
                row.version,
                _span(row.pythons),
                _span(row.torches),
                ", ".join(row.systems),
                f"`{row.torchao}`",
            )
            for row in table.EXECUTORCH
        ),
    )
    yield "## torch"
    yield grid(
        (
            "torch",
            "Python",
            "default index, Linux",
            "CUDA variants on PyTorch's index",
            "unconfirmed variants",
            "torchvision",
        ),
        (
            (
                row.version,
                _span(row.pythons),
                row.default_variant,
                _numbers(row.variants),
                _numbers(row.unconfirmed_variants),
                row.torchvision,
            )
            for row in table.TORCH
        ),
    )
    yield grid(
        ("variant", "GPU code, x86-64", "GPU code, aarch64"),
        (
            (name, _numbers(row.x86_64), _numbers(row.aarch64))
            for name, row in table.VARIANTS.items()
        ),
    )
    yield (
        "Code runs on a GPU of the same major number and an equal or higher minor one. These "
        f"Jetson chips run only their own code: {_numbers(gpu_code.STANDALONE_ARCHITECTURES)}; "
        f"from CUDA {table.dotted(gpu_code.ORIN_JOINS_ITS_FAMILY)} on, 87 follows the usual rule. "
        "A model's kernels for "
        f"{gpu_code.FIRST_ONE_CHIP_ARCHITECTURE} or later run only on that architecture. "
        "PTX runs on its own GPU and on all later ones. "
        "The lists for cu129 are assumed from cu128's."
    )
    yield "## CUDA toolkits"
    yield grid(
        (
            "CUDA",
            "oldest driver",
            "newest gcc",
            "newest clang",
            "newest _MSC_VER",
            "architectures",
            "version in NVIDIA's wheels",
        ),
        (
            (
                dotted(row.version),
                str(table.DRIVER_FLOOR[row.version[0]]),
                *(str(row.newest_compiler[family]) for family in ("gcc", "clang", "msvc")),
                _numbers(row.architectures),
                row.wheels or "no",
            )
            for row in table.CUDA
        ),
    )
    oldest = ", ".join(f"{family} {number}" for family, number in table.OLDEST_COMPILER.items())
    yield (
        f"The oldest compilers are {oldest} ({table.OLDEST_MSVC_FOR_CUDA} with CUDA). "
        "With no GPU present, the build is for "
        f"{_numbers(table.DEFAULT_ARCHITECTURES)}, as far as the toolkit has them, with PTX "
        "for the last."
    )


def coverage() -> Iterator[str]:
    yield "# Coverage"
    yield GENERATED
    yield textwrap.dedent("""\
        A program matches eager PyTorch, or is refused by name.
        `python noxfile.py -s differential` checks that on these kinds of case:

        - **programs** are generated: buffers that are written, returned, viewed and shared; nested,
          strided and repeated inputs; branches on sizes; and several methods, called in any order.
          They also run behind XNNPACK's partitioner.
        - **networks** are generated chains of layers, which exercise the exporter's passes.
        - **operators** and **layers** are PyTorch's own float32 samples (OpInfo and ModuleInfo), up
          to three of each and every second one strided, without matrix factorisations and sparse
          tensors. Those that `torch.export` does not accept are not counted. The GPU, an H100
          or H200, has up to two samples of each operator, and one of each layer.""")
    files = sorted((DOCS.parent / "tests/differential/results").glob("*.json"))
    runs = {tuple(file.stem.split("-", 1)): json.loads(file.read_bytes()) for file in files}
    rows = []
    for (kind, device), run in runs.items():
        counts = sum(map(Counter, run["counts"].values()), Counter[str]())
        total, matched, refused = (
            counts.total() - counts["not traced"],
            counts["matched"],
            counts["refused"],
        )
        figures = (
            f"{total:,}",
            f"{matched / total:.1%}",
            str(refused),
            str(total - matched - refused),
        )
        rows.append((kind, device, run["torch"].partition("+")[0], *figures))
    yield grid(("kind", "device", "torch", "cases", "matched", "refused", "differ or crash"), rows)
    yield textwrap.dedent("""\
        The reference is eager PyTorch on the CPU, except for `native_batch_norm` in a CUDA
        program: outside training, torch gives saved statistics only on a GPU.""")
    yield "## Refused"
    yield "These have at least one sample that is refused."
    for (kind, device), run in runs.items():
        names = [f"`{name}`" for name, counts in run["counts"].items() if "refused" in counts]
        if names and kind in ("operators", "layers"):
            yield f"**{kind.capitalize()}, {device}:** {', '.join(names)}."


def families() -> Iterator[str]:
    results = json.loads((DOCS.parent / "tests/families/results.json").read_bytes())
    counts = Counter(verdict for verdict, _, _ in results.values())
    versions = ", ".join(sorted({version for _, _, version in results.values()}))
    yield "# Families of language models"
    yield GENERATED
    yield textwrap.dedent(f"""\
        `python noxfile.py -s families` builds a tiny model with random weights for each of the
        {len(results)} causal architectures in transformers {versions}, exports its text model for
        the CPU, and asks it three prompts at once.""")
    meanings = {
        "right": "the program passed verification, and gave the tokens of `generate`",
        "rehearsed": "it gave the model's logits in eager PyTorch, and has not been compiled",
        "refused": "export refuses it by name",
        "not built": "no tiny model could be made from its config, so it has not been tried",
        "crashed": "export failed without a reason of its own",
        "wrong": "the program gave other tokens",
    }
    yield grid(
        ("verdict", "count", "meaning"), ((v, str(counts[v]), text) for v, text in meanings.items())
    )
    for verdict in filter(counts.get, meanings):
        yield f"## {verdict.capitalize()}"
        groups: dict[str, list[str]] = {}
        for name, (own, detail, _) in results.items():
            if own == verdict:
                cause = re.sub(r"^[A-Z]\w+ ", "it ", detail.partition(". ")[0])
                groups.setdefault("" if own == "not built" else cause, []).append(f"`{name}`")
        yield "\n".join(
            f"- {f'**{cause}:** ' * bool(cause)}{', '.join(names)}"
            for cause, names in groups.items()
        )


def pages() -> dict[Path, str]:
    return {
        DOCS / f"{page.__name__}.md": "\n\n".join(page()) + "\n"
        for page in (commands, compatibility, coverage, families)
    }


def picture(transcript: str) -> str:
    """The screen as it is left: a terminal erases the lines of steps that are under way."""
    lines = [line for line in transcript.splitlines() if not line.startswith("  ... ")]
    colours = {r"  ok|Verified:": "#7ee787", r"[Nn]ote:": "#e3b341", r"\$": "#79c0ff"}
    rows = []
    for number, line in enumerate(lines):
        text = html.escape(line, quote=False)
        for label, colour in colours.items():
            text = re.sub(f"^({label})", rf'<tspan fill="{colour}">\1</tspan>', text)
        rows.append(f'<text x="16" y="{30 + 19 * number}" xml:space="preserve">{text}</text>')
    width, height = 32 + round(7.9 * max(map(len, lines))), 30 + 19 * len(lines)
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" fill="#e6edf3" '
        'font-family="ui-monospace, Menlo, Consolas, monospace" font-size="13">'
    )
    return "\n".join(
        (head, '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>', *rows, "</svg>\n")
    )


if __name__ == "__main__":
    files = (
        {DOCS / "install.svg": picture(Path(sys.argv[1]).read_text())} if sys.argv[1:] else pages()
    )
    for path, content in files.items():
        path.write_text(content, encoding="utf-8")
