"""What a study's analysis will take, from its size alone. benchmarks/bounds.py checks the rates.

With L sites, P = L (L - 1) / 2 pairs, T targets, M resamples and k released terms, one analysis takes

    seconds = T (a + b L + c P + M (d L + e P)) + P k^2 (f + g k) + h L k^2

since each target searches and resamples the pairs' votes, and each pair solves one k by k system.
"""

from dataclasses import dataclass
from typing import Self

from rifl import limits
from rifl.errors import InputError
from rifl.study.analysis import Analysis
from rifl.study.study import Study


@dataclass(frozen=True)
class Cost:
    seconds: float
    """Of one core."""
    megabytes: float
    """Besides the program's own."""

    def is_within(self, limit: Self) -> bool:
        return self.seconds <= limit.seconds and self.megabytes <= limit.megabytes


LIMIT = Cost(600, 600)
LANES = (Cost(2, 30), Cost(30, 120), LIMIT)  # each has its own workers, and takes what those before it cannot

_LISTED_PAIRS = 700_000  # in pairs x targets: a result lists no more statistics than this


def estimate(study: Study, sites: int) -> Cost:
    parts = [_of_analysis(analysis, sites) for analysis in study.analyses]
    return Cost(sum(part.seconds for part in parts), sum(part.megabytes for part in parts))


def lane(study: Study, sites: int) -> int:
    """An earlier release accepted studies past the limit. They take the last."""
    cost = estimate(study, sites)
    return sum(not cost.is_within(limit) for limit in LANES[:-1])


def require_affordable(study: Study, sites: int) -> None:
    cost = estimate(study, sites)
    if cost.is_within(LIMIT):
        return
    targets = sum(len(analysis.target_names) for analysis in study.analyses)
    terms = max(map(_released, study.analyses))
    if cost.megabytes > LIMIT.megabytes:
        excess, remedy = f"need about {cost.megabytes:,.0f} MB, and {LIMIT.megabytes:g}", ""
    else:
        resamples = max(analysis.resamples for analysis in study.analyses)
        excess = f"take about {cost.seconds:,.0f} s, and {LIMIT.seconds:g}"
        remedy = f"`resamples` ({resamples:,}), "
    raise InputError(
        f"Combining the answers would {excess} are allowed. Reduce {remedy}`targets` ({targets:,} in all), "
        f"the terms that `agree_on` and the targets need ({terms}) or `sites` ({sites:,}), "
        "or split the study."
    )


def _of_analysis(analysis: Analysis, sites: int) -> Cost:
    pairs, targets, terms = sites * (sites - 1) / 2, len(analysis.target_names), _released(analysis)
    one_resample = 1e-7 * sites + 4.5e-9 * pairs
    one_target = 5e-3 + 3e-4 * sites + 3.4e-6 * pairs + analysis.resamples * one_resample
    numbers = sites * (terms**2 + len(analysis.schedule) * len(analysis.model.terms))
    seconds = targets * one_target + pairs * terms**2 * (5e-9 + 1e-10 * terms) + 1.5e-6 * numbers
    if analysis.kind == "maximin":  # each resample weighs the sites, and each site covers all pairs of pairs
        seconds += analysis.resamples * (5e-5 + 1e-6 * sites**2)
        numbers += sites * int(pairs + sites) ** 2 // 2
    table_rows = sites * min(len(analysis.model.terms), limits.TABLE_CELLS)
    statistics = 2 * min(pairs * targets, _LISTED_PAIRS)
    return Cost(
        seconds + 2e-5 * table_rows, 1e-4 * (numbers + statistics) + 1e-3 * (table_rows + 3 * sites * targets)
    )


def _released(analysis: Analysis) -> int:
    """The terms whose covariance a site sends. Wider models send vectors, which are no larger."""
    return min(len(analysis.needed_terms), limits.TERMS)
