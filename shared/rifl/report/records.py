"""A result as flat records, for data frames and spreadsheets."""

import math
from collections.abc import Iterable, Sequence

from rifl.report.reading import has_scale, headline, own_interval, shows_an_effect
from rifl.report.safe import csv_text
from rifl.report.scale import Scale
from rifl.report.wording import names
from rifl.results.findings import Findings
from rifl.results.targets import Interval, RungName, Target

FlatRecord = dict[str, str | float | bool | None]

_RUNGS: dict[RungName, str] = {
    "no_agreement": "middle",
    "most_sites": "most_sites",
    "most_patients": "most_patients",
    "80%_of_patients": "patients_80",
    "all_agree": "all_agree",
    "random_effects": "random_effects",
}


def target_records(findings: Findings) -> list[FlatRecord]:
    records = [_target_record(one, target) for one in findings.each() for target in one.targets]
    columns = max(records, key=len, default={})  # only some analyses may have ratios
    return [dict.fromkeys(columns) | record for record in records]


def site_records(findings: Findings) -> list[FlatRecord]:
    return [record for one in findings.each() for record in _site_records(one)]


def _site_records(findings: Findings) -> list[FlatRecord]:
    reports = {site.name: site for site in findings.sites}
    context = {target.name: _context(findings, target) for target in findings.targets}
    return [
        {
            "target": target.name,
            "site": standing.name,
            "status": standing.status,
            "reason": reports[standing.name].reason or reports[standing.name].omitted.get(target.name),
            "n": reports[standing.name].n,
            **standing.model_dump(include={"estimate", "se", "weight", "score", "plausible"}),
            "departs_on": "; ".join(standing.departs_on),
            "protected": reports[standing.name].protected,
            "analysis": findings.name,
            **_ends("", own_interval(findings, standing) if standing.se else None),
            "p": _p(findings, target, standing.estimate, standing.se),
            **context[target.name],
        }
        for target in findings.targets
        for standing in target.sites
    ]


def to_csv(records: Sequence[FlatRecord]) -> str:
    return csv_text([*records[:1], *(record.values() for record in records)])


def _target_record(findings: Findings, target: Target) -> FlatRecord:
    scale, pooled = Scale.of(findings, target), target.comparator("fixed") or target.pool
    record: FlatRecord = {"target": target.name, "status": target.status, "measure": scale.measure}
    guaranteed = {
        "estimate": target.estimate,
        "lower": target.interval.lower if target.interval else None,
        "upper": target.interval.upper if target.interval else None,
    }
    record |= guaranteed
    record |= _ratios(findings, scale, "ratio", guaranteed.values())
    return record | {
        "resampled_lower": target.resampled.lower if target.resampled else None,
        "resampled_upper": target.resampled.upper if target.resampled else None,
        "pooled": pooled.estimate if pooled else None,
        "pooled_lower": pooled.lower if pooled else None,
        "pooled_upper": pooled.upper if pooled else None,
        "sites": target.counts.contributing if target.counts else None,
        "assumed_to_agree": target.counts.assumed if target.counts else None,
        "tipping_point": target.tipping_point,
        "analysis": findings.name,
        **_headline(findings, target, scale),
        **_other_methods(findings, target),
        **_context(findings, target),
    }


def _headline(findings: Findings, target: Target, scale: Scale) -> FlatRecord:
    lead = headline(target)
    values = (lead.estimate, lead.lower, lead.upper) if lead else (None, None, None)
    return {
        "headline_interval": names.interval(findings, target) if lead else None,
        **dict(zip(("headline", "headline_lower", "headline_upper"), values, strict=True)),
        **_ratios(findings, scale, "headline_ratio", values),
        "shows_effect": shows_an_effect(findings, target) if lead and has_scale(findings) else None,
        "agreement_p": lead.agreement_p if lead else None,
        "tipping_share": target.tipping_share,
    }


def _other_methods(findings: Findings, target: Target) -> FlatRecord:
    rungs, record = {rung.name: rung for rung in target.ladder}, FlatRecord()
    for name, column in _RUNGS.items():
        record |= _ends(f"{column}_", rungs[name].interval if name in rungs else None)
    random, spread = rungs.get("random_effects"), target.heterogeneity
    pooled, reml = target.comparator("fixed") or target.pool, target.comparator("reml")
    return record | {
        "random_effects": random.estimate if random else None,
        **_ends("prediction_", random.prediction if random else None),
        "pooled_p": _p(findings, target, pooled.estimate, pooled.se) if pooled else None,
        "reml": reml.estimate if reml else None,
        **_ends("reml_", reml),
        "reml_p": _p(findings, target, reml.estimate, reml.se) if reml else None,
        "tau2": reml.tau2 if reml else None,
        "i2": spread.i2 if spread else None,
        "q": spread.q if spread else None,
        "q_p": spread.p if spread else None,
    }


def _context(findings: Findings, target: Target) -> FlatRecord:
    """What the numbers are, and where they came from."""
    scale, run = Scale.of(findings, target), findings.run
    stated = f"log {scale.measure}" if scale.is_ratio else scale.measure
    return {
        "label": names.subject(findings, target),
        "scale": stated if has_scale(findings) else "not stated",
        "level": 1 - findings.alpha,
        "role": findings.analyses[0].role,
        "subgroup_of": findings.analyses[0].subgroup_of,
        "study": run.id if run else None,
        "reanalysis": run.label if run else None,
    }


def _ratios(findings: Findings, scale: Scale, name: str, values: Iterable[float | None]) -> FlatRecord:
    if not findings.measure.endswith("ratio"):
        return {}
    ratios = (scale.shown(value) if scale.is_ratio and value is not None else None for value in values)
    return dict(zip((name, f"{name}_lower", f"{name}_upper"), ratios, strict=True))


def _ends(prefix: str, interval: Interval | None) -> FlatRecord:
    lower, upper = (interval.lower, interval.upper) if interval else (None, None)
    return {f"{prefix}lower": lower, f"{prefix}upper": upper}


def _p(findings: Findings, target: Target, estimate: float | None, se: float | None) -> float | None:
    """Of a two-sided Wald test of no effect, which does not suit a squared norm."""
    if estimate is None or not se or target.kind == "squared_norm" or not has_scale(findings):
        return None
    return math.erfc(abs(estimate - target.null) / se / math.sqrt(2))
