"""Each arm's risk over time, with its band, and the numbers at risk beneath."""

from collections.abc import Mapping, Sequence

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import Axis, column_width, shortened, width_of
from rifl.report.marks import BLUE, GREY, INK, PALE_BLUE, VERMILION, WIDTH, Area, Dot, Lines, Text, line
from rifl.results.risk import Curve

_TOP, _BOTTOM, _ROW, _NAME = 12.0, 280.0, 17.0, 130.0
# A line's colour and its band's. Each curve is also named at its end.
_COLOURS = ((BLUE, PALE_BLUE), (VERMILION, "#fae6d7"), ("#00795a", "#daf0e8"), ("#9c4a78", "#f4e3ec"))


def risk_curves(curves: Mapping[str, Curve], title: str, time_title: str) -> Drawing | None:
    """`curves` are by the name of their arm. Straight lines join the grid's times."""
    known = [point for curve in curves.values() for point in curve.points if point.risk and point.time]
    if not known:
        return None
    names = [shortened(name, _NAME) for name in curves]
    last = max(point.time or 0 for point in known)
    left = max(column_width(names) + 44, 110)
    across = Axis(0, last, left, WIDTH - max(column_width(names) + 20, 44))
    up = Axis(0, min(105 * max(point.risk.upper for point in known if point.risk), 100) or 1, _BOTTOM, _TOP)
    drawing = Drawing(title, _BOTTOM + 66 + _ROW * len(curves))

    paths = []
    for at, curve in enumerate(curves.values()):
        points = [(across(point.time or 0), point.risk) for point in curve.points if point.risk]
        paths.append(
            [
                [(left, _BOTTOM), *((x, up(100 * getattr(risk, part))) for x, risk in points)]
                for part in ("estimate", "lower", "upper")
            ]
        )
        drawing.add(Area([*paths[-1][1], *reversed(paths[-1][2])], _COLOURS[at % 4][1]))
    up.draw_up(drawing, left, across.end, shortened(f"{title} (%)", _BOTTOM))
    drawing.add(
        line(left, _BOTTOM, across.end, _BOTTOM, GREY),
        Text((left + across.end) / 2, _BOTTOM + 33, shortened(time_title, WIDTH / 2), "middle"),
    )
    heights = _apart([path[-1][1] for path, *_ in paths])
    for at, (name, (path, *limits), y) in enumerate(zip(names, paths, heights, strict=True)):
        colour = _COLOURS[at % 4][0]
        drawing.add(
            Lines(limits, colour, 0.5, dashed=True),  # one band may lie over another
            Lines([path], colour, 2),
            *(Dot(*point, 2.5, colour, hollow=at >= 4) for point in path[1:]),
            Text(across.end + 10, y, name, color=colour),
        )
    _numbers_at_risk(drawing, across, names, [*curves.values()])
    return drawing


def _numbers_at_risk(drawing: Drawing, across: Axis, names: Sequence[str], curves: Sequence[Curve]) -> None:
    """They label the axis too, at as many of the grid's times as have room."""
    times = [0, *(point.time or 0 for point in curves[0].points if point.risk)]
    counts = [[curve.patients, *(point.at_risk for point in curve.points)] for curve in curves]
    columns = [[f"{time:g}", *(f"{own[at]:,}" for own in counts)] for at, time in enumerate(times)]
    room = max(width_of(text, 11) for column in columns for text in column) + 6
    top, previous = _BOTTOM + 68, -room
    drawing.add(Text(8, top - _ROW, "Number at risk", size=11, bold=True))
    for at, name in enumerate(names):
        drawing.add(Text(8, top + _ROW * at, name, color=_COLOURS[at % 4][0], size=11))
    for time, (label, *cells) in zip(times, columns, strict=True):
        x = across(time)
        drawing.add(line(x, _BOTTOM, x, _BOTTOM + 4, GREY))
        if x - previous >= room and (time in (0, times[-1]) or across.end - x >= room):
            drawing.add(Text(x, _BOTTOM + 14, label, "middle", GREY, 11))
            drawing.add(*(Text(x, top + _ROW * at, cell, "middle", INK, 11) for at, cell in enumerate(cells)))
            previous = x


def _apart(heights: Sequence[float]) -> list[float]:
    """The nearest heights, in the same order, at which labels do not overlap."""
    placed, floor = list(heights), _TOP - 14
    order = sorted(range(len(heights)), key=lambda at: heights[at])
    for rank, at in enumerate(order):
        placed[at] = floor = min(max(heights[at], floor + 14), _BOTTOM - 14 * (len(order) - 1 - rank))
    return placed
