"""Coverage and length, by design and method."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure

from rifl.simulation.engine import METHODS, Cell

# Okabe and Ito's colours, which stay apart in colour blindness. Markers tell apart those that share one.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#888888", "#000000")
_MARKERS = "os^vDPX*<>h"


def save_plot(cells: Sequence[Cell], path: Path, level: float) -> None:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    coverage, length = figure.subplots(1, 2)
    for rank, (method, colour, marker) in enumerate(zip(METHODS, cycle(_COLOURS), cycle(_MARKERS))):
        found = {at: m for at, cell in enumerate(cells) for m in cell.methods if m.method == method}
        if not found:
            continue
        x = [
            at + (rank - (len(METHODS) - 1) / 2) * 0.03 for at in found
        ]  # side by side, so that equal values all show
        width = 2.5 if method == "guaranteed" else 1
        shares, errors = [m.coverage for m in found.values()], [2 * m.coverage_se for m in found.values()]
        coverage.errorbar(x, shares, errors, color=colour, marker=marker, linewidth=width, elinewidth=0.8)
        lengths = [m.length for m in found.values()]
        length.plot(x, lengths, color=colour, marker=marker, linewidth=width, label=METHODS[method])
    coverage.axhline(level, color="#555555", linestyle=":", zorder=0)
    coverage.set(title="Coverage, with two standard errors", ylim=(-0.02, 1.02))
    length.set(title="Mean length", ylim=(0, None))
    for axes in (coverage, length):
        axes.set_xticks(range(len(cells)), [cell.design.replace(", ", "\n") for cell in cells], fontsize=9)
        axes.set_xlim(-0.5, len(cells) - 0.5)
        axes.spines[["top", "right"]].set_visible(False)
    if length.lines:
        figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(f"{cells[0].replications} simulated studies for each design")
    figure.savefig(path, dpi=150)
