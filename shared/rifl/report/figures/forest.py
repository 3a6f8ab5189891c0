"""Forest plots: the sites beside one target's intervals, and all targets together."""

import math
from dataclasses import dataclass
from statistics import median

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import EVERY_ROW, Axis, column_width, label, legend, row_height, shortened
from rifl.report.marks import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE_BLUE,
    RULE,
    VERMILION,
    WIDTH,
    Area,
    Dot,
    Lines,
    Mark,
    Text,
    box,
    line,
)
from rifl.report.reading import estimated, headline, own_interval
from rifl.report.scale import Scale
from rifl.report.wording import finding, names
from rifl.results.findings import Findings
from rifl.results.targets import Interval, Target
from rifl.text import level

TOP = 30.0
MARGIN = 8.0


@dataclass(slots=True)
class Row:
    name: str
    interval: Interval
    estimate: float | None
    color: str
    radius: float = 0  # of a site's dot; an interval of the whole consortium has none

    def marks(self, axis: Axis, y: float) -> list[Mark]:
        left, right = axis(self.interval.lower), axis(self.interval.upper)
        marks: list[Mark] = [line(left, y, max(right, left + 1), y, self.color, 1.3 if self.radius else 5)]
        for beyond, x, back in (
            (self.interval.lower < axis.low, left - 2, 7),
            (self.interval.upper > axis.high, right + 2, -7),
        ):
            if beyond:
                marks.append(Area([(x, y), (x + back, y - 3.5), (x + back, y + 3.5)], self.color))
        if self.estimate is not None and axis.low <= self.estimate <= axis.high:
            x = axis(self.estimate)
            diamond = Area([(x - 6, y), (x, y - 7), (x + 6, y), (x, y + 7)], self.color)
            marks.append(
                Dot(x, y, self.radius, self.color, self.color == VERMILION) if self.radius else diamond
            )
        return marks


def forest(findings: Findings, target: Target, rows: slice = EVERY_ROW) -> Drawing | None:
    """`rows` picks one page of many sites; pages share their axis, and the last has the intervals."""
    scale, every_site, totals = (
        Scale.of(findings, target),
        _site_rows(findings, target),
        _totals(findings, target),
    )
    if not (every_row := every_site + totals):
        return None
    sites = every_site[rows]
    shown = sites + (totals if sites[-1:] == every_site[-1:] else [])
    title, lead = names.title(findings, target), headline(target)
    left = column_width([f"{row.name}  " for row in every_row])
    heading = f"{scale.measure.capitalize()} ({level(findings.alpha)})"
    texts = [scale.estimate(row.estimate, row.interval) for row in shown]
    unseen = [scale.estimate(row.estimate, row.interval) for row in every_row] if shown != every_row else []
    numbers = column_width([heading, *texts, *unseen])
    axis = Axis.around(_extent(every_site, totals, scale), left + 22, WIDTH - numbers - 28, scale)
    step = row_height([row.name for row in sites], left, 20 if len(every_site) <= 30 else 16)
    middles = [TOP + step * (index + 0.5) for index in range(len(sites))]
    divide = TOP + step * len(sites) + 4
    middles += [divide + 22 * (index + 0.7) for index in range(len(shown) - len(sites))]
    bottom = middles[-1] + 16

    drawing = Drawing(f"Forest plot for {title}", bottom + 68)
    if lead:
        drawing.add(box(axis(lead.lower), TOP, axis(lead.upper), bottom, PALE_BLUE))
    frame(drawing, axis, bottom, scale, title, heading, names.quantity(findings, target))
    if sites and len(shown) > len(sites):
        drawing.add(line(MARGIN, divide, WIDTH - MARGIN, divide, RULE))
    for row, y, text in zip(shown, middles, texts, strict=True):
        color, bold = VERMILION if row.color == VERMILION else INK, row.color == BLUE
        drawing.add(*label(MARGIN, y, row.name, left, color, bold), *row.marks(axis, y))
        drawing.add(Text(WIDTH - MARGIN, y, text, "end", color, bold=bold))
    if lead:
        drawing.add(*legend(MARGIN, bottom + 56, [(PALE_BLUE, names.interval_in_full(findings, target))]))
    if any(row.color == VERMILION for row in sites):
        meaning = "stands apart, on this term or another" if target.screened_on else "stands apart"
        drawing.add(Dot(360, bottom + 56, 3.5, VERMILION, hollow=True))
        drawing.add(Text(370, bottom + 56, meaning, color=GREY, size=11))
    return drawing


def targets(findings: Findings, rows: slice = EVERY_ROW) -> Drawing:
    """A target that is not on the first one's scale, such as a squared norm, is only written."""
    linear = [target for target in findings.targets if target.kind != "squared_norm"] or [*findings.targets]
    scale = Scale.of(findings, linear[0])
    plotted = [target for target in linear if Scale.of(findings, target).is_percent == scale.is_percent]
    totals = {target.name: _totals(findings, target) for target in plotted}
    titles = {target.name: names.title(findings, target) for target in findings.targets}
    texts = {target.name: finding.figures(findings, target) for target in findings.targets}
    heading = f"{scale.measure.capitalize()} ({level(findings.alpha)})"
    left, numbers = column_width(["Target ", *titles.values()]), column_width([heading, *texts.values()])
    every_row = [row for found in totals.values() for row in found]
    axis = Axis.around(_extent([], every_row, scale), left + 22, WIDTH - numbers - 28, scale)
    shown, step = findings.targets[rows], 32
    bottom = TOP + step * len(shown) + 2
    kinds = {row.name for row in every_row if row.color == BLUE}

    drawing = Drawing("Intervals for every target", bottom + 68)
    frame(drawing, axis, bottom, scale, "Target", heading, names.quantity(findings, plotted[0]))
    for index, target in enumerate(shown):
        y = TOP + step * (index + 0.5)
        drawing.add(*label(MARGIN, y, titles[target.name], left))
        drawing.add(Text(WIDTH - MARGIN, y - 4, texts[target.name], "end"))
        if (majority := finding.majority(target)) not in ("", "clear"):
            drawing.add(Text(WIDTH - MARGIN, y + 9, f"majority: {majority}", "end", GREY, 11))
        for row in totals.get(target.name, ()):
            start, end = axis(row.interval.lower), axis(row.interval.upper)
            below = y + (4 if row.color == ORANGE else 9)
            thin = [line(start, below, max(end, start + 1), below, row.color, 2.5)]
            drawing.add(*(row.marks(axis, y - 4) if row.color == BLUE else thin))
    key = {row.color: row.name for row in every_row} | ({BLUE: "The finding"} if len(kinds) > 1 else {})
    drawing.add(*legend(MARGIN, bottom + 56, key.items()))
    return drawing


def frame(
    drawing: Drawing, axis: Axis, bottom: float, scale: Scale, left: str, right: str, quantity: str
) -> None:
    axis.draw_across(drawing, TOP, bottom, shortened(names.capital(quantity), 520))
    drawing.add(
        Text(MARGIN, 14, shortened(left, 520), bold=True),
        Text(WIDTH - MARGIN, 14, right, "end", bold=True),
        line(MARGIN, TOP - 2, WIDTH - MARGIN, TOP - 2, GREY),
    )
    if scale.null is not None:
        drawing.add(Lines([[(axis(scale.null), TOP), (axis(scale.null), bottom)]], INK, dashed=True))


def _site_rows(findings: Findings, target: Target) -> list[Row]:
    sites = estimated(target)
    heaviest = max((site.weight or 0 for site in sites), default=0) or 1
    return [
        Row(
            site.name,
            own_interval(findings, site),
            site.estimate,
            VERMILION if target.interval and site.plausible is False else INK,
            2 + 2.5 * math.sqrt((site.weight or 0) / heaviest),
        )
        for site in sites
    ]


def _totals(findings: Findings, target: Target) -> list[Row]:
    rows = []
    if lead := headline(target):
        rows.append(Row(names.interval(findings, target).capitalize(), lead, lead.estimate, BLUE))
    if target.resampled:
        rows.append(Row("Resampled", target.resampled, None, ORANGE))
    if pooled := target.comparator("fixed") or target.pool:
        rows.append(Row("Pooled, not robust" if target.pool else "Pooled", pooled, pooled.estimate, GREY))
    return rows


def _extent(sites: list[Row], totals: list[Row], scale: Scale) -> list[float]:
    """Every estimate and every total; only the least precise sites' intervals may run off the axis."""
    widths = [row.interval.upper - row.interval.lower for row in sites]
    widest = 3 * median(widths or [0])
    whole = totals + [row for row, width in zip(sites, widths, strict=True) if width <= widest]
    ends = (end for row in whole for end in (row.interval.lower, row.interval.upper))
    return scale.with_null([*ends, *(row.estimate for row in sites if row.estimate is not None)])
