"""The curves and the table of an analysis of absolute risks."""

import math
from typing import cast

from rifl.analyses.risk.words import estimator, pooling
from rifl.report.exhibits import Exhibit
from rifl.report.figures.curves import risk_curves
from rifl.report.reading import headline
from rifl.report.scale import NOTHING, Scale, count
from rifl.report.tables import Table
from rifl.report.wording import finding, names
from rifl.results.analyses import RiskResult
from rifl.results.findings import Findings
from rifl.results.risk import Curve, PooledEstimate
from rifl.results.targets import Interval, Target
from rifl.study.analysis import Analysis
from rifl.study.risk import Quantity, Risk, differences, quantities
from rifl.text import level, listing, plural


def opening(findings: Findings) -> str:
    """The pooled risks at the horizon, or at the last time before it that has them."""
    curves, planned, naming = _curves(findings), findings.planned, names.naming(findings)
    if not (curves and planned and naming):
        return ""
    upto = cast(Risk, planned.options).grid.at_horizon + 1
    reached = [[point for point in curve.points[:upto] if point.risk][-1:] for curve in curves.values()]
    risks = {name: last[0].risk for name, last in zip(curves, reached, strict=True) if last and last[0].risk}
    if not risks:
        return ""
    when, first = f" by {time:g}" if (time := reached[0][0].time) else "", next(iter(risks.values()))
    shown = listing([f"{risk.estimate:.1%} ({name})" for name, risk in risks.items()])
    if not planned.arm:
        shown = (
            f"{first.estimate:.1%} ({level(findings.alpha)} interval {first.lower:.1%} to {first.upper:.1%})"
        )
    return f"Pooled over {plural(first.sites, 'site')}, the risk of {naming.outcome}{when} was {shown}."


def exhibits(findings: Findings) -> list[Exhibit]:
    curves, planned, naming = _curves(findings), findings.planned, names.naming(findings)
    if not (curves and planned and naming):
        return []
    title = f"Risk of {naming.outcome}"
    time = f"Time ({naming.time_unit})" if naming.time_unit else "Time"
    by_arm = f", by {naming.covariate(planned.arm)}" if planned.arm else ""
    method = f"Sites estimated risks {estimator(planned)}. {pooling(planned)} {_left_out(findings, curves)}"
    if any(site.protected for site in findings.sites):
        method += "Numbers of patients carry noise, and so are approximate."
    bands = (
        f"Bands are {level(findings.alpha)} intervals. Straight lines join the times that the study fixed."
    )
    table_note = f"In brackets are {level(findings.alpha)} intervals."
    if planned.arm:
        table_note += (
            " A difference is the one that most sites share, with its robust interval, and so need not be "
            "that between the pooled columns."
        )
    return [
        Exhibit(f"{title} over time{by_arm}", risk_curves(curves, title, time), f"{bands} {method}".strip()),
        Exhibit(f"{title}{by_arm}", _table(findings, planned, curves), f"{table_note} {method}".strip()),
    ]


def _curves(findings: Findings) -> dict[str, Curve]:
    """By the name of their arm."""
    result, planned, naming = findings.analyses[0], findings.planned, names.naming(findings)
    if not (isinstance(result, RiskResult) and planned and naming):
        return {}
    if (arm := planned.arm) is None:
        return {"All": result.curves[0]} if result.curves else {}
    levels = [curve.arm or "" for curve in result.curves]
    words = [naming.level(arm, own) for own in levels]
    if words == levels or len(set(words)) < len(words):  # a bare code says nothing
        words = [f"{naming.covariate(arm)} {own}" for own in levels]
    return dict(zip(words, result.curves, strict=True))


def _left_out(findings: Findings, curves: dict[str, Curve]) -> str:
    first = next(iter(curves.values())).points[0].risk
    fewer = sum(site.status == "ok" for site in findings.sites) - (first.sites if first else 0)
    return f"They leave out {plural(fewer, 'site')} with too few patients in an arm. " if fewer > 0 else ""


def _table(findings: Findings, planned: Analysis, curves: dict[str, Curve]) -> Table:
    """A column for each arm, and one for each difference from the reference."""
    grid, arms = cast(Risk, planned.options).grid, [*curves.values()]
    targets, categories = {t.name: t for t in findings.targets}, planned.arm.categories if planned.arm else ()
    drawn = {curve.arm: name for name, curve in curves.items()}
    compared = [at for at, category in enumerate(categories) if at and category in drawn]

    def row(
        what: str, cells: list[PooledEstimate | None], quantity: Quantity | None, factor: float
    ) -> list[str]:
        own = {one.arm: targets.get(one.name) for one in differences(planned) if one.quantity == quantity}
        return [
            what,
            *(_figures(cell.estimate, cell, factor) if cell else NOTHING for cell in cells),
            *(_difference(findings, own.get(at), factor) for at in compared),
            count(cells[0].sites if cells[0] else None),
        ]

    rows = [["Patients", *(count(curve.patients) for curve in arms), *[""] * (len(compared) + 1)]]
    for at, point in enumerate(arms[0].points):
        what = f"Risk by {point.time:g}, %" if point.time else "Risk, %"
        risks = [curve.points[at].risk for curve in arms]
        rows.append(row(what, risks, "risk" if at == grid.at_horizon else None, 100))
    if grid.horizon:
        quantity, means = quantities(planned)[-1], [curve.restricted_mean for curve in arms]
        rows.append(row(f"{names.capital(quantity)} up to {grid.horizon:g}", means, quantity, 1))
    contrasts = [f"Difference, {drawn[categories[at]]}" for at in compared]
    headers = [
        "Measure",
        *curves,
        *(contrasts if len(categories) > 2 else ["Difference"] * len(compared)),
        "Sites",
    ]
    return Table(headers, rows, frozenset(headers[1:]))


def _difference(findings: Findings, target: Target | None, factor: float) -> str:
    if target is None:
        return ""
    lead = headline(target)
    return _figures(lead.estimate, lead, factor, signed=True) if lead else finding.figures(findings, target)


def _figures(estimate: float | None, interval: Interval, factor: float, *, signed: bool = False) -> str:
    """With two digits of the interval's width, and at least one decimal."""
    scaled = Interval(lower=factor * interval.lower, upper=factor * interval.upper)
    decimals = max(1 - math.floor(math.log10(scaled.upper - scaled.lower or 1)), 1)
    scale = Scale("difference", False, 0.0 if signed else None, decimals)
    return scale.estimate(None if estimate is None else factor * estimate, scaled)
