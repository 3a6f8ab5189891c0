"""Patient flow and Table 1. Their noise is unbiased, so that a consortium's totals add up."""

import numpy as np

from rifl.arrays import Column, Floats
from rifl.disclosure.dominance import rests_on_few, squared_deviations
from rifl.disclosure.noise import COUNT_SD, Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.summaries import Baseline, Flow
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


def describe(covariate: Covariate, values: Column, whole: Column, protection: Protection) -> Baseline:
    """One row of Table 1, from one value for each patient.

    Noise and withholding go by the `whole` column. Else they would show which subgroup holds its outlier.
    """
    noise = protection.noise.about("baseline", protection.identity(covariate.label))
    if categories := covariate.categories:
        counts = np.bincount(values, minlength=len(categories))
        released = _counts(counts, protection.patients(len(values)), noise)
        return Baseline(covariate=covariate.label, levels=dict(zip(categories, released, strict=True)))
    if not noise.exact and rests_on_few(squared_deviations(whole), protection.minimums.term_support, noise):
        return Baseline(covariate=covariate.label)
    mean, sd = _moments(values, whole, noise)
    return Baseline(covariate=covariate.label, mean=mean, sd=sd)


def _counts(counts: Column, total: int, noise: Noise) -> list[int]:
    """They add up to the released `total`, or each covariate would be one more look at the true one."""
    levels = len(counts)
    errors = noise.normals(levels) * COUNT_SD * np.sqrt(levels / (levels - 1))
    noisy = counts + errors - errors.mean() + (total - counts.sum()) / levels
    return [int(count) for count in np.diff(np.cumsum(noisy).round(), prepend=0)]


def _moments(values: Floats, whole: Floats, noise: Noise) -> tuple[float, float]:
    """A patient at distance r from the mean moves it by r / n, and the variance by about r^2 / n."""
    n, mean = len(values), values.mean()
    deviations = values - mean
    farthest = max(whole.max() - mean, mean - whole.min())
    on_mean, on_variance = noise.normals(2) * MOMENT_NOISE * farthest / n
    variance = deviations @ deviations / (n - 1) + on_variance * farthest
    return float(mean + on_mean), float(np.sqrt(max(variance, 0)))
