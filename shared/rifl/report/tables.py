"""A result's tables, as text cells that the terminal and the pages lay out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rifl.disclosure.refusals import REASONS
from rifl.report import wording
from rifl.report.scale import NOTHING, Scale, count, p_value
from rifl.results.findings import Findings
from rifl.results.targets import Method, Target
from rifl.text import level, listing

Extra = Mapping[str, Mapping[str, float]]  # by heading, then by target; on the coefficient scale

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


def targets(findings: Findings, extra: Extra | None = None) -> Table:
    rows = []
    for target in findings.targets:
        scale, pooled = Scale.of(findings, target), target.comparator("fixed")
        interval = wording.STATUSES.get(target.status) or scale.span(target.interval)
        row = {"Target": target.name}
        row |= {header: scale.number(values.get(target.name)) for header, values in (extra or {}).items()}
        row |= {
            findings.measure.capitalize(): scale.number(target.estimate),
            f"{wording.words(findings).interval.capitalize()} {level(findings.alpha)}": interval,
            "Resampled": scale.span(target.resampled),
            "Pooled": scale.estimate(pooled.estimate, pooled) if pooled else NOTHING,
            "Sites": count(target.counts.contributing if target.counts else None),
            "Tipping": count(target.tipping_point),
        }
        rows.append(row)
    return Table.of(rows)


def analyses(findings: Findings) -> Table:
    """Each analysis's first target."""
    rows = []
    for one in findings.each():
        target = one.targets[0]
        scale = Scale.of(one, target)
        rows.append(
            {
                "Analysis": one.name,
                "First target": target.name,
                "Measure": scale.measure,
                "Estimate (interval)": wording.STATUSES.get(target.status)
                or scale.estimate(target.estimate, target.interval),
                "Level": level(one.alpha),
                "Sites": count(target.counts.contributing if target.counts else None),
            }
        )
    return Table.of(rows, words=["First target", "Measure"])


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
    apart, sites = wording.apart(findings), defaultdict(list)
    for site, terms in wording.departures(findings).items():
        standing = "fits no majority" if site in apart else "may be chance"
        sites[listing(terms, 6) or "no one term alone", standing].append(site)
    rows = [
        {"Who differs": ", ".join(names), "On": terms, "Standing": standing}
        for (terms, standing), names in sites.items()
    ]
    return Table.of(rows, words=["On", "Standing"])


def absences(findings: Findings) -> Table:
    """Every site that gave nothing, by reason."""
    sites = defaultdict(list)
    for site in findings.sites:
        if site.status != "ok":
            sites[wording.why_absent(site)].append(site.name)
    rows = [
        {"Why a site gave nothing": why, "Sites": count(len(names)), "Names": ", ".join(names)}
        for why, names in sorted(sites.items(), key=lambda entry: -len(entry[1]))
    ]
    return Table.of(rows, words=["Names"])


def withheld(findings: Findings) -> Table:
    """Terms that contributing sites left out, by reason."""
    sites = defaultdict(list)
    for site in findings.sites:
        for term, reason in site.omitted.items():
            sites[term, REASONS[reason]].append(site.name)
    rows = [
        {"Withheld term": term, "Why": why, "At": listing(names, 12)}
        for (term, why), names in sorted(sites.items())
    ]
    return Table.of(rows, words=["Why", "At"])


def sites(findings: Findings) -> Table:
    rows = []
    for site in findings.sites:
        if site.status != "ok":
            continue
        row = {"Site": f"{site.name} (target population)" if site.role == "target" else site.name}
        counts = {"Excluded": "excluded", "Eligible": "eligible", "Missing values": "missing"}
        for header, field in counts.items():
            number = getattr(site.flow, field, None)
            row[header] = "suppressed" if site.flow and number is None else count(number and max(number, 0))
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


def legend(findings: Findings) -> str:
    """What the columns of the target table mean."""
    notes = []
    if any(target.comparators for target in findings.targets):
        notes.append("Pooled: all sites taken as one (fixed effect).")
    if any(target.tipping_point is not None for target in findings.targets):
        notes.append("Tipping: the most sites that may be wrong with an effect still shown.")
    if findings.measure.endswith("ratio") and any(t.kind == "squared_norm" for t in findings.targets):
        notes.append("A squared norm is on the scale of the coefficients, and is not a ratio.")
    return " ".join(notes)
