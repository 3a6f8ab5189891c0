"""A forest plot of the findings of several analyses, or of the levels of subgroups."""

from collections.abc import Sequence
from typing import NamedTuple

from rifl.report.drawing import Drawing
from rifl.report.figures.forest import MARGIN, TOP, Row, frame
from rifl.report.figures.layout import EVERY_ROW, Axis, column_width, label, row_height
from rifl.report.marks import BLUE, GREY, INK, WIDTH, Text
from rifl.report.reading import headline
from rifl.report.scale import Scale
from rifl.report.wording import finding, names
from rifl.results.findings import Findings
from rifl.results.targets import Target
from rifl.text import level

_INDENT = 12
_LONGEST = 4  # times the median interval; a longer one may run off the axis


class Line(NamedTuple):
    """A target's finding or, without one, a heading."""

    name: str
    findings: Findings | None = None
    target: Target | None = None
    remark: str = ""
    leads: bool = False


def effects(title: str, side: str, lines: Sequence[Line], rows: slice = EVERY_ROW) -> Drawing | None:
    """The targets are all on one scale."""
    found = [(line.findings, line.target) for line in lines if line.findings and line.target]
    leads = [lead for _, target in found if (lead := headline(target))]
    if not leads:
        return None
    scale, levels = Scale.of(*found[0]), {level(findings.alpha) for findings, _ in found}
    heading = f"{names.capital(scale.measure)} ({levels.pop() if len(levels) == 1 else 'interval'})"
    quantities = {names.quantity(*pair) for pair in found}
    texts = [
        finding.figures(one.findings, one.target) if one.findings and one.target else one.remark
        for one in lines
    ]
    indent = _INDENT if len(found) < len(lines) else 0
    left, numbers = (
        column_width([f"{side} ", *(f"{line.name}  " for line in lines)]),
        column_width([heading, *texts]),
    )
    longest = _LONGEST * sorted(lead.upper - lead.lower for lead in leads)[len(leads) // 2]
    ends = [end for lead in leads if lead.upper - lead.lower <= longest for end in (lead.lower, lead.upper)]
    axis = Axis.around(scale.with_null(ends), left + indent + 22, WIDTH - numbers - 28, scale)
    step = row_height([line.name for line in lines], left, 22)
    bottom = TOP + step * len(lines[rows]) + 4

    drawing = Drawing(title, bottom + 45)
    frame(
        drawing,
        axis,
        bottom,
        scale,
        side,
        heading,
        quantities.pop() if len(quantities) == 1 else scale.measure,
    )
    for at, (line, text) in enumerate(zip(lines[rows], texts[rows], strict=True)):
        y, inset = TOP + 2 + step * (at + 0.5), 0 if line.leads or not line.target else indent
        drawing.add(*label(MARGIN + inset, y, line.name, left, bold=line.leads or not line.target))
        drawing.add(Text(WIDTH - MARGIN, y, text, "end", INK if line.target else GREY, bold=line.leads))
        if line.target and (lead := headline(line.target)):
            color, radius = (BLUE, 0) if line.leads else (INK, 3)
            drawing.add(*Row(line.name, lead, lead.estimate, color, radius).marks(axis, y))
    return drawing
