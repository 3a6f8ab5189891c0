"""Patient flow and the baseline table, over the sites that contributed."""

import math
from collections import defaultdict
from collections.abc import Sequence

from rifl.disclosure.noise import COUNT_SD
from rifl.disclosure.summaries import Baseline
from rifl.report.scale import NOTHING
from rifl.report.tables import Table
from rifl.results.findings import Findings
from rifl.results.sites import SiteReport

Entries = Sequence[tuple[int, Baseline]]  # one covariate: each site's size and entry


def contributors(findings: Findings) -> list[SiteReport]:
    return [site for site in findings.sites if site.status == "ok" and site.role == "source"]


def flow(findings: Findings) -> dict[str, str]:
    """Totals by step; empty if no site gave its flow."""
    sites = contributors(findings)
    if not any(site.flow for site in sites):
        return {}
    excluded = [site.flow.excluded if site.flow else None for site in sites]
    eligible = [site.flow.eligible if site.flow else None for site in sites]
    # Where the number eligible is suppressed, it is at least the number analysed.
    at_least = [site.n for site, count in zip(sites, eligible, strict=True) if count is None]
    steps = {
        "screened": excluded + eligible + at_least,
        "excluded": excluded,
        "eligible": eligible + at_least,
        "lost to missing values": [site.flow.missing if site.flow else None for site in sites],
        "analysed": [site.n for site in sites],
    }
    if any(site.events is not None for site in sites):
        steps["events"] = [site.events for site in sites]
    return {step: _total(counts) for step, counts in steps.items()}


def note(findings: Findings) -> str:
    sites, sentences = contributors(findings), []
    if noisy := sum(site.protected for site in sites):
        sentences.append(
            f"Counts, means and standard deviations carry noise that protects patients. A total is within "
            f"about {2 * COUNT_SD * math.sqrt(noisy):.0f} of the truth, 19 times in 20."
        )
    if any("≥" in total for total in flow(findings).values()):
        sentences.append("A total marked ≥ leaves out counts that a site withheld.")
    return " ".join([*sentences, "Each row covers the sites that reported it."])


def baseline(findings: Findings) -> Table:
    rows = _rows(contributors(findings))
    target = _rows([site for site in findings.sites if site.role == "target"])
    if findings.only_site:
        return Table.of(
            [
                {"Characteristic": name, "This site": row["All sites"]}
                for name, row in (rows or target).items()
            ]
        )
    for name in rows.keys() & target.keys():
        rows[name]["Target population"] = target[name]["All sites"]
    return Table.of(list(rows.values()))


def _rows(sites: Sequence[SiteReport]) -> dict[str, dict[str, str]]:
    by_covariate: dict[str, list[tuple[int, Baseline]]] = defaultdict(list)
    for site in sites:
        for entry in site.baseline:
            by_covariate[entry.covariate].append((site.n or 1, entry))
    rows = []
    for covariate, entries in by_covariate.items():
        levels = dict.fromkeys(level for _, entry in entries for level in entry.levels)
        rows += [_level(covariate, level, entries) for level in levels] or [_number(covariate, entries)]
    return {row["Characteristic"]: row for row in rows}


def _total(counts: Sequence[int | None]) -> str:
    total = max(sum(filter(None, counts)), 0)
    if None not in counts:
        return f"{total:,}"
    return f"≥ {total:,}" if total else "suppressed"


def _level(covariate: str, level: str, entries: Entries) -> dict[str, str]:
    known = [(n, count) for n, entry in entries if (count := entry.levels.get(level)) is not None]
    if not known:
        return _row(f"{covariate}: {level}", "suppressed", [], 0)
    patients = max(sum(count for _, count in known), 0)  # noise can take a small count below zero
    shares = [min(max(count / n, 0), 1) for n, count in known]
    overall = f"{patients:,} ({min(patients / sum(n for n, _ in known), 1):.1%})"
    return _row(f"{covariate}: {level}", overall, [f"{min(shares):.0%}", f"{max(shares):.0%}"], len(known))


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
    style = f"z,.{max(2 - math.floor(math.log10(3 * sd)), 0)}f" if 1e-5 < sd < 1e9 else ".3g"
    return _row(
        name, f"{overall:{style}} ({sd:{style}})", [f"{f(means):{style}}" for f in (min, max)], len(known)
    )


def _row(name: str, overall: str, ends: Sequence[str], sites: int) -> dict[str, str]:
    return {
        "Characteristic": name,
        "All sites": overall,
        "Range over sites": " to ".join(ends) or NOTHING,
        "Sites reporting": str(sites),
    }
