"""Draws the speed-ups on one host, from the JSON file of benchmarks/compare. Needs Matplotlib."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from targets import ONE_HOST, Setting

PEERS = {"pytorch": "PyTorch", "mpi": "MPI", "boost": "Boost.MPI"}
COLOURS = {"pytorch": "#d9822b", "mpi": "#2b6cb0", "boost": "#5a9e6f"}


def is_drawn(ratio: dict[str, Any]) -> bool:
    measured = ratio["setting"] == Setting.ONE_HOST and ratio["speedup"] is not None
    return measured and ratio["row"] in ONE_HOST and ratio["peer"] in PEERS


def label_of(ratio: dict[str, Any]) -> str:
    rounded = float(f"{ratio['speedup']:.3g}")
    return f"{ratio['row']}  {rounded:g}"


def draw(ratios: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(8, 1.2 + 0.24 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for peer, name in PEERS.items():
        places = [i for i, ratio in enumerate(ratios) if ratio["peer"] == peer]
        lengths = [ratios[i]["speedup"] - 1 for i in places]
        axes.barh(places, lengths, left=1, height=0.65, color=COLOURS[peer], label=f"over {name}")
    for aim, marker in (("required", "|"), ("goal", "x")):
        places = [i for i, ratio in enumerate(ratios) if ratio[aim] is not None]
        axes.plot([ratios[i][aim] for i in places], places, marker, color="black", label=aim)
    axes.set_yticks(range(len(ratios)), list(map(label_of, ratios)))
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Cohort's speed-up, on two cores of one machine")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.legend(loc="upper right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="an SVG or PNG file")
    arguments = parser.parse_args()
    ratios = filter(is_drawn, json.loads(arguments.results.read_text())["ratios"])
    order = list(ONE_HOST)
    ours = (ratio for ratio in ratios if ratio["ours"] == "cohort")
    chosen = sorted(ours, key=lambda ratio: order.index(ratio["row"]))
    # Text stays text, and the same results give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cohort"}):
        draw(chosen).savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
