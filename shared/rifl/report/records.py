"""A result as flat records, for data frames and spreadsheets."""

import csv
from collections.abc import Sequence
from io import StringIO

from rifl.report.safe import spreadsheet_safe
from rifl.report.scale import Scale
from rifl.results.findings import Findings
from rifl.results.targets import Target

FlatRecord = dict[str, str | float | bool | None]


def target_records(findings: Findings) -> list[FlatRecord]:
    records = [_target_record(one, target) for one in findings.each() for target in one.targets]
    columns = max(records, key=len, default={})  # only some analyses may have ratios
    return [dict.fromkeys(columns) | record for record in records]


def site_records(findings: Findings) -> list[FlatRecord]:
    return [record for one in findings.each() for record in _site_records(one)]


def _site_records(findings: Findings) -> list[FlatRecord]:
    reports = {site.name: site for site in findings.sites}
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
        }
        for target in findings.targets
        for standing in target.sites
    ]


def to_csv(records: Sequence[FlatRecord]) -> str:
    text = StringIO()
    # Quoted, so that a spreadsheet that splits on semicolons cannot find a formula inside a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(list(record) for record in records[:1])
    writer.writerows(map(spreadsheet_safe, record.values()) for record in records)
    return text.getvalue()


def _target_record(findings: Findings, target: Target) -> FlatRecord:
    scale, pooled = Scale.of(findings, target), target.comparator("fixed")
    record: FlatRecord = {"target": target.name, "status": target.status, "measure": scale.measure}
    headline = {
        "estimate": target.estimate,
        "lower": target.interval.lower if target.interval else None,
        "upper": target.interval.upper if target.interval else None,
    }
    record |= headline
    if findings.measure.endswith("ratio"):
        for name, value in zip(("ratio", "ratio_lower", "ratio_upper"), headline.values(), strict=True):
            record[name] = scale.shown(value) if scale.is_ratio and value is not None else None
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
    }
