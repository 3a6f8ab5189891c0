"""The ladder: one target's interval under each assumption, from the weakest to the strongest."""

from rifl.report.drawing import Drawing
from rifl.report.figures.forest import MARGIN, TOP, Row, frame
from rifl.report.figures.layout import Axis, column_width, legend
from rifl.report.marks import BLUE, GREY, INK, PALE_BLUE, WIDTH, Text, box
from rifl.report.reading import headline
from rifl.report.scale import Scale
from rifl.report.wording import assumptions, names
from rifl.results.findings import Findings
from rifl.results.targets import Target
from rifl.text import level

_STEP = 24


def ladder(findings: Findings, target: Target) -> Drawing | None:
    steps, lead = assumptions.ladder(findings, target), headline(target)
    if not (steps and lead):
        return None
    scale, title = Scale.of(findings, target), names.title(findings, target)
    heading = f"{scale.measure.capitalize()} ({level(findings.alpha)})"
    left = column_width(map(assumptions.marked, steps), 320)
    numbers = column_width([heading, *(step.text for step in steps)])
    # Among few sites random effects can be far longer than the rest, and then run off the axis.
    longest = 4 * (lead.upper - lead.lower)
    held = [lead, *(i for step in steps if (i := step.interval) and i.upper - i.lower <= longest)]
    ends = scale.with_null([end for interval in held for end in (interval.lower, interval.upper)])
    axis, bottom = (
        Axis.around(ends, left + 22, WIDTH - numbers - 28, scale),
        TOP + _STEP * len(steps) + 4,
    )

    drawing = Drawing(f"What each assumption gives for {title}", bottom + 68)
    drawing.add(box(axis(lead.lower), TOP, axis(lead.upper), bottom, PALE_BLUE))
    frame(drawing, axis, bottom, scale, title, heading, names.quantity(findings, target))
    for index, step in enumerate(steps):
        y = TOP + 2 + _STEP * (index + 0.5)
        drawing.add(
            Text(MARGIN, y, assumptions.marked(step), bold=step.assumed),
            Text(WIDTH - MARGIN, y, step.text, "end", INK if step.interval else GREY, bold=step.assumed),
        )
        if step.interval:
            color, radius = (BLUE, 0) if step.assumed else (INK, 2.5)
            drawing.add(*Row(step.assumption, step.interval, step.estimate, color, radius).marks(axis, y))
    key = [(PALE_BLUE, f"the finding: {names.interval_in_full(findings, target)}")]
    if target.interval:
        key.append((BLUE, "the study's assumption"))
    drawing.add(*legend(MARGIN, bottom + 56, key))
    return drawing
