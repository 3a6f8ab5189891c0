"""A result as flat records, for data frames and spreadsheets."""

import csv
from collections.abc import Sequence
from io import StringIO

from rifl.analyses.findings import Findings
from rifl.inference.results import Target
from rifl.report.safe import spreadsheet_safe
from rifl.report.scale import Scale

Record = dict[str, str | float | bool | None]


def target_records(findings: Findings) -> list[Record]:
    return [_target_record(findings, target) for target in findings.targets]


def site_records(findings: Findings) -> list[Record]:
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
        }
        for target in findings.targets
        for standing in target.sites
    ]


def to_csv(records: Sequence[Record]) -> str:
    text = StringIO()
    # Quoted, so that a spreadsheet that splits on semicolons cannot find a formula inside a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(list(record) for record in records[:1])
    writer.writerows(map(spreadsheet_safe, record.values()) for record in records)
    return text.getvalue()


def _target_record(findings: Findings, target: Target) -> Record:
    scale, pooled = Scale.of(findings, target), target.comparator("fixed")
    record: Record = {"target": target.name, "status": target.status, "measure": scale.measure}
    headline = {
        "estimate": target.estimate,
        "lower": target.interval and target.interval.lower,
        "upper": target.interval and target.interval.upper,
    }
    record |= headline
    if findings.measure.endswith("ratio"):
        for name, value in zip(("ratio", "ratio_lower", "ratio_upper"), headline.values(), strict=True):
            record[name] = scale.shown(value) if scale.is_ratio and value is not None else None
    return record | {
        "resampled_lower": target.resampled and target.resampled.lower,
        "resampled_upper": target.resampled and target.resampled.upper,
        "pooled": pooled and pooled.estimate,
        "pooled_lower": pooled and pooled.lower,
        "pooled_upper": pooled and pooled.upper,
        "sites": target.counts and target.counts.contributing,
        "assumed_to_agree": target.counts and target.counts.assumed,
        "tipping_point": target.tipping_point,
    }
