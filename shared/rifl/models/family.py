"""A family of regression models: all that the rest of the package needs to know of one."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.errors import FitError
from rifl.method import FEW_EVENTS, WALD_EVENTS
from rifl.models.fit import Fit, Variance
from rifl.models.newton import too_large
from rifl.models.sample import Sample

Measure = Literal[
    "odds ratio", "hazard ratio", "rate ratio", "risk ratio", "difference", "subdistribution hazard ratio"
]
OutcomeKind = Literal["binary", "count", "continuous", "time_to_event"]


class FitOptions(NamedTuple):
    bias_reduced: bool
    variance: Variance
    efron: bool


class Family(ABC):
    name: str  # as a study file spells it
    title: str  # as a report does
    measure: Measure
    outcome: OutcomeKind
    reduces_bias = True  # whether maximum likelihood has a bias to reduce
    fixes_variance = False  # whether a true mean leaves no room for another variance
    competing_risks = False  # whether it needs competing events; it then has Breslow's ties and no late entry

    def fit(
        self,
        sample: Sample,
        *,
        bias_reduced: bool = False,
        variance: Variance | None = "model",
        efron: bool = True,
    ) -> Fit:
        """Maximum likelihood as in R, unless told otherwise. No `variance` means the calibrated default."""
        if not len(sample.y):
            raise FitError("too_few_patients", "There are no rows to fit.")
        variance = variance or self.default_variance(sample)
        if sample.cluster is None:
            sample = replace(sample, cluster=sample.patient)
        if sample.weights is not None and variance != "model":
            # These are sampling weights, whose scale must not set the strength of Firth's penalty.
            sample = replace(sample, weights=sample.weights / sample.weights.mean())
        # A step that overflows is halved, and the result is checked.
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            fitted = self._fit(sample, FitOptions(bias_reduced, variance, efron))
            if np.isfinite(fitted.coef.sum() + fitted.cov.sum()):
                return replace(fitted, cov=(fitted.cov + fitted.cov.T) / 2)
        raise too_large()

    @abstractmethod
    def _fit(self, sample: Sample, options: FitOptions) -> Fit: ...

    def default_variance(self, sample: Sample) -> Variance:
        """Model-based only where the model leaves no room for another variance."""
        if not self.fixes_variance or sample.weights is not None or sample.cluster is not None:
            return "robust"
        if sample.patient is None:
            return "model"
        # Start-stop rows are as good as independent unless events recur.
        repeats = np.bincount(sample.patient, sample.y if self.outcome == "time_to_event" else None)
        return "robust" if repeats.max() > 1 else "model"

    def outcome_groups(self, y: Floats) -> list[Bools]:
        """The kinds of outcome whose counts a fit reveals, and which so need minimum counts."""
        return [y > 0, y == 0] if self.outcome == "binary" else [y > 0]

    def events(self, sample: Sample) -> Floats | None:
        """Each patient's share of the event count that a site releases; None if there is no such count."""
        totals = sample.by_patient(sample.y)
        return np.minimum(totals, 1) if self.outcome == "binary" else totals

    def weight_share(self, n: int, events: int | None) -> float:
        """How much of its information a site weighs. No estimator is free of bias where events are few."""
        information = self._null_information(n, min(events or n, n))
        return information / (information + FEW_EVENTS)

    def pooling_weight(self, n: int, events: int | None) -> float:
        """From a site's counts alone, for a target without information of its own."""
        return self._null_information(n, min(events or n, n)) * self.weight_share(n, events)

    def _null_information(self, n: int, events: int) -> float:
        return events

    def wald_is_calibrated(
        self,
        *,
        variance: Variance | None,
        weighted: bool,
        clustered: bool,
        repeated: bool,
        n: int,
        events: int | None,
        terms: int,
        sites: int,
    ) -> bool:
        """Whether Wald tests of such a site hold their level on the whole vector, and far into the tail."""
        clustered = clustered or (repeated and self.outcome != "time_to_event")
        model_by_default = self.fixes_variance and not (variance or weighted or clustered)
        if model_by_default or (variance == "model" and self.outcome != "continuous"):
            return True
        if clustered:  # the number of clusters, which decides it, stays at the site
            return False
        # The noise in an estimated variance inflates every site's share of the statistic, and shares add up.
        noisy = self.outcome == "count" or variance == "sandwich" or weighted
        needed = 5 * terms * (terms * sites) ** 0.5 if noisy else 0
        return min(n, events or n) >= max(needed, WALD_EVENTS)

    @abstractmethod
    def intercept_for(self, eta: Floats, event_rate: float, *, symmetric: bool) -> float:
        """What to add to the linear predictors to get about this rate. `symmetric`: so is eta, about zero."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, x: Floats, eta: Floats, dispersion: float) -> Sample:
        """Simulated patients with these covariates, the exposure first, and these linear predictors."""
