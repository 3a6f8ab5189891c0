"""One share for each site: its overlap with the target population, or its weight in a maximin model."""

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import EVERY_ROW, Axis, column_width, label, row_height
from rifl.report.marks import BLUE, WIDTH, Text, box
from rifl.report.wording.names import words
from rifl.results.findings import Findings


def measured(findings: Findings) -> dict[str, float]:
    shown = words(findings).shares
    return {site.name: shown.of(site) for site in findings.sites if shown and site.diagnostics and site.n}


def shares(findings: Findings, rows: slice = EVERY_ROW) -> Drawing | None:
    found, shown = measured(findings), words(findings).shares
    if shown is None or not (sites := sorted(found, key=found.__getitem__, reverse=True)[rows]):
        return None
    title = shown.axis
    names = column_width(found)
    step = row_height(sites, names, 20 if len(found) <= 30 else 16)
    axis, bottom = Axis(0, 1, names + 22, WIDTH - 50), step * len(sites) + 12
    drawing = Drawing(title, bottom + 45)
    axis.draw_across(drawing, 6, bottom, title)
    for index, site in enumerate(sites):
        y, end = 8 + step * (index + 0.5), axis(found[site])
        drawing.add(*label(8, y, site, names), box(axis.start, y - 5, end, y + 5, BLUE))
        drawing.add(Text(end + 6, y, f"{found[site]:.2f}"))
    return drawing
