"""Draws the benchmark's ratios."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

_COLOURS = "#1f5f9f", "#8fb8de", "#d9822b", "#f0c08f"


def draw_ratios(ratios: Mapping[str, Mapping[int, float]], path: Path) -> None:
    """`ratios` go by network, and then by the number of threads."""
    counts = list(next(iter(ratios.values())))
    names = sorted(ratios, key=lambda name: ratios[name][counts[0]])
    figure = Figure(figsize=(max(0.3 * len(names) + 1, 6), 3.8), layout="constrained")
    axes, width, places = figure.subplots(), 0.8 / len(counts), np.arange(len(names))
    for number, count in enumerate(counts):
        label, colour = f"{count} thread{'s' * (count > 1)}", _COLOURS[number % len(_COLOURS)]
        heights = [ratios[name][count] for name in names]
        axes.bar(places + number * width, heights, width, label=label, color=colour)
    axes.axhline(1, color="0.3", linewidth=1, label="the faster of ONNX Runtime and OpenVINO")
    axes.set_xticks(
        places + 0.4 - width / 2, names, rotation=50, ha="right", rotation_mode="anchor"
    )
    axes.margins(x=0.01)
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="0.9")
    axes.set_ylabel("relative time (lower is better)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(counts) + 1, frameon=False)
    figure.savefig(path, dpi=110)
