"""Generalizability scores by site and target."""

from collections import defaultdict

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import EVERY_ROW, column_width, legend, shortened
from rifl.report.figures.votes import grid, runs
from rifl.report.marks import INK, WHITE, WIDTH, Anchor, Lines, Point, Text
from rifl.report.wording.names import title
from rifl.results.findings import Findings

MOST_TARGETS = 40
_SHADES = ("#fbe6c8", "#d3e5f1", "#9cc6e2", "#4f9bca", "#0a619a")  # ever darker, so they survive grey print
_NO_SCORE = "#ffffff"


def scored(findings: Findings) -> dict[str, dict[str, float]]:
    """Scores by site, then by target; the lowest mean score first."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for target in findings.targets[:MOST_TARGETS]:
        for site in target.sites:
            if site.score is not None:
                found[site.name][target.name] = site.score
    return dict(sorted(found.items(), key=lambda entry: sum(entry[1].values()) / len(entry[1])))


def scores(findings: Findings, rows: slice = EVERY_ROW) -> Drawing | None:
    if not (by_site := scored(findings)):
        return None
    sites, targets = list(by_site)[rows], [target.name for target in findings.targets[:MOST_TARGETS]]
    titles = [title(findings, target, contrast=False) for target in findings.targets[:MOST_TARGETS]]
    names, headings = column_width(by_site, size=11), column_width(titles, 150, 11)
    left, step = names + 18, 19 if len(by_site) <= 30 else 15
    cell = min((WIDTH - left - 8) / len(targets), max(64, headings + 10))
    upright = headings + 8 > cell
    top = headings + 14 if upright else 26
    bottom = top + step * len(sites)

    drawing = Drawing("Generalizability scores by site and target", bottom + 34)
    for column, name in enumerate(titles):
        x, text = left + cell * (column + 0.5), shortened(name, headings, 11)
        anchor: Anchor = "start" if upright else "middle"
        drawing.add(
            Text(x, top - (6 if upright else 11), text, anchor, size=11, upright=upright, tooltip=name)
        )
    strokes: dict[str, list[list[Point]]] = defaultdict(list)
    texts = []
    for row, site in enumerate(sites):
        y, values = top + step * (row + 0.5), [by_site[site].get(name) for name in targets]
        texts.append(Text(8, y, shortened(site, names, 11), size=11, tooltip=site))
        for shade, start, end in runs([_shade(value) for value in values]):
            strokes[shade].append([(left + cell * start, y), (left + cell * end, y)])
        for column, value in enumerate(values):
            if cell >= 28 and value is not None:
                ink = WHITE if _shade(value) == _SHADES[-1] else INK
                texts.append(Text(left + cell * (column + 0.5), y, f"{value:.2f}", "middle", ink, 10))
    drawing.add(*(Lines(paths, shade, step) for shade, paths in strokes.items()))
    drawing.add(grid(left, top, cell, step, len(targets), len(sites)), *texts)
    bands = [(shade, f"{index / 5:g} to {(index + 1) / 5:g}") for index, shade in enumerate(_SHADES)]
    drawing.add(*legend(8, bottom + 20, bands))
    return drawing


def _shade(score: float | None) -> str:
    return _NO_SCORE if score is None else _SHADES[min(int(score * 5), 4)]
