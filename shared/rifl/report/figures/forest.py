"""Forest plots: the sites beside one target's intervals, and all targets together."""

import math
from dataclasses import dataclass
from statistics import NormalDist, median

from rifl.report import wording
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
from rifl.report.scale import Scale
from rifl.results.findings import Findings
from rifl.results.targets import Interval, Standing, Target
from rifl.text import level

_TOP = 30.0
_MARGIN = 8.0


@dataclass(frozen=True)
class _Row:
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


def estimated(target: Target) -> list[Standing]:
    """The sites that have an estimate, lowest first."""
    sites = (site for site in target.sites if site.estimate is not None and site.se is not None)
    return sorted(sites, key=lambda site: site.estimate or 0)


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
    names = column_width([f"{target.name}  ", *(f"{row.name}  " for row in every_row)])
    heading = f"{scale.measure.capitalize()} ({level(findings.alpha)})"
    numbers = column_width([heading, *(scale.estimate(row.estimate, row.interval) for row in every_row)])
    axis = Axis.around(_extent(every_site, totals, target), names + 22, WIDTH - numbers - 28, scale.is_ratio)
    step = row_height([row.name for row in sites], names, 20 if len(every_site) <= 30 else 16)
    middles = [_TOP + step * (index + 0.5) for index in range(len(sites))]
    divide = _TOP + step * len(sites) + 4
    middles += [divide + 22 * (index + 0.7) for index in range(len(shown) - len(sites))]
    bottom = middles[-1] + 16

    drawing = Drawing(f"Forest plot for {target.name}", bottom + 68)
    if target.interval:
        drawing.add(box(axis(target.interval.lower), _TOP, axis(target.interval.upper), bottom, PALE_BLUE))
    _frame(drawing, axis, bottom, scale, shortened(target.name, 420), heading)
    if sites and len(shown) > len(sites):
        drawing.add(line(_MARGIN, divide, WIDTH - _MARGIN, divide, RULE))
    for row, y in zip(shown, middles, strict=True):
        color, bold = VERMILION if row.color == VERMILION else INK, row.color == BLUE
        drawing.add(*label(_MARGIN, y, row.name, names, color, bold), *row.marks(axis, y))
        drawing.add(
            Text(WIDTH - _MARGIN, y, scale.estimate(row.estimate, row.interval), "end", color, bold=bold)
        )
    if target.interval:
        drawing.add(*legend(_MARGIN, bottom + 56, [(PALE_BLUE, wording.interval_name(findings))]))
    if any(row.color == VERMILION for row in sites):
        meaning = "stands apart" + ", on this term or another" * bool(target.screened_on)
        drawing.add(Dot(290, bottom + 56, 3.5, VERMILION, hollow=True))
        drawing.add(Text(300, bottom + 56, meaning, color=GREY, size=11))
    return drawing


def targets(findings: Findings, rows: slice = EVERY_ROW) -> Drawing:
    """A squared norm is not on the others' scale, so it is only written, unless it is alone."""
    plotted = [target for target in findings.targets if target.kind != "squared_norm"] or list(
        findings.targets
    )
    scale = Scale.of(findings, plotted[0])
    totals = {target.name: _totals(findings, target) for target in plotted}
    texts = {
        target.name: wording.STATUSES.get(target.status)
        or Scale.of(findings, target).estimate(target.estimate, target.interval)
        for target in findings.targets
    }
    heading = f"{scale.measure.capitalize()} ({level(findings.alpha)})"
    names, numbers = column_width(["Target ", *texts]), column_width([heading, *texts.values()])
    every_row = [row for found in totals.values() for row in found]
    axis = Axis.around(_extent([], every_row, plotted[0]), names + 22, WIDTH - numbers - 28, scale.is_ratio)
    shown, step = findings.targets[rows], 32
    bottom = _TOP + step * len(shown) + 2

    drawing = Drawing("Intervals for every target", bottom + 68)
    _frame(drawing, axis, bottom, scale, "Target", heading)
    for index, target in enumerate(shown):
        y = _TOP + step * (index + 0.5)
        drawing.add(
            *label(_MARGIN, y, target.name, names), Text(WIDTH - _MARGIN, y, texts[target.name], "end")
        )
        for row in totals.get(target.name, ()):
            left, right = axis(row.interval.lower), axis(row.interval.upper)
            below = y + (4 if row.color == ORANGE else 9)
            thin = [line(left, below, max(right, left + 1), below, row.color, 2.5)]
            drawing.add(*(row.marks(axis, y - 4) if row.color == BLUE else thin))
    drawing.add(*legend(_MARGIN, bottom + 56, {row.color: row.name for row in every_row}.items()))
    return drawing


def _frame(drawing: Drawing, axis: Axis, bottom: float, scale: Scale, left: str, right: str) -> None:
    axis.draw_across(drawing, _TOP, bottom, scale.measure.capitalize())
    drawing.add(
        Text(_MARGIN, 14, left, bold=True),
        Text(WIDTH - _MARGIN, 14, right, "end", bold=True),
        line(_MARGIN, _TOP - 2, WIDTH - _MARGIN, _TOP - 2, GREY),
        Lines([[(axis(scale.null), _TOP), (axis(scale.null), bottom)]], INK, dashed=True),
    )


def _site_rows(findings: Findings, target: Target) -> list[_Row]:
    z = NormalDist().inv_cdf(1 - findings.alpha / 2)
    sites = estimated(target)
    heaviest = max((site.weight or 0 for site in sites), default=0) or 1
    rows = []
    for site in sites:
        assert site.estimate is not None and site.se is not None
        interval = Interval(lower=site.estimate - z * site.se, upper=site.estimate + z * site.se)
        color = VERMILION if target.interval and site.plausible is False else INK
        rows.append(
            _Row(
                site.name, interval, site.estimate, color, 2 + 2.5 * math.sqrt((site.weight or 0) / heaviest)
            )
        )
    return rows


def _totals(findings: Findings, target: Target) -> list[_Row]:
    rows = []
    if target.interval:
        name = wording.words(findings).interval.capitalize()
        rows.append(_Row(name, target.interval, target.estimate, BLUE))
    if target.resampled:
        rows.append(_Row("Resampled", target.resampled, None, ORANGE))
    if pooled := target.comparator("fixed"):
        rows.append(_Row("Pooled", pooled, pooled.estimate, GREY))
    return rows


def _extent(sites: list[_Row], totals: list[_Row], target: Target) -> list[float]:
    """Every estimate and every total; only the least precise sites' intervals may run off the axis."""
    widths = [row.interval.upper - row.interval.lower for row in sites]
    widest = 3 * median(widths or [0])
    whole = totals + [row for row, width in zip(sites, widths, strict=True) if width <= widest]
    ends = (end for row in whole for end in (row.interval.lower, row.interval.upper))
    return [target.null, *ends, *(row.estimate for row in sites if row.estimate is not None)]
