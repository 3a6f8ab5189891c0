"""What the sites said of a draft study: patients, columns, and the interval to expect."""

import math
from collections.abc import Iterator
from typing import cast

from rifl.analyses.feasibility.sizes import able, forecast_inputs
from rifl.disclosure.summaries import ColumnCheck, FeasibilitySummary, Verdict
from rifl.inference.majority import FEWEST_SITES
from rifl.inference.planning import POWER, forecast
from rifl.report import tables
from rifl.report.exhibits import Block, Exhibit, Prose
from rifl.report.scale import NOTHING
from rifl.report.tables import Table
from rifl.results.analyses import FeasibilityResult
from rifl.results.findings import Findings
from rifl.results.targets import RungName
from rifl.study.analysis import Analysis
from rifl.study.feasibility import Feasibility
from rifl.text import level, listing, plural

COLUMNS_ACROSS = 7
_VERDICTS: dict[Verdict, tuple[str, str]] = {
    "absent": ("absent", "no such column, or it is not mapped"),
    "unreadable": ("unreadable", "a cell is not a number or a date"),
    "codes": (
        "codes",
        "it holds a value that the study does not list, or few of those that a criterion keeps",
    ),
    "values": ("values", "too many lie outside the study's range, or some are impossible or implausible"),
}
ASSUMPTIONS: dict[RungName, str] = {
    "no_agreement": "No agreement",
    "most_sites": "Most sites",
    "most_patients": "Most patients",
    "80%_of_patients": "80% of patients",
    "random_effects": "Random effects",
    "all_agree": "All agree",
}


def blocks(study: Findings) -> list[Block]:
    found: list[Block] = []
    shown: set[object] = set()
    for one in study.each():
        result, planned = one.analyses[0], one.planned
        if isinstance(result, FeasibilityResult) and planned:
            whose = f" ({one.name})" if len(study.analyses) > 1 else ""
            found.append(Prose([_finding(one, result, planned, whose)], "finding"))
            found.append(Exhibit(f"Patients{whose}", _patients(result), _PATIENTS))
            found += _columns(result, planned, whose, shown)
            found.append(Exhibit(f"Sites that gave nothing{whose}", tables.absences(one)))
            if cast(Feasibility, planned.options).forecast and planned.model.family and not study.only_site:
                found += _forecasts(result, planned, whose)
    if any(site.protected for one in study.analyses for site in one.sites):
        found.append(
            Prose(["Sites added noise to their counts, so each may be off by a few patients."], "note")
        )
    return [*filter(None, found)]


_PATIENTS = (
    "Eligible patients fail no criterion, and complete ones have a value in each column that fits. "
    "A dash is a count that is too small to give, or that rests on a column which does not fit."
)


def _unfit(site: FeasibilitySummary) -> list[str]:
    return [name for name, column in site.columns.items() if column.verdict != "fits"]


def _finding(one: Findings, result: FeasibilityResult, planned: Analysis, whose: str) -> str:
    unfit = [name for name, site in result.by_site.items() if _unfit(site)]
    sentences = [
        f"Every column fits at {len(result.by_site) - len(unfit)} of {plural(len(one.sites), 'site')}{whose}."
    ]
    if planned.model.family:
        ready = able(result, planned, mended=False)
        patients = plural(sum(site.complete or 0 for site in ready.values()), "complete patient")
        sentences.append(f"{len(ready)} of those could answer as their data stand, with {patients}.")
    if unfit:
        sentences.append(f"A column needs attention at {listing(unfit)}.")
    return " ".join(sentences)


def _patients(result: FeasibilityResult) -> Table:
    def number(count: int | None) -> str:
        return NOTHING if count is None else f"{max(count, 0):,}"

    rows = [
        {
            "Site": name,
            "Eligible": number(site.n),
            "Complete": number(site.complete and min(site.complete, site.n or 0)),
            "With an event": number(site.events),
            "Reference": number(site.compared[0] if site.compared else None),
            "Exposed": number(site.compared[1] if site.compared else None),
            "To mend": ", ".join(_unfit(site)) or NOTHING,
        }
        for name, site in result.by_site.items()
    ]
    return Table.of(rows, words=["To mend"])


def _columns(
    result: FeasibilityResult, planned: Analysis, whose: str, shown: set[object]
) -> Iterator[Exhibit]:
    """Without those that an earlier analysis has `shown` for the same patients, with the same verdicts."""

    def cell(column: ColumnCheck, eligible: int | None) -> str:
        if column.verdict != "fits":
            return _VERDICTS[column.verdict][0]
        if column.missing is None or not eligible:
            return "fits"
        return f"{min(max(column.missing / eligible, 0), 1):.0%}"

    names = []
    for use in planned.uses_at(""):
        verdicts = tuple((name, site.columns[use.column].verdict) for name, site in result.by_site.items())
        if (seen := (planned.include, use.column, verdicts)) not in shown:
            shown.add(seen)
            names.append(use.column)
    for start in range(0, len(names), COLUMNS_ACROSS):
        part, sites = names[start : start + COLUMNS_ACROSS], result.by_site
        rows = [[name, *(cell(site.columns[c], site.n) for c in part)] for name, site in sites.items()]
        used = {site.columns[column].verdict for site in sites.values() for column in part}
        key = [f'"{word}": {meaning}.' for verdict, (word, meaning) in _VERDICTS.items() if verdict in used]
        note = " ".join(["A percentage is the share of eligible patients who lack a value.", *key])
        title = f"Columns{', continued' if start else ''}{whose}"
        yield Exhibit(title, Table(["Site", *part], rows, frozenset(part)), note)


def _forecasts(result: FeasibilityResult, planned: Analysis, whose: str) -> Iterator[Block]:
    now, mended = (able(result, planned, mended=flag) for flag in (False, True))
    cases = {"As the data stand": now} | ({"Once mended": mended} if len(mended) > len(now) else {})
    found = {
        case: forecast(**forecast_inputs(result, sites))
        for case, sites in cases.items()
        if len(sites) >= FEWEST_SITES
    }
    found = {case: one for case, one in found.items() if one.measure}
    if not found:
        yield Prose(
            [f"Fewer than {FEWEST_SITES} sites could answer, so no interval is forecast{whose}."], "caution"
        )
        return
    is_ratio = result.measure.endswith("ratio")
    rows = [
        {
            "Data": f"{case}: {plural(one.sites, 'site')}" if rung is one.rungs[0] else "",
            "Assumption": ASSUMPTIONS[rung.name],
            "Length": f"{rung.length:.2g}",
            "Smallest effect shown": smallest_effect(rung.detectable_effect, is_ratio=is_ratio),
        }
        for case, one in found.items()
        for rung in one.rungs
    ]
    factor = cast(Feasibility, planned.options).compared(planned.model)
    contrast = (
        factor.covariate.term_names[factor.term]
        if factor
        else "an exposure of half the patients, or two standard deviations of a number"
    )
    note = (
        f"The {level(result.alpha)} interval for {contrast} if the sites agree, as a "
        f"{'log ' if is_ratio else ''}{result.measure}, and the {result.measure} that it would show "
        f"{POWER:.0%} of the time. Adjusters, weights and protection lengthen a real interval."
    )
    yield Exhibit(f"The interval to expect{whose}", Table.of(rows, words=["Assumption"]), note)


def smallest_effect(size: float, *, is_ratio: bool) -> str:
    return f"{math.exp(-size):#.3g} or {math.exp(min(size, 700)):#.3g}" if is_ratio else f"{size:.2g}"
