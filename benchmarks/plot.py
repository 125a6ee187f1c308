"""Draw the inference benchmark's figures. Needs matplotlib.

python -m benchmarks.plot benchmarks/results/inference.json docs/inference.svg
"""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

from benchmarks.report import COLUMNS

MARKERS = {"best_known": ("o", "#1864ab"), "peer": ("s", "#e8590c"), "peer_graph": ("^", "#868e96")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="from benchmarks.inference --json")
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    models = json.loads(arguments.figures.read_bytes())["models"]

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "buildkit", "font.size": 9})
    figure, panel = pyplot.subplots(figsize=(8, 3.6), layout="constrained")
    for contender, (marker, colour) in MARKERS.items():
        ratios = {
            name: rows[contender]["call_us"] / rows["ours"]["call_us"]
            for name, rows in models.items()
            if {contender, "ours"} <= rows.keys()
        }
        panel.scatter(
            list(ratios.values()),
            list(ratios),
            marker=marker,
            color=colour,
            label=COLUMNS[contender],
        )
    panel.axvline(1, color="black", linewidth=0.8)
    panel.set(
        xscale="log", xlabel="a contender's time over ours: right of the line, ours is faster"
    )
    panel.set_xticks([1, 1.5, 2, 3, 5], ["1", "1.5", "2", "3", "5"])
    panel.minorticks_off()
    panel.grid(axis="y", color="#e9ecef")
    panel.set_axisbelow(True)
    panel.invert_yaxis()
    panel.legend(loc="lower right")
    figure.savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
