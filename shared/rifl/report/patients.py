"""Patient flow and the baseline table, over the sites that contributed."""

import math
from collections import defaultdict
from collections.abc import Sequence

from rifl.disclosure.description import count_sd
from rifl.disclosure.summaries import Baseline
from rifl.report.drawing import Drawing
from rifl.report.figures.flow import FlowStep, diagram
from rifl.report.scale import NOTHING
from rifl.report.tables import Table
from rifl.report.wording import names
from rifl.results.findings import Findings
from rifl.results.sites import SiteReport
from rifl.study.labels import Naming

Entries = Sequence[tuple[int, Baseline]]  # one covariate: each site's size and entry


def contributors(findings: Findings) -> list[SiteReport]:
    return [site for site in findings.sites if site.status == "ok" and site.role == "source"]


def flow(findings: Findings) -> dict[str, str]:
    """Totals by step; empty if no site gave its flow."""
    sites = contributors(findings)
    if not any(site.flow for site in sites):
        return {}
    excluded = _known([site.flow.excluded if site.flow else None for site in sites])
    missing = _known([site.flow.missing if site.flow else None for site in sites])
    analysed = _known([site.n for site in sites])
    # Summed from the other steps, so that they add up even where noise took one below zero.
    eligible = analysed + missing
    steps = {
        "screened": excluded + eligible,
        "excluded": excluded,
        "eligible": eligible,
        "lost to missing values": missing,
        "analysed": analysed,
    }
    if any(site.events is not None for site in sites):
        steps["events"] = [site.events for site in sites]
    return {step: _total(counts) for step, counts in steps.items()}


def flow_figure(findings: Findings) -> Drawing | None:
    if not (totals := flow(findings)):
        return None
    events = [("Events", totals["events"])] if "events" in totals else []
    steps = [
        FlowStep("Screened", totals["screened"], [("Excluded", totals["excluded"])]),
        FlowStep(
            "Eligible", totals["eligible"], [("Lost to missing values", totals["lost to missing values"])]
        ),
        FlowStep("Analysed", totals["analysed"], events),
    ]
    return diagram(steps[totals["excluded"] == "0" :], [])


def note(findings: Findings) -> str:
    sites, sentences = contributors(findings), []
    if noisy := sum(site.protected for site in sites):
        sd = count_sd(max(len(site.baseline) for site in sites))
        sentences.append(
            f"Counts, means and standard deviations carry noise that protects patients. A total is within "
            f"about {2 * sd * math.sqrt(noisy):.0f} of the truth, 19 times in 20."
        )
    withheld = any(None in entry.levels.values() for site in sites for entry in site.baseline)
    if withheld or any("≥" in total for total in flow(findings).values()):
        sentences.append("A total marked ≥ leaves out counts that a site withheld.")
    return " ".join([*sentences, "Each row covers the sites that reported it."])


def baseline(findings: Findings) -> Table:
    naming = names.naming(findings)
    rows = _rows(contributors(findings), naming)
    target = _rows([site for site in findings.sites if site.role == "target"], naming)
    if findings.only_site:
        return Table.of(
            [
                {"Characteristic": row["Characteristic"], "This site": row["All sites"]}
                for row in (rows or target).values()
            ]
        )
    for key in rows.keys() & target.keys():
        rows[key]["Target population"] = target[key]["All sites"]
    return Table.of(list(rows.values()))


def _rows(sites: Sequence[SiteReport], naming: Naming | None) -> dict[tuple[str, str | None], dict[str, str]]:
    """By covariate and level."""
    by_covariate: dict[str, list[tuple[int, Baseline]]] = defaultdict(list)
    for site in sites:
        for entry in site.baseline:
            by_covariate[entry.covariate].append((site.n or 1, entry))
    planned = {covariate.label: covariate for covariate in naming.model.covariates} if naming else {}
    rows: dict[tuple[str, str | None], dict[str, str]] = {}
    for key, entries in by_covariate.items():
        covariate = planned.get(key)
        name = naming.measurement(covariate) if naming and covariate else key
        totals = _level_totals(entries)
        if not totals:
            rows[key, None] = _number(name, entries)
        for level, total in totals.items():
            shown = naming.level(covariate, level) if naming and covariate and level else level
            row = _level(f"{name}: {shown or 'level withheld'}", level, total, sum(totals.values()), entries)
            rows[key, level] = row
    return rows


def _known(counts: Sequence[int | None]) -> list[int | None]:
    """The total, not below zero, followed by None if a site withheld its count."""
    total: list[int | None] = [max(sum(filter(None, counts)), 0)]
    return [*total, None] if None in counts else total


def _total(counts: Sequence[int | None]) -> str:
    total = max(sum(filter(None, counts)), 0)
    if None not in counts:
        return f"{total:,}"
    return f"≥ {total:,}" if total else "suppressed"


def _level_totals(entries: Entries) -> dict[str | None, int]:
    """They add up to the patients. None stands for those whose level a site withheld, as 0.1.0's did."""
    totals: dict[str | None, int] = defaultdict(int)
    withheld = 0
    for n, entry in entries:
        for level, count in entry.levels.items():
            totals[level] += count or 0
        if None in entry.levels.values():
            withheld += max(n - sum(filter(None, entry.levels.values())), 0)
    if deficit := sum(min(total, 0) for total in totals.values()):  # noise can take a rare level below zero
        totals[max(totals, key=totals.__getitem__)] += deficit
    return {level: max(total, 0) for level, total in totals.items()} | ({None: withheld} if withheld else {})


def _level(name: str, level: str | None, total: int, everyone: int, entries: Entries) -> dict[str, str]:
    overall = f"{total:,} ({total / max(everyone, 1):.1%})"
    if level is None:
        return _row(name, overall, [], sum(None in entry.levels.values() for _, entry in entries))
    known = [(_described(n, e), count) for n, e in entries if (count := e.levels.get(level)) is not None]
    if not known:
        return _row(name, "suppressed", [], 0)
    shares = [min(max(count / n, 0), 1) for n, count in known]
    at_least = "≥ " if len(known) < len(entries) else ""
    return _row(name, at_least + overall, [f"{min(shares):.0%}", f"{max(shares):.0%}"], len(known))


def _described(n: int, entry: Baseline) -> int:
    """Fewer than the site's patients, where some values were imputed."""
    counts = entry.levels.values()
    return n if None in counts else max(sum(filter(None, counts)), 1)


def _number(covariate: str, entries: Entries) -> dict[str, str]:
    name = f"{covariate}, mean (SD)"
    known = [(n, e.mean, e.sd) for n, e in entries if e.mean is not None and e.sd is not None]
    if not known:
        return _row(name, "suppressed", [], 0)
    patients, means = sum(n for n, _, _ in known), [mean for _, mean, _ in known]
    overall = sum(n * mean for n, mean, _ in known) / patients
    parts = (
        part for n, mean, sd in known for part in (math.sqrt(n - 1) * sd, math.sqrt(n) * (mean - overall))
    )
    sd = math.hypot(*parts) / math.sqrt(max(patients - 1, 1))
    ends = [f"{end(means):{_style(sd)}}" for end in (min, max)]
    return _row(name, mean_and_sd(overall, sd), ends, len(known))


def mean_and_sd(mean: float, sd: float) -> str:
    return f"{mean:{_style(sd)}} ({sd:{_style(sd)}})"


def _style(sd: float) -> str:
    return f"z,.{max(2 - math.floor(math.log10(3 * sd)), 0)}f" if 1e-5 < sd < 1e9 else ".3g"


def _row(name: str, overall: str, ends: Sequence[str], sites: int) -> dict[str, str]:
    return {
        "Characteristic": name,
        "All sites": overall,
        "Range over sites": " to ".join(ends) or NOTHING,
        "Sites reporting": str(sites),
    }
