"""The inference benchmark's table, from its figures: python -m benchmarks.report FIGURES.json"""

import json
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A contender is wrong past both this and twice eager's own error in the same type.
TOLERANCE = {"torch.bfloat16": 2e-2, "torch.float16": 4e-3, "torch.float32": 2e-3}
COLUMNS = {
    "ours": "this delegate",
    "best_known": "AOTInductor",
    "peer": "ExecuTorch",
    "peer_graph": "ExecuTorch, CUDA graphs",
    "stock_on_ours": "stock program on this delegate",
}
TUNED_ON = ("resnet18", "minilm", "gpt2", "vit")

Rows = dict[str, dict[str, Any]]  # By contender and figure.


def wrong(rows: Rows) -> list[str]:
    eager = rows["eager"]
    limit = max(TOLERANCE[eager["dtype"]], 2 * eager.get("error", 0))
    return [name for name, row in rows.items() if row.get("error", 0) > limit]


def share(rows: Rows, card: dict[str, float]) -> str:
    """Of whichever limit is nearer."""
    eager = rows["eager"]
    if "bytes" not in eager or "ours" not in rows:
        return ""
    floors = {
        "bandwidth": eager["bytes"] / card["bytes"],
        "arithmetic": eager["operations"] / card[eager["dtype"]],
    }
    limit = max(floors, key=floors.__getitem__)
    return f"{floors[limit] / (rows['ours']['call_us'] / 1e6):.0%} of {limit}"


def table(figures: dict[str, Any]) -> Iterable[str]:
    starts = "load and first call, s | the same with cached kernel choices"
    yield f"| model | {' | '.join(COLUMNS.values())} | share of the GPU's limit | {starts} |"
    yield "|---" * (len(COLUMNS) + 4) + "|"
    for name, rows in figures["models"].items():
        times = [
            f"{rows[c]['call_us']:.0f}" + " (wrong)" * (c in wrong(rows)) if c in rows else ""
            for c in COLUMNS
        ]
        starts = [
            f"{(rows[c]['load_ms'] + rows[c]['first_call_ms']) / 1e3:.2f}" if c in rows else ""
            for c in ("ours", "ours_again")
        ]
        yield f"| {' | '.join([name, *times, share(rows, figures['card']), *starts])} |"


def comparisons(models: dict[str, Rows]) -> Iterable[str]:
    others = {name: rows for name, rows in models.items() if name not in TUNED_ON}
    for fast, slow, among, which in [
        ("ours", "best_known", models, "models"),
        ("ours", "peer", others, "models that it was not tuned on"),
        ("ours", "peer_graph", others, "models that it was not tuned on"),
        ("ours", "peer", models, "models"),
        ("stock_on_ours", "peer", models, "models"),
        ("ours_hidden", "ours_again", models, "models"),
        ("ours_unchecked", "ours_again", models, "models"),
    ]:
        ratios = {
            n: rows[slow]["call_us"] / rows[fast]["call_us"]
            for n, rows in among.items()
            if {fast, slow} <= rows.keys()
        }
        if ratios:
            mean, worst = (
                statistics.geometric_mean(ratios.values()),
                min(ratios, key=ratios.__getitem__),
            )
            yield (
                f"{fast} is {mean:.3f} times as fast as {slow} on {len(ratios)} {which}, "
                f"and {ratios[worst]:.2f} on {worst}"
            )


def show(figures: dict[str, Any]) -> bool:
    """Returns whether every output was right."""
    print(figures["setting"], *table(figures), *comparisons(figures["models"]), sep="\n")
    mistakes = [
        f"{name} on {each}" for name, rows in figures["models"].items() for each in wrong(rows)
    ]
    print("wrong outputs:", ", ".join(mistakes) or "none")
    return not mistakes


if __name__ == "__main__":
    sys.exit(not show(json.loads(Path(sys.argv[1]).read_bytes())))
