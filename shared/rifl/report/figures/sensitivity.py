"""The sensitivity curve: how the interval widens as more sites may be wrong."""

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import Axis, column_width, legend, round_numbers
from rifl.report.marks import (
    BLUE,
    GREY,
    INK,
    PALE_BLUE,
    PALE_GREY,
    RULE,
    VERMILION,
    WIDTH,
    Area,
    Dot,
    Lines,
    Text,
    box,
    line,
)
from rifl.report.reading import may_tip
from rifl.report.scale import Scale
from rifl.report.wording import names
from rifl.results.findings import Findings
from rifl.results.targets import Target

_TOP, _BOTTOM, _RIGHT = 14.0, 200.0, WIDTH - 70


def sensitivity(findings: Findings, target: Target) -> Drawing | None:
    if not target.curve:
        return None
    scale, curve = Scale.of(findings, target), sorted(target.curve, key=lambda point: point.may_differ)
    ends = scale.with_null([end for point in curve for end in (point.lower, point.upper)])
    up = Axis.around(ends, _BOTTOM, _TOP, scale)
    ticks = up.ticks(gap=22)
    left = 40 + column_width(text for _, text in ticks)
    fewest, most = curve[0].may_differ, curve[-1].may_differ
    across = Axis(-0.5, most + 0.5, left, _RIGHT)

    drawing = Drawing(f"Sensitivity curve for {names.title(findings, target)}", _BOTTOM + 68)
    key = [(PALE_BLUE, "guaranteed interval")]
    if fewest:
        drawing.add(box(left, _TOP, across(fewest - 0.5), _BOTTOM, PALE_GREY))
        key.append((PALE_GREY, "ruled out by the data"))
    drawing.add(Lines([[(left - 4, y), (_RIGHT, y)] for y, _ in ticks], RULE, 0.6))
    # Each point holds for its own count, so the band is a staircase.
    upper = [(across(p.may_differ + side), up(p.upper)) for p in curve for side in (-0.5, 0.5)]
    lower = [(across(p.may_differ + side), up(p.lower)) for p in curve for side in (-0.5, 0.5)]
    drawing.add(
        Area([*upper, *reversed(lower)], PALE_BLUE),
        Lines([upper, lower], BLUE, 1.5),
        line(left, _BOTTOM, _RIGHT, _BOTTOM, GREY),
        *(Text(left - 8, y, text, "end", GREY, 11) for y, text in ticks),
        Text(14, (_TOP + _BOTTOM) / 2, scale.measure.capitalize(), "middle", upright=True),
        Text((left + _RIGHT) / 2, _BOTTOM + 33, "Sites that may differ", "middle"),
    )
    if scale.null is not None:
        drawing.add(
            Lines([[(left, up(scale.null)), (_RIGHT, up(scale.null))]], INK, dashed=True),
            Text(_RIGHT + 6, up(scale.null), "no effect", color=GREY, size=11),
        )
    for count in round_numbers(0, most + 0.5, min(most + 0.5, 16)):
        drawing.add(Text(across(count), _BOTTOM + 14, f"{count:g}", "middle", GREY, 11))
    for point in curve:
        x = across(point.may_differ)
        if target.counts and point.agreeing == target.counts.assumed:
            drawing.add(line(x, up(point.lower), x, up(point.upper), BLUE, 5))
            key.append((BLUE, "the study's assumption"))
        if point.may_differ == target.tipping_point and may_tip(findings, target):
            nearest = min(point.lower, point.upper, key=lambda end: abs(end - target.null))
            drawing.add(Dot(x, up(nearest), 4.5, VERMILION, hollow=True))
            drawing.add(Dot(_RIGHT - 70, _BOTTOM + 56, 4.5, VERMILION, hollow=True))
            drawing.add(Text(_RIGHT - 60, _BOTTOM + 56, "tipping point", color=GREY, size=11))
    drawing.add(*legend(8, _BOTTOM + 56, key))
    return drawing
