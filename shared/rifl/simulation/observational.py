"""Consortia whose treatment was not randomised, or whose records have gaps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri

from rifl.arrays import Bools, Column, Floats
from rifl.models.families import FAMILIES
from rifl.models.propensity import Weighting, tilt
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Draws, Prepared
from rifl.pipeline.rows import Gap, Rows
from rifl.pipeline.steps import STEPS
from rifl.simulation.hospital import SimulatedPopulation
from rifl.simulation.regression import RegressionDesign

INCOMPLETE = 2  # adjusters have gaps
DEPENDENCE = 1.5  # the log odds ratio of a gap, for a bad outcome
_QUANTILES = ndtri((np.arange(200_000) + 0.5) / 200_000)  # a whole population's severity


class TargetPopulation(NamedTuple):
    """The patients for whom weights estimate the effect."""

    population: SimulatedPopulation
    effect: float
    spread: float  # severity's effect
    confounding: float
    weights: Weighting

    def patients(self) -> tuple[Floats, Floats]:
        """Their linear predictors without the exposure, and their weights."""
        assert self.population.exposed
        scores = _propensity(_QUANTILES, self.population.exposed, self.confounding)
        eta = self.spread * _QUANTILES + _intercept(self.population, self.effect, self.spread)
        return eta, tilt(scores, 1 - scores, self.weights) + 1e-12


@dataclass(frozen=True)
class ObservationalDesign(RegressionDesign):
    """Adjusters are independent, and their effects add up to a standard normal severity, times a constant.

    Severity also decides the exposure. A gap is likelier after a bad outcome, and most of all in an exposed
    patient who had one, so values are missing at random and complete cases are biased.
    """

    confounding: float = (
        1.0  # the log odds ratio of exposure, or a continuous one's slope, per SD of severity
    )
    weights: Weighting | None = None  # otherwise the model adjusts
    missing: float = 0.0  # the share of each incomplete column
    gaps_in: Literal["adjusters", "exposure"] = "adjusters"
    complete_cases: bool = False

    def study_fields(self) -> dict[str, Any]:
        fields = super().study_fields()
        model = fields["model"]
        exposure, *adjusters = model["covariates"]
        if self.population.exposed is not None:
            exposure["levels"], fields["targets"] = ["0", "1"], ["x1=1"]
        if self.weights:
            model["covariates"] = [exposure]
            model["propensity"] = {"treatment": "x1", "weights": self.weights, "covariates": adjusters}
        if self.missing and not self.complete_cases:
            model.setdefault("missing", "impute")
        return fields

    @property
    def truth(self) -> float:
        """Weights estimate the effect on a whole population, which as a ratio is not that on one patient."""
        return _marginal(self.target) if self.weights else super().truth

    @property
    def target(self) -> TargetPopulation:
        assert self.weights
        spread = float(np.linalg.norm(self.slopes[1:]))
        return TargetPopulation(self.population, self.slopes[0], spread, self.confounding, self.weights)

    def as_recorded(
        self, samples: Mapping[str, Sample | None], rng: np.random.Generator
    ) -> Mapping[str, Prepared | None]:
        return {site: self._recorded(sample, rng) if sample else None for site, sample in samples.items()}

    def _hospital(self, rng: np.random.Generator, site: int, slopes: Floats) -> Sample:
        population, size = self.population, self.sizes[site]
        n = size if isinstance(size, int) else round(np.exp(rng.uniform(*np.log(size))))
        x, spread = rng.standard_normal((n, len(slopes))), float(np.linalg.norm(slopes[1:]))
        severity = x[:, 1:] @ slopes[1:] / spread
        if population.exposed is None:
            x[:, 0] = (x[:, 0] + self.confounding * severity) / np.hypot(1, self.confounding)
        else:
            x[:, 0] = rng.random(n) < _propensity(severity, population.exposed, self.confounding)
        eta = x @ slopes + _intercept(population, self.slopes[0], float(np.linalg.norm(self.slopes[1:])))
        return FAMILIES[population.family].draw(rng, x, eta, population.dispersion)

    def _recorded(self, sample: Sample, rng: np.random.Generator) -> Prepared:
        model, x = self.study.analyses[0].model, sample.x
        columns: dict[str, Column] = {f"x{at + 1}": values for at, values in enumerate(x.T)}
        if self.population.exposed is not None:
            columns["x1"] = x[:, 0].astype(np.int16)
        own = self.gaps_in == "exposure"
        incomplete = [*columns][:1] if own else [*columns][1 : 1 + INCOMPLETE]
        beside = x[:, 1] > 0 if own else x[:, 0] > 0
        gaps = [
            Gap(name, "missing", self._lacking(sample.y, beside, rng)) for name in incomplete if self.missing
        ]
        for name, _, lacking in gaps:
            columns[name] = np.where(lacking, np.nan if columns[name].dtype == float else -1, columns[name])
        covariates = {key: columns[covariate.column] for key, covariate in model.variables.items()}
        roles = {role: values for role, values in vars(sample).items() if role != "x" and values is not None}
        rows = Rows(covariates, roles, gaps, np.ones(len(x), np.bool_), {})
        rows.may_lack = {*incomplete} if model.imputation else set()
        for step in STEPS:
            step(rows, model)
        return Prepared(rows, model, draws=Draws(int(rng.integers(2**63))))

    def _lacking(self, y: Floats, beside: Bools, rng: np.random.Generator) -> Bools:
        logits = DEPENDENCE * (y > y.mean()) * (1 + beside) / 2
        intercept = brentq(lambda a: expit(a + logits).mean() - self.missing, -50, 50, xtol=1e-3)
        return np.asarray(rng.random(len(y)) < expit(intercept + logits))


def _propensity(severity: Floats, exposed: float, confounding: float) -> Floats:
    """The intercept gives about that share: a logistic-normal mean is nearly logistic."""
    return np.asarray(expit(logit(exposed) * np.sqrt(1 + 0.346 * confounding**2) + confounding * severity))


@lru_cache
def _intercept(population: SimulatedPopulation, effect: float, spread: float) -> float:
    eta = spread * _QUANTILES[::100] + effect * (population.exposed or 0)
    return FAMILIES[population.family].intercept_for(eta, population.event_rate, symmetric=False)


@lru_cache
def _marginal(target: TargetPopulation) -> float:
    """Fitted to the whole population under both treatments, with the same luck under each."""
    family, (eta, weights) = FAMILIES[target.population.family], target.patients()
    dispersion, effect = target.population.dispersion, target.effect
    untreated, treated = (
        vars(
            family.draw(np.random.default_rng(0), np.full((len(eta), 1), arm), eta + effect * arm, dispersion)
        )
        for arm in (0.0, 1.0)
    )
    both = {
        name: np.concatenate([part, treated[name]]) for name, part in untreated.items() if part is not None
    }
    return float(family.fit(Sample(**both, weights=np.tile(weights, 2))).coef[0])
