"""What leaves a site about its imputations and weights, and how it is protected.

A limit is judged on the released numbers, so that a verdict tells no more than they do.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rifl import limits
from rifl.arrays import Bools, Floats, Ints
from rifl.disclosure.description import MOMENT_NOISE, count_sd, shares_of
from rifl.disclosure.dominance import rests_on_few, squared_deviations
from rifl.disclosure.noise import COUNT_SD, Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.rules import Coded, Noisy
from rifl.disclosure.summaries import Approximate, EffectiveSize
from rifl.errors import FitError
from rifl.schema import Bounded, Message, Name
from rifl.study.steps import Limits

Limit = Literal["standardised_difference", "effective_size", "equipoise"]
Histogram = Annotated[tuple[Bounded, ...], Field(min_length=10, max_length=10)]

BY_CHANCE = 0.05  # at most this share of the sites that are truly at a limit fail it
SIZE_BLUR = 0.2  # the SD of the log of the noise's size, which many numbers together would show


class Steps(Message):
    """Pairs are of the untreated and the treated, but for `balance`."""

    missing: Noisy[dict[Name, Approximate]] = Field(default={}, max_length=limits.STEP_TERMS)
    """By column: the patients whose value was imputed."""
    missing_information: Noisy[dict[Name, Annotated[float, Field(ge=0, le=1)]]] = Field(
        default={}, max_length=limits.TERMS
    )
    """By released term: the share of its variance that is due to the gaps."""
    patients: Noisy[tuple[Approximate, Approximate] | None] = None
    effective_sizes: Noisy[tuple[EffectiveSize, EffectiveSize] | None] = None
    balance: Noisy[dict[Name, tuple[Bounded, Bounded]]] = Field(default={}, max_length=limits.STEP_TERMS)
    """Standardised differences, before and after weighting. Terms that rest on few patients are left out."""
    preferences: Noisy[tuple[Histogram, Histogram] | None] = None
    """Patients by tenth of the preference score."""
    failed: Coded[tuple[Limit, ...]] = Field(default=(), max_length=3)

    @property
    def equipoise(self) -> float | None:
        """The share with a preference score between 0.3 and 0.7."""
        if self.preferences is None or self.patients is None:
            return None
        middle = sum(sum(arm[3:7]) for arm in self.preferences)
        return min(max(middle / max(sum(self.patients), 1), 0), 1)


class DiagnosticsError(FitError):
    """The site releases these, and no effect."""

    def __init__(self, steps: Steps) -> None:
        failed = ", ".join(f"`{limit}`" for limit in steps.failed)
        super().__init__("failed_diagnostics", f"The weights fail the study's limit on {failed}.")
        self.steps = steps


class ExactWeighting(NamedTuple):
    """It stays at the site. Each `_move` is the length of the greatest that one patient makes."""

    patients: Floats  # (2,)
    effective_sizes: Floats  # (2,)
    size_moves: Floats  # (2,), as shares
    differences: Floats  # (2, terms): before and after
    difference_moves: Floats  # (2,)
    preferences: Floats  # (2, bins)
    preference_move: float


def missing_count(count: int, identity: str, columns: int, protection: Protection) -> int:
    """One patient may lack all of the columns, so the noise grows with their number."""
    return protection.noise.about("imputed", identity).count(count, count_sd(columns) / COUNT_SD)


def protect_missing_information(shares: Floats, moves: Floats, noise: Noise) -> Floats:
    """`moves` are the greatest share of each variance that one patient makes."""
    errors = MOMENT_NOISE * moves * noise.about("missing information", len(shares)).normals(len(shares))
    return np.asarray((shares + errors).clip(0, 1))


def has_balance(
    values: Floats, treated: Bools, patient: Ints | None, identity: object, protection: Protection
) -> bool:
    """Whether enough patients differ within their arm to give a term's observed values a spread."""
    arms = np.flatnonzero(~treated), np.flatnonzero(treated)
    if not all(map(len, arms)):
        return False
    squares = np.concatenate([squared_deviations(values.take(rows)) for rows in arms])
    if patient is not None:
        squares = np.asarray(np.bincount(patient[np.concatenate(arms)], squares), float)
    fewest, noise = protection.minimums.term_support, protection.noise.about("balance", identity)
    return (
        int(np.count_nonzero(squares)) >= fewest if noise.exact else not rests_on_few(squares, fewest, noise)
    )


def protect_weighting(
    exact: ExactWeighting,
    terms: Sequence[tuple[str, object]],
    total: int,
    stated: Limits,
    protection: Protection,
    *,
    balanced: bool,
) -> Steps:
    """`terms` are names and identities, and `total` the patients as released.

    One patient moves every term at once, so each gets noise as large as the length of their whole move.
    `balanced` weights leave no difference whatever the data, and that needs no noise.
    """
    noise = protection.noise.about("weighting")
    blur = np.exp(SIZE_BLUR * protection.own_noise.about("weighting's size").normals(3))
    # A patient of little weight still moves the others' weights.
    on_differences = (
        MOMENT_NOISE * np.maximum.accumulate(exact.difference_moves) * blur[:2] * (not noise.exact)
    )
    errors = np.array([noise.about("balance", identity).normals(2) for _, identity in terms]).reshape(-1, 2)
    differences = exact.differences.T + on_differences * errors
    if balanced:
        differences[:, 1] = 0
    on_bins = COUNT_SD * exact.preference_move * blur[2] * (not noise.exact)
    preferences = exact.preferences + on_bins * noise.about("preferences").normals(*exact.preferences.shape)
    on_sizes = COUNT_SD * exact.size_moves * (not noise.exact)
    sizes = exact.effective_sizes * np.exp(on_sizes * noise.about("sizes").normals(2) - on_sizes**2 / 2)
    steps = Steps.model_validate(
        {
            "patients": shares_of(total, exact.patients, noise.about("arms")),
            "effective_sizes": np.maximum(sizes, 1).tolist(),
            "balance": dict(zip((name for name, _ in terms), differences.tolist(), strict=True)),
            "preferences": preferences.tolist(),
        }
    )
    return steps.model_copy(update={"failed": _failed(steps, stated, on_differences[1], on_bins)})


def _failed(steps: Steps, stated: Limits, on_differences: float, on_bins: float) -> tuple[Limit, ...]:
    """At a small site chance alone passes a limit such as 0.1, so the test is that it is passed by more."""
    assert steps.effective_sizes and steps.patients and steps.equipoise is not None
    quantile = NormalDist().inv_cdf
    failed: list[Limit] = []
    if stated.standardised_difference and steps.balance:
        error = (sum(1 / size for size in steps.effective_sizes) + on_differences**2) ** 0.5
        chance = error * quantile(1 - BY_CHANCE / len(steps.balance))
        if max(abs(after) for _, after in steps.balance.values()) > stated.standardised_difference + chance:
            failed.append("standardised_difference")
    if stated.effective_size and min(steps.effective_sizes) < stated.effective_size:
        failed.append("effective_size")
    if least := stated.equipoise:
        n = max(sum(steps.patients), 1)
        error = (least * (1 - least) / n + 8 * (on_bins / n) ** 2) ** 0.5  # of eight bins
        if steps.equipoise < least - error * quantile(1 - BY_CHANCE):
            failed.append("equipoise")
    return tuple(failed)
