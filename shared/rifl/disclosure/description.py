"""Patient flow and Table 1. Their noise is unbiased, so that a consortium's totals add up."""

import math
from collections.abc import Sequence

import numpy as np

from rifl.arrays import Column, Floats
from rifl.disclosure.dominance import rests_on_few, squared_deviations
from rifl.disclosure.minimums import Minimums
from rifl.disclosure.noise import COUNT_SD, Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.summaries import Baseline, Flow
from rifl.method import COUNTS_TOGETHER, MOMENTS_TOGETHER
from rifl.study.covariates.covariate import Covariate

HEAVY_LOSS = 0.2  # of eligible patients
MOMENT_NOISE = 1.5  # times the largest influence, so that each of the two layers is as large as that


def patient_flow(excluded: int | None, missing: int, analysed: int, protection: Protection) -> Flow:
    """`excluded` is None where the study has no way to exclude anyone."""
    analysed, missing = protection.patients(analysed), protection.count("missing", missing)
    by_chance = 0 if protection.exact else 3.5 * COUNT_SD  # noise alone passes it once in 10,000 times
    return Flow(
        excluded=0 if excluded is None else protection.count("excluded", excluded),
        eligible=analysed + missing,
        missing=missing,
        heavy_loss=missing > max(HEAVY_LOSS * (analysed + missing), by_chance),
    )


def exclusions(counts: Sequence[int], protection: Protection) -> list[int]:
    """They add up to the flow's count of the excluded."""
    total = protection.count("excluded", sum(counts))
    noise = protection.noise.about("exclusions", protection.criteria, protection.outcome)
    return shares_of(total, np.array(counts), noise)


def describe(
    covariate: Covariate, values: Column, whole: Column, protection: Protection, rows: int, total: int
) -> Baseline:
    """One of a model's `rows` of Table 1, from one value for each patient who has one, `total` as released.

    Noise and withholding go by the `whole` column. Else they would show which subgroup holds its outlier.
    """
    noise = protection.noise.about("baseline", protection.identity(covariate.label))
    if categories := covariate.categories:
        counts = np.bincount(values, minlength=len(categories))
        released = shares_of(total, counts, noise, rows)
        return Baseline(covariate=covariate.label, levels=dict(zip(categories, released, strict=True)))
    if is_dominated(whole, protection.minimums, noise):
        return Baseline(covariate=covariate.label)
    mean, variance = moments(values, (whole.min(), whole.max()), noise, rows)
    return Baseline(covariate=covariate.label, mean=mean, sd=math.sqrt(max(variance, 0)))


def is_dominated(whole: Floats, minimums: Minimums, noise: Noise) -> bool:
    if noise.exact:
        return False
    return not len(whole) or rests_on_few(squared_deviations(whole), minimums.term_support, noise)


def bulk_of(whole: Floats, minimums: Minimums) -> tuple[float, float]:
    """A column's span without its few extreme values. One that is then constant spans a unit each way."""
    few = min(minimums.term_support - 1, (len(whole) - 1) // 2)
    low, high = np.partition(whole, [few, -1 - few])[[few, -1 - few]].tolist()
    return (low, high) if low < high else (low - 1, high + 1)


def shares_of(total: int, counts: Column, noise: Noise, rows: int = 1) -> list[int]:
    """They add up to the released `total`, or each column would be one more look at the true one."""
    if (levels := len(counts)) == 1:
        return [total]
    errors = noise.normals(levels) * count_sd(rows) * np.sqrt(levels / (levels - 1))
    noisy = counts + errors - errors.mean() + (total - counts.sum()) / levels
    return [int(count) for count in np.diff(np.cumsum(noisy).round(), prepend=0)]


def moments(values: Floats, span: tuple[float, float], noise: Noise, rows: int = 1) -> tuple[float, float]:
    """The mean and variance. A patient at distance r from the mean moves them by r / n and about r^2 / n."""
    n, mean = len(values), values.mean()
    deviations = values - mean
    farthest = max(span[1] - mean, mean - span[0])
    on_mean, on_variance = noise.normals(2) * MOMENT_NOISE * _widening(rows / MOMENTS_TOGETHER) * farthest / n
    return float(mean + on_mean), float(deviations @ deviations / (n - 1) + on_variance * farthest)


def count_sd(rows: int) -> float:
    """Of a count in a table of so many rows."""
    return COUNT_SD * _widening(rows / COUNTS_TOGETHER)


def _widening(length: float) -> float:
    """One patient moves every row of a table, so a long one gets more noise in each."""
    return math.sqrt(max(length, 1))
