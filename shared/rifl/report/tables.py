"""A result's tables, as text cells that the terminal and the pages lay out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from rifl.report.reading import estimated, own_interval
from rifl.report.safe import csv_text
from rifl.report.scale import NOTHING, Scale, count, p_value
from rifl.report.wording import assumptions, attendance, differences, finding, names
from rifl.results.findings import Findings
from rifl.results.targets import Method, Target
from rifl.text import level, listing

# By heading, then by target or by analysis and target; on the coefficient scale.
Extra = Mapping[str, Mapping[str, float] | Mapping[tuple[str, str], float]]

_READABLE = 24

COMPARATORS: dict[Method, str] = {
    "fixed": "Pooled (fixed effect)",
    "dersimonian_laird": "Random effects (DerSimonian-Laird)",
    "reml": "Random effects (REML)",
    "median": "Median of sites",
    "vmc": "Largest clique (VMC)",
}


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: frozenset[str] = frozenset()  # the headers of columns that align right and never wrap

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, str]], words: Sequence[str] = ()) -> "Table":
        """Leaves out empty columns. The first column and those in `words` are not numeric."""
        known = dict.fromkeys(header for row in rows for header in row)
        headers = [h for h in known if any(row.get(h, NOTHING) != NOTHING for row in rows)]
        cells = [[row.get(header, NOTHING) for header in headers] for row in rows]
        return cls(headers, cells, frozenset(headers[1:]) - set(words))

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def least_widths(self) -> list[int]:
        """Of its columns, in characters. Numbers never wrap, and words only past a readable width."""
        widths = []
        for header, *cells in zip(self.headers, *self.rows, strict=True):
            longest = max(map(cell_len, cells), default=0)
            own = longest if header in self.numeric else min(longest, _READABLE)
            widths.append(max(own, *(min(cell_len(word), _READABLE) for word in header.split() or [""])))
        return widths

    def records(self) -> list[dict[str, str]]:
        return [dict(zip(self.headers, row, strict=True)) for row in self.rows]

    def to_csv(self) -> str:
        """As the report shows it, and safe to open in a spreadsheet."""
        return csv_text([self.headers, *(["" if c == NOTHING else c for c in row] for row in self.rows)])


def extras(findings: Findings, target: Target, extra: Extra | None) -> dict[str, str]:
    scale, found = Scale.of(findings, target), {}
    for header, given in (extra or {}).items():
        values: dict[object, float] = dict(given.items())
        found[header] = scale.number(values.get((findings.name, target.name), values.get(target.name)))
    return found


def targets(findings: Findings, extra: Extra | None = None) -> Table:
    if attendance.nobody(findings):
        return Table.of([])
    unclear = any(finding.majority(target) not in ("", "clear") for target in findings.targets)
    uneven = any(t.counts and t.counts.contributing < t.counts.roster for t in findings.targets)
    rows = []
    for target in findings.targets:
        scale, pooled = Scale.of(findings, target), target.comparator("fixed") or target.pool
        row = {"Target": names.title(findings, target)}
        row |= extras(findings, target, extra)
        row |= {
            f"{findings.measure.capitalize()} ({level(findings.alpha)})": finding.figures(findings, target),
            "Majority": (unclear and finding.majority(target)) or NOTHING,
            "Resampled": scale.span(target.resampled),
            "Pooled": scale.estimate(pooled.estimate, pooled) if pooled else NOTHING,
            "Sites": count(target.counts.contributing if target.counts and uneven else None),
            "Tipping": assumptions.tipping(findings, target) or NOTHING,
        }
        rows.append(row)
    return Table.of(rows)


def ladder(findings: Findings, target: Target) -> Table:
    heading = f"{Scale.of(findings, target).measure.capitalize()} ({level(findings.alpha)})"
    which = f", for {names.briefly(findings, [target])}" if len(findings.targets) > 1 else ""
    steps = assumptions.ladder(findings, target)
    return Table.of([{f"Assumption{which}": assumptions.marked(step), heading: step.text} for step in steps])


def estimates(findings: Findings, target: Target) -> Table:
    """The numbers of the forest plot."""
    scale = Scale.of(findings, target)
    heading = f"{scale.measure.capitalize()} ({level(findings.alpha)})"
    return Table.of(
        [
            {
                "Site": f"{site.name} (stands apart)"
                if target.interval and site.plausible is False
                else site.name,
                heading: scale.estimate(site.estimate, own_interval(findings, site)),
                "Weight": NOTHING if site.weight is None else f"{site.weight:.1%}",
            }
            for site in estimated(target)
        ]
    )


def few_sites(findings: Findings) -> Table:
    """With one or two contributors, their own estimates are all that there is."""
    rows = [
        {
            "Not robust": names.title(findings, target),
            "Site": site.name,
            f"{findings.measure.capitalize()} ({level(findings.alpha)})": Scale.of(findings, target).estimate(
                site.estimate, own_interval(findings, site)
            ),
        }
        for target in findings.targets
        if target.status == "too_few_sites" and target.counts and target.counts.contributing < 3
        for site in estimated(target)
    ]
    return Table.of(rows, words=["Site"])


def failures(findings: Findings) -> Table:
    """Which assumption failed for each target. The finding itself says so for the first."""
    if all(target.status != "no_majority" for target in findings.targets[1:]):
        return Table.of([])
    fails = {"target": "this effect", "other_terms": "other terms only", None: NOTHING}
    rows = [
        {
            "No majority for": names.title(findings, target),
            "Fails on": fails[target.contradicted],
            "Sites disagree on": names.terms(findings, target.terms_at_fault, 4) or NOTHING,
            "This effect alone": Scale.of(findings, target).span(target.target_alone),
        }
        for target in findings.targets
        if target.status == "no_majority"
    ]
    return Table.of(rows, words=["Fails on", "Sites disagree on"])


def comparators(findings: Findings, target: Target) -> Table:
    scale = Scale.of(findings, target)
    heading = f"{scale.measure.capitalize()} (interval)"
    return Table.of(
        [
            {"Method": COMPARATORS[c.method], heading: scale.estimate(c.estimate, c)}
            for c in target.comparators
        ]
    )


def groups(findings: Findings, target: Target) -> Table:
    scale = Scale.of(findings, target)
    heading = f"{scale.measure.capitalize()} (interval)"
    return Table.of(
        [
            {
                "Sites that agree with one another": listing(group.sites, 20),
                "Sites": count(len(group.sites)),
                heading: scale.estimate(group.estimate, group),
            }
            for group in target.groups
        ]
    )


def departures(findings: Findings) -> Table:
    """Sites that differ in the same way share a row."""
    sites = defaultdict(list)
    for (site, standing), terms in differences.departures(findings).items():
        sites[names.terms(findings, terms, 6) or "no one term alone", standing].append(site)
    rows = [
        {"Who differs": ", ".join(found), "On": terms, "Standing": standing}
        for (terms, standing), found in sites.items()
    ]
    return Table.of(rows, words=["On", "Standing"])


def absences(findings: Findings) -> Table:
    """Every site that gave nothing, by reason."""
    sites = defaultdict(list)
    for site in findings.sites:
        if site.status != "ok":
            sites[attendance.why_absent(findings, site)].append(site.name)
    rows = [
        {"Why a site gave nothing": why, "Sites": count(len(found)), "Names": ", ".join(found)}
        for why, found in sorted(sites.items(), key=lambda entry: -len(entry[1]))
    ]
    return Table.of(rows, words=["Names"])


def absences_by_analysis(each: Sequence[Findings]) -> Table:
    """Analyses that lacked the same sites for the same reason share a row."""
    analyses = defaultdict(list)
    for one in each:
        for why, _, sites in absences(one).rows:
            analyses[why, sites].append(one.name)
    rows = [
        {"Why": why, "Sites": sites, "Analyses": "all" if len(found) == len(each) else listing(found)}
        for (why, sites), found in analyses.items()
    ]
    return Table.of(rows, words=["Sites", "Analyses"])


def withheld(findings: Findings) -> Table:
    """Terms that contributing sites left out, by reason."""
    sites = defaultdict(list)
    for site in findings.sites:
        for term, reason in site.omitted.items():
            sites[term, attendance.why_withheld(findings, reason)].append(site.name)
    rows = [
        {"Term left out": names.term(findings, term), "Why": why, "At": listing(found, 12)}
        for (term, why), found in sorted(sites.items())
    ]
    return Table.of(rows, words=["Why", "At"])


def sites(findings: Findings) -> Table:
    rows = []
    for site in findings.sites:
        if site.status != "ok":
            continue
        row = {"Site": f"{site.name} (target population)" if site.role == "target" else site.name}
        if flow := site.flow:
            # Noise can take a count below zero. It is then shown as none, and the row still adds up.
            counts = {
                "Excluded": flow.excluded and max(flow.excluded, 0),
                "Eligible": flow.eligible and flow.eligible - min(flow.missing or 0, 0),
                "Missing values": flow.missing and max(flow.missing, 0),
            }
            row |= {header: "suppressed" if n is None else count(n) for header, n in counts.items()}
        row |= {"Analysed": count(site.n), "Events": count(site.events)}
        rows.append(row | {"Proportional hazards p": p_value(site.proportional_hazards_p)})
    table = Table.of(rows)
    return table if len(table.headers) > 1 else Table.of([])


def diagnostics(findings: Findings) -> Table:
    """What the analysis measures at each site: overlap for a treatment effect, the weight in maximin."""
    return Table.of(
        [
            {"Site": site.name}
            | {
                name.replace("_", " ").capitalize(): f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
                for name, value in site.diagnostics.items()
            }
            for site in findings.sites
            if site.diagnostics
        ]
    )
