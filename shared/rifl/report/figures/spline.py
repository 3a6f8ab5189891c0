"""A spline's curve against its reference value."""

from itertools import groupby

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import Axis, shortened
from rifl.report.marks import BLUE, GREY, INK, PALE_BLUE, WIDTH, Area, Dot, Lines, Text, line
from rifl.report.reading import headline
from rifl.report.scale import Scale
from rifl.report.wording import names
from rifl.results.findings import Findings
from rifl.results.targets import Headline, Target
from rifl.study.covariates.spline import Spline

_LEFT, _TOP, _BOTTOM = 72, 10, 300
_ORIGIN = Headline(lower=0, upper=0, estimate=0, basis="guaranteed")


def points(findings: Findings, spline: Spline) -> dict[float, Target]:
    return {spline.points[t.name]: t for t in findings.targets if t.name in spline.points}


def curve(findings: Findings, spline: Spline) -> Drawing | None:
    targets, naming = points(findings, spline), names.naming(findings)
    leads = {x: headline(target) for x, target in targets.items()}
    if not (naming and any(leads.values())):
        return None
    first, leads = next(iter(targets.values())), dict(sorted((leads | {spline.origin: _ORIGIN}).items()))
    across = Axis.around(leads, _LEFT, WIDTH - 16)
    ends = [end for lead in leads.values() if lead for end in (lead.lower, lead.upper)]
    up = Axis.around(ends, _BOTTOM, _TOP, Scale.of(findings, first))

    drawing = Drawing(f"Curve for {naming.covariate(spline)}", _BOTTOM + 70)
    runs = [
        [(across(x), lead) for x, lead in run if lead]
        for _, run in groupby(leads.items(), lambda point: point[1] is not None)
    ]
    for run in filter(None, runs):
        band = [*((x, up(lead.lower)) for x, lead in run), *((x, up(lead.upper)) for x, lead in run[::-1])]
        drawing.add(Area(band, PALE_BLUE))
    up.draw_up(drawing, _LEFT, across.end, shortened(names.capital(names.quantity(findings, first)), 280))
    across.draw_across(drawing, _TOP, _BOTTOM, shortened(naming.measurement(spline), 600))
    drawing.add(Lines([[(_LEFT, up(0)), (across.end, up(0))]], INK, dashed=True))
    for run in runs:
        middle = [(x, up(lead.estimate)) for x, lead in run if lead.estimate is not None]
        drawing.add(*(line(x, up(lead.lower), x, up(lead.upper), BLUE) for x, lead in run))
        drawing.add(
            *([Lines([middle], BLUE, 2)] if middle[1:] else []), *(Dot(*at, 2, BLUE) for at in middle)
        )
    drawing.add(
        Dot(across(spline.origin), up(0), 4, INK, hollow=True),
        Text(8, _BOTTOM + 56, "Sites", color=GREY, size=11),
    )
    free = 0.0
    for x, target in sorted(targets.items()):
        if target.counts and across(x) >= free:
            drawing.add(Text(across(x), _BOTTOM + 56, str(target.counts.contributing), "middle", GREY, 11))
            free = across(x) + 30
    return drawing
