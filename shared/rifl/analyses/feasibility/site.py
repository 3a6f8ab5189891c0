"""The site's step: a verdict on each column, and noisy counts of the eligible patients."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from rifl.analyses.kind import Release, SiteRound
from rifl.arrays import Bools
from rifl.disclosure.description import is_dominated, moments, shares_of
from rifl.disclosure.summaries import ColumnCheck, FeasibilitySummary, Verdict
from rifl.pipeline.prepared import Prepared
from rifl.study.feasibility import Feasibility


@dataclass
class Surveyed(Prepared):
    """Rows in which each column that does not suit the study is empty."""

    faults: Mapping[str, Verdict] = field(default_factory=dict)  # judged on the whole table
    physical: Mapping[str, str] = field(default_factory=dict)


def answer(request: SiteRound, prepared: Prepared) -> Release:
    surveyed, analysis, protection = cast(Surveyed, prepared), request.analysis, request.protection
    options, model, rows = cast(Feasibility, analysis.options), analysis.model, prepared.rows
    faults, least = surveyed.faults, protection.minimums
    columns = [*dict.fromkeys(use.column for use in analysis.uses_at(request.site))]
    checks = {column: ColumnCheck(verdict=faults.get(column, "fits")) for column in columns}

    def patients(chosen: Bools) -> int:
        chosen = chosen & rows.kept
        return int(
            np.count_nonzero(chosen if prepared.patient is None else np.bincount(prepared.patient[chosen]))
        )

    criteria = {criterion.column for criterion in analysis.include}
    if criteria & faults.keys() or (eligible := patients(rows.kept)) < least.patients:
        return Release(FeasibilitySummary(columns=checks))

    n = protection.patients(eligible)

    def among(total: int, whole: int, counts: list[int], *about: object, looks: int = 1) -> list[int]:
        noise = protection.noise.about("feasibility", *about)
        return shares_of(total, np.array([*counts, whole - sum(counts)]), noise, looks)[:-1]

    # A column is counted once, whatever it is called: each further count would be another look at it.
    names: dict[str, list[str]] = {}
    for column in columns:
        if column not in faults:
            names.setdefault(surveyed.physical[column], []).append(column)
    for physical, same in names.items():
        lacking = eligible - patients(rows.observed(*same))
        (missing,) = among(n, eligible, [lacking], "missing", physical, looks=len(names))
        checks |= dict.fromkeys(same, ColumnCheck(verdict="fits", missing=missing))

    whole = rows.observed(*(checks.keys() - faults.keys()))
    if (count := patients(whole)) < least.patients:
        return Release(FeasibilitySummary(columns=checks, n=n))
    (complete,) = among(n, eligible, [count], "complete")
    summary = FeasibilitySummary(columns=checks, n=n, complete=complete)

    if (factor := options.compared(model)) and factor.covariate.column not in faults:
        levels, label = rows.covariates[factor.covariate.label], factor.covariate.label
        sizes = np.array([patients(whole & (levels == at)) for at in range(len(factor.covariate.categories))])
        if sizes[pair := [0, factor.term + 1]].min() >= least.term_support:
            noise = protection.noise.about("feasibility", "compared", protection.identity(label))
            shares = shares_of(complete, sizes, noise)
            summary = summary.model_copy(update={"compared": tuple(shares[at] for at in pair)})

    if not model.family or any(use.column in faults for use in model.outcome.uses):
        return Release(summary)
    y = rows.roles["y"]
    if model.outcome.KIND == "continuous":
        noise = protection.noise.about("feasibility", "spread", protection.outcome)
        if not is_dominated(known := y[rows.observed(*model.outcome.sources)], least, noise):
            variance = moments(y[whole & rows.kept], (known.min(), known.max()), noise)[1]
            summary = summary.model_copy(update={"variance": variance})
    elif (events := patients(whole & (y > 0))) >= least.events:
        (released,) = among(complete, count, [events], "events", protection.outcome)
        summary = summary.model_copy(update={"events": released})
    return Release(summary)
