"""A description's patient flow, Table 1 and outcomes by arm."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rifl.disclosure.description import count_sd
from rifl.report.exhibits import Exhibit
from rifl.report.figures.flow import FlowStep, diagram
from rifl.report.patients import mean_and_sd
from rifl.report.scale import NOTHING, count
from rifl.report.tables import Table
from rifl.report.wording import names
from rifl.results.analyses import DescriptionResult
from rifl.results.description import ColumnTotals, DescribedColumn, DescribedPatients
from rifl.results.findings import Findings
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming
from rifl.text import listing, plural

_BEYOND_NOISE = 3  # standard deviations, past which a total of missing values is shown


class Described(NamedTuple):
    """One analysis that has a description."""

    findings: Findings
    found: DescribedPatients
    planned: Analysis
    naming: Naming

    @classmethod
    def of(cls, findings: Findings) -> "Described | None":
        result, planned, naming = findings.analyses[0], findings.planned, names.naming(findings)
        if isinstance(result, DescriptionResult) and result.description and planned and naming:
            return cls(findings, result.description, planned, naming)
        return None

    @property
    def arms(self) -> list[str]:
        arm = self.planned.arm
        return [self.naming.level(arm, level) for level in self.found.arms] if arm else []

    def cells(self, column: DescribedColumn) -> list[ColumnTotals | None]:
        return [*(column.arms if self.arms else ()), column.overall]

    def noise(self, rows: int = 1) -> float:
        """The standard deviation of a count in one arm."""
        return count_sd(rows) * math.sqrt(self.found.protected_sites)


def sentence(findings: Findings) -> str:
    """The outcome by arm, or else how many patients there are."""
    if (described := Described.of(findings)) is None:
        return ""
    found, outcome = described.found, described.found.outcome
    where = "this site" if findings.own_site else plural(found.sites, "site")
    about = "about " if found.protected_sites else ""
    patients = f"{about}{plural(sum(found.n), 'patient')} at {where}"
    if not (outcome and outcome.levels and outcome.overall):
        return f"The study describes {patients}."
    shares = f"{outcome.overall.shares[1]:.1%}"
    if described.arms:
        by_arm = zip(described.arms, outcome.arms, strict=True)
        shares = listing([f"{arm.shares[1]:.1%} ({name})" for name, arm in by_arm if arm and arm.n])
    ended = " during follow-up" if described.planned.model.outcome.KIND == "time_to_event" else ""
    return f"Among {patients}, {described.naming.outcome} was recorded{ended} in {shares}."


def flow_figure(described: Described) -> Exhibit:
    steps, arms = _steps(described)
    return Exhibit("Patient flow", diagram(steps, arms), _approximate(described, 1))


def flow_table(described: Described) -> Exhibit:
    steps, arms = _steps(described)
    rows = [row for step in steps for row in [(step.name, step.patients), *step.losses]]
    for arm in arms:
        rows += [(arm.name, arm.patients), *((f"{arm.name}: {why.lower()}", n) for why, n in arm.losses)]
    table = Table.of([{"Step": name, "Patients": f"{patients:,}"} for name, patients in rows])
    return Exhibit("Patient flow", table, _approximate(described, 1))


def baseline(described: Described) -> Exhibit:
    found, naming, arms = described.found, described.naming, described.arms
    sizes = [*(found.n if arms else ()), sum(found.n)]
    groups = [f"{name} (n = {n:,})" for name, n in zip([*arms, "All"], sizes, strict=True)]
    differences = [f"SMD, {name}" for name in arms[1:]] if len(arms) > 2 else ["SMD"] * len(arms[1:])
    covariates = {covariate.label: covariate for covariate in described.planned.model.covariates}
    rows = []
    for column in found.columns:
        covariate, cells = covariates[column.name], described.cells(column)
        name = naming.measurement(covariate)
        own = [[f"{name}, mean (SD)", *_each(cells, _moments)]] if not column.levels else []
        for at, level in enumerate(column.levels):
            own.append([f"{name}: {naming.level(covariate, level)}", *_each(cells, _share, at)])
        if _has_gaps(column, described.noise(len(found.columns))):
            own.append([f"{name}: missing", *_each(cells, lambda cell: count(cell.missing))])
        own += _unreported(described, column, name)
        smds = [NOTHING if smd is None else f"{smd:z.2f}" for smd in column.standardised_differences]
        sites = count(column.overall.sites if column.overall else 0)
        rows += [[*row, *(smds if row is own[0] else [""] * len(smds)), sites] for row in own]
    headers = ["Characteristic", *groups, *differences, "Sites"]
    if all(row[-1] == count(found.sites) for row in rows):
        headers, rows = headers[:-1], [row[:-1] for row in rows]
    notes = [
        "Percentages are of patients with a value.",
        f"SMD is the standardised difference from {arms[0]}." if arms else "",
        _approximate(described, len(found.columns)),
        _limited(
            [naming.covariate(covariates[c.name]) for c in found.columns if c.overall and c.overall.limited]
        ),
        "Missing values are shown where there are more than noise could give."
        if found.protected_sites
        else "",
    ]
    title = "Baseline characteristics" + (" at this site" if described.findings.own_site else "")
    return Exhibit(title, Table(headers, rows, frozenset(headers[1:])), " ".join(filter(None, notes)))


def outcomes(each: Sequence[Described]) -> list[Exhibit]:
    """Descriptions with the same arms share a table."""
    tables: dict[tuple[str, ...], list[list[str]]] = {}
    for described in each:
        repeated = sum(other.naming.outcome == described.naming.outcome for other in each) > 1
        name = names.capital(described.naming.outcome) + (f" ({described.findings.name})" if repeated else "")
        tables.setdefault((*described.arms, "All"), []).extend(_outcome_rows(described, name))
    totals = ((one.naming.outcome, one.found.outcome.overall) for one in each if one.found.outcome)
    notes = [
        "All sites are taken as one, with no adjustment.",
        *(_approximate(one, 1) for one in each[:1]),
        _limited([name for name, total in totals if total and total.limited]),
    ]
    note = " ".join(filter(None, notes))
    if any(described.found.rates and not described.naming.time_unit for described in each):
        note += " Person-time is in the unit of the sites' follow-up times."
    return [
        Exhibit("Outcomes by arm" if len(groups) > 1 else "Outcomes", table, note)
        for groups, rows in tables.items()
        if (table := Table(["Outcome", *groups], rows, frozenset(groups)))
    ]


def by_site(findings: Findings) -> Exhibit:
    result, described = findings.analyses[0], Described.of(findings)
    rows = []
    for site, own in result.by_site.items() if described and isinstance(result, DescriptionResult) else ():
        assert described
        cells = described.cells(own.outcome) if own.outcome else []
        outcome = _each(cells, _events, 1) if own.outcome and own.outcome.levels else _each(cells, _moments)
        rows.append([site, count(sum(own.n)), *(outcome or map(count, own.n if described.arms else ()))])
    groups = [*described.arms, "All"] if described else []
    headers = ["Site", "Patients", *groups][: len(rows[0]) if rows else 0]
    what = names.capital(described.naming.outcome) if described and described.found.outcome else "Patients"
    return Exhibit(f"{what}, by site", Table(headers, rows, frozenset(headers[1:])))


def _steps(described: Described) -> tuple[list[FlowStep], list[FlowStep]]:
    found, planned = described.found, described.planned
    causes = [f"Not met: {described.naming.criterion(criterion)}" for criterion in planned.include]
    excluded = list(zip([*causes, "No time at risk"], found.excluded, strict=False))
    unknown = " or ".join(["a criterion"] * bool(planned.include) + ["the arm"] * bool(planned.arm))
    losses = excluded + ([(f"No value for {unknown}", found.unassigned)] if unknown else [])
    included = sum(found.n)
    steps = [FlowStep("Screened", included + sum(n for _, n in losses), losses)] if losses else []
    cells = described.cells(found.outcome) if found.outcome else [None] * (len(described.arms) + 1)
    gaps = [[("Outcome unknown", cell.missing)] if cell else [] for cell in cells]
    arms = [FlowStep(*parts) for parts in zip(described.arms, found.n, gaps, strict=False)]
    return [*steps, FlowStep("Included", included, [] if arms else gaps[-1])], arms


def _outcome_rows(described: Described, name: str) -> list[list[str]]:
    if (outcome := described.found.outcome) is None:
        return []
    cells = described.cells(outcome)
    rows = [[f"{name}, mean (SD)", *_each(cells, _moments)]] if not outcome.levels else []
    for at, what in list(enumerate([name, f"{name}: competing events"], start=1))[: len(outcome.levels[1:])]:
        rows.append([what, *_each(cells, _events, at)])
    if _has_gaps(outcome, described.noise()):
        rows.append([f"{name}: unknown", *_each(cells, lambda cell: count(cell.missing))])
    rows += _unreported(described, outcome, name)
    rates = described.found.rates[-len(cells) :]
    if rates and (overall := rates[-1]) and overall.rate:
        per = 10 ** max(math.ceil(-math.log10(overall.rate)), 0)
        time = f"person-{unit}" if (unit := described.naming.time_unit) else "person-time"
        parts = {
            f"{name}: events": [count(rate.events if rate else None) for rate in rates],
            f"{name}: {time}": [_rounded(rate.person_time) if rate else NOTHING for rate in rates],
            f"{name}: rate per {per:,} {time}": [
                f"{rate.rate * per:.2f}" if rate else NOTHING for rate in rates
            ],
        }
        rows += [[label, *values] for label, values in parts.items()][bool(outcome.levels) :]
    return rows


def _unreported(described: Described, column: DescribedColumn, name: str) -> list[list[str]]:
    """The patients of arms that were too small, at their sites, to be described."""
    found = described.found
    if all(cell and cell.sites == found.sites for cell in column.arms):
        return []
    by_arm = zip(found.n, column.arms, strict=True)
    absent = [max(n - (cell.n + cell.missing if cell else 0), 0) for n, cell in by_arm]
    cells = [*(absent if described.arms else ()), sum(absent)]
    return [[f"{name}: withheld, in small arms", *map(count, cells)]] if any(absent) else []


def _limited(columns: Sequence[str]) -> str:
    if not columns:
        return ""
    return (
        f"Where a few patients would have dominated {listing(columns)}, a site pulled their values in to "
        "the rest; a `range` in the study avoids that."
    )


def _each(cells: Sequence[ColumnTotals | None], show: Callable[..., str], *arguments: int) -> list[str]:
    return [show(cell, *arguments) if cell else "withheld" for cell in cells]


def _moments(cell: ColumnTotals) -> str:
    return "withheld" if cell.mean is None or cell.sd is None else mean_and_sd(cell.mean, cell.sd)


def _share(cell: ColumnTotals, level: int) -> str:
    return f"{cell.counts[level]:,} ({cell.shares[level]:.1%})"


def _events(cell: ColumnTotals, level: int) -> str:
    return f"{cell.counts[level]:,} of {cell.n:,} ({cell.shares[level]:.1%})"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e15 else f"{value:.3g}"


def _has_gaps(column: DescribedColumn, noise: float) -> bool:
    return bool(
        column.overall and column.overall.missing > _BEYOND_NOISE * noise * math.sqrt(len(column.arms))
    )


def _approximate(described: Described, rows: int) -> str:
    if not described.found.protected_sites:
        return ""
    within = f"within about {2 * described.noise(rows):.0f} of the truth, 19 times in 20"
    return f"Noise protects patients: a count{' in one arm' if described.arms else ''} is {within}."
