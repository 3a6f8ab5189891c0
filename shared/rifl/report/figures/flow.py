"""Patient flow: a box for each step, with what was lost beside it, and then the arms."""

from collections.abc import Sequence
from typing import NamedTuple

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import shortened
from rifl.report.marks import GREY, PALE_BLUE, PALE_GREY, WIDTH, Area, Text, box, line

_LINE, _GAP, _MIDDLE, _HALF = 17, 14, 170, 130
_MOST_ABREAST = 4


class FlowStep(NamedTuple):
    name: str
    patients: int | str
    losses: Sequence[tuple[str, int | str]] = ()
    """Between this step and the next. The last step, and an arm, hold theirs in their own box."""


def diagram(steps: Sequence[FlowStep], arms: Sequence[FlowStep]) -> Drawing:
    drawing, top = Drawing("Patient flow", 0), 6.0
    *earlier, last = steps
    if len(arms) > _MOST_ABREAST:
        last, arms = last._replace(losses=[(arm.name, arm.patients) for arm in arms]), ()
    for step in earlier:
        start = _box(drawing, _MIDDLE - _HALF, _MIDDLE + _HALF, top, step._replace(losses=()))
        end = _lines(drawing, _MIDDLE + _HALF + 20, WIDTH - 8, start + _GAP / 2, step.losses, PALE_GREY)
        middle, top = (start + _GAP / 2 + end) / 2, end + _GAP / 2
        drawing.add(line(_MIDDLE, middle, _MIDDLE + _HALF + 20, middle, GREY))
        _arrow(drawing, _MIDDLE, start, top)
    bottom = _box(drawing, _MIDDLE - _HALF, _MIDDLE + _HALF, top, last)
    if arms:
        width, fork = min((WIDTH - 8) / len(arms), 2 * _HALF + 20), bottom + _GAP
        middles = [4 + width * (at + 0.5) for at in range(len(arms))]
        drawing.add(line(_MIDDLE, bottom, _MIDDLE, fork, GREY))
        drawing.add(line(min(middles[0], _MIDDLE), fork, middles[-1], fork, GREY))
        for arm, x in zip(arms, middles, strict=True):
            _arrow(drawing, x, fork, fork + _GAP)
            bottom = max(bottom, _box(drawing, x - width / 2 + 4, x + width / 2 - 4, fork + _GAP, arm))
    drawing.height = bottom + 6
    return drawing


def _box(drawing: Drawing, left: float, right: float, top: float, step: FlowStep) -> float:
    return _lines(drawing, left, right, top, [(step.name, step.patients), *step.losses], PALE_BLUE)


def _lines(
    drawing: Drawing,
    left: float,
    right: float,
    top: float,
    lines: Sequence[tuple[str, int | str]],
    color: str,
) -> float:
    """Gives the box's bottom."""
    bottom = top + _LINE * len(lines) + 12
    drawing.add(box(left, top, right, bottom, color))
    for at, (name, patients) in enumerate(lines):
        y, bold = top + 6 + _LINE * (at + 0.5), color == PALE_BLUE and at == 0
        short = shortened(name, (right - left - 90) / (1.1 if bold else 1))
        drawing.add(Text(left + 10, y, short, bold=bold, tooltip="" if short == name else name))
        total = patients if isinstance(patients, str) else f"{patients:,}"
        drawing.add(Text(right - 10, y, total, "end", bold=bold))
    return bottom


def _arrow(drawing: Drawing, x: float, start: float, end: float) -> None:
    drawing.add(
        line(x, start, x, end - 5, GREY), Area([(x, end), (x - 3.5, end - 7), (x + 3.5, end - 7)], GREY)
    )
