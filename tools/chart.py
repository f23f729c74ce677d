"""Draws the benchmark's ratios."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

_COLOURS = "#1f5f9f", "#8fb8de", "#d9822b", "#f0c08f"


def draw_ratios(ratios: Mapping[str, Mapping[int, float]], path: Path) -> None:
    """`ratios` go by network, and then by the number of threads."""
    counts = list(next(iter(ratios.values())))
    figure = Figure(figsize=(7, 0.42 * len(ratios) + 1.2), layout="constrained")
    axes, height, places = figure.subplots(), 0.8 / len(counts), np.arange(len(ratios))
    for number, count in enumerate(counts):
        label, colour = f"{count} thread{'s' * (count > 1)}", _COLOURS[number % len(_COLOURS)]
        lengths = [row[count] for row in ratios.values()]
        bars = axes.barh(places + number * height, lengths, height, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="0.3", linewidth=1, zorder=0)
    axes.set_yticks(places + 0.4 - height / 2, list(ratios))
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel("time over the faster of ONNX Runtime and OpenVINO (shorter is better)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(counts), frameon=False)
    figure.savefig(path, dpi=110)
