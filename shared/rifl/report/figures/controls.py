"""Negative controls at each site, in standard errors from no effect."""

from collections.abc import Mapping, Sequence

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import EVERY_ROW, Axis, column_width, label, row_height
from rifl.report.marks import INK, PALE_BLUE, VERMILION, WIDTH, Dot, Lines, box

_FARTHEST = 10.0  # a dot beyond it stops at the end of the axis


def departures(
    scores: Mapping[str, Sequence[float]], band: float, limit: float, rows: slice = EVERY_ROW
) -> Drawing | None:
    if not (sites := [*scores][rows]):
        return None
    reach = min(max(limit, *(abs(z) for own in scores.values() for z in own)), _FARTHEST)
    names = column_width(scores)
    step = row_height(sites, names, 20 if len(scores) <= 30 else 16)
    axis, bottom = Axis.around([-reach, reach], names + 22, WIDTH - 16), step * len(sites) + 12
    drawing = Drawing("Negative controls at each site", bottom + 45)
    drawing.add(box(axis(-band), 6, axis(band), bottom, PALE_BLUE))
    axis.draw_across(drawing, 6, bottom, "Standard errors from no effect")
    drawing.add(Lines([[(axis(0), 6), (axis(0), bottom)]], INK, dashed=True))
    for at, site in enumerate(sites):
        y = 8 + step * (at + 0.5)
        drawing.add(*label(8, y, site, names))
        for z in scores[site]:
            fails = abs(z) > limit
            drawing.add(Dot(axis(z), y, 3.5 if fails else 2, VERMILION if fails else INK, fails))
    return drawing
