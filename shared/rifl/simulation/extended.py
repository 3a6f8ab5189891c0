"""Simulated consortia for the high-dimensional, treatment-effect and maximin studies.

The defaults are the designs of Guo, Li, Han and Cai (arXiv:2301.00718) and Guo (arXiv:2011.07568).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from rifl.analyses.tate import combination as tate
from rifl.arrays import Floats
from rifl.errors import InputError
from rifl.inference.maximin import Gamma
from rifl.models.sample import Sample
from rifl.results.maximin import MaximinModel
from rifl.simulation.in_memory import run_in_memory
from rifl.simulation.trial import Design, Trial
from rifl.study.study import Study

TARGET = "Target population"
CORRELATION = 0.6
BASELINES = (0.05, -0.05, 0.1, -0.1, 0.05, -0.05, 0.1, -0.1, 0.0, 0.0)
MARKED = (0, 1, 2, 6, 8)  # of each ten sites, those that the published designs set apart


@dataclass(frozen=True)
class HighdimDesign:
    """Eleven slopes run from -0.5 to 0.5, twice that if logistic. The other sites shift the last six."""

    label: str = "high-dimensional"
    patients: int = 1000
    sites: int = 10
    agreeing: int = 6
    shift: float = 5  # the authors' t
    terms: int = 500
    logistic: bool = False
    mean: float = 0  # of every covariate
    baseline: float = 0  # the linear predictor at that mean
    target: int = 11
    exact: bool = False  # whether the sites answer without protection

    @cached_property
    def study(self) -> Study:
        return _study(
            "highdim", self.logistic, _numbers(self.terms), targets=[f"x{self.target}"], agree_on="model"
        )

    def slopes(self, site: int = 0) -> Floats:
        slopes = np.pad(np.linspace(-0.5, 0.5, 11), (0, self.terms - 11))
        slopes[5:11] += _departure(self, site, 0.15 + 0.05 * self.shift, 0.1 + 0.05 * self.shift)
        return slopes * (2 if self.logistic else 1)

    def draw(self, rng: np.random.Generator) -> dict[str, Sample]:
        samples = {}
        for site, name in enumerate(_names(self.sites)):
            x = _correlated(rng, self.patients, self.terms) / np.sqrt(2)
            predictor = self.baseline + 0.05 * (site % 10 in MARKED) + x @ self.slopes(site)
            samples[name] = Sample(x + self.mean, _outcome(rng, predictor, self.logistic))
        return samples

    @property
    def truth(self) -> float:
        return float(self.slopes()[self.target - 1])

    def trial(self, rng: np.random.Generator) -> Trial:
        conclusion, _ = run_in_memory(self.study, self.draw(rng), int(rng.integers(2**32)), exact=self.exact)
        return Trial.of(conclusion.targets[0], self.truth, _names(self.sites)[: self.agreeing])


@dataclass(frozen=True)
class TreatmentDesign:
    """Treatment adds -1 + `varies` x3 to the linear predictor. The propensity model is slightly wrong."""

    label: str = "treatment effect"
    patients: int = 1000
    sites: int = 10
    agreeing: int = 6
    shift: float = 3  # the authors' t
    target_patients: int = 10_000
    varies: float = 0
    logistic: bool = False
    offset: float = 0.5  # of the first two covariates, in the target and at half of the sites
    exact: bool = False

    SLOPES = (0.5, 0.5, 0.5, 0.5, 0.5, 0.1, 0.1, 0.1, 0.0, 0.0)

    @cached_property
    def study(self) -> Study:
        options = {"kind": "tate", "target_site": TARGET, "treatment": "treated", "propensity": ["x1", "x2"]}
        treatment = {"column": "treated", "type": "categorical", "levels": ["0", "1"]}
        return _study(options, self.logistic, [*_numbers(10), treatment])

    def draw(self, rng: np.random.Generator) -> dict[str, Sample]:
        means = self.offset * (np.arange(10) < 2)
        samples = {TARGET: _unlabelled(_correlated(rng, self.target_patients, 10) + means)}
        for site, name in enumerate(_names(self.sites)):
            x = _correlated(rng, self.patients, 10) + means * (site % 10 in MARKED)
            treated = _outcome(rng, 0.5 * x[:, 0] - 0.5 * x[:, 1] + 0.1 * x[:, 0] * x[:, 1], logistic=True)
            effect = -1 + self.varies * x[:, 2] - self.shift * _departure(self, site, 0.2, 0.1)
            baseline = 0 if self.logistic else BASELINES[site % 10]  # it would change a risk difference
            y = _outcome(rng, baseline + x @ self.SLOPES + treated * effect, self.logistic)
            samples[name] = Sample(np.column_stack([x, treated]), y)
        return samples

    @property
    def truth(self) -> float:
        if not self.logistic:
            return -1.0
        nodes, weights = np.polynomial.hermite_e.hermegauss(60)
        slopes = self.SLOPES + np.outer([self.varies, 0], np.arange(10) == 2)
        spreads = np.sqrt(np.diag(slopes @ _correlations(10) @ slopes.T))
        risks = (
            expit(self.offset + np.array([[-1], [0]]) + np.outer(spreads, nodes)) @ weights / weights.sum()
        )
        return float(risks[0] - risks[1])

    def trial(self, rng: np.random.Generator) -> Trial:
        samples = self.draw(rng)
        conclusion, transcript = run_in_memory(
            self.study, samples, int(rng.integers(2**32)), exact=self.exact
        )
        trial, evidence = (
            Trial.of(conclusion.targets[0], self.truth),
            tate.gather(self.study.analyses[0], sorted(samples), transcript),
        )
        assert isinstance(evidence.weights, np.ndarray) and evidence.shared is not None
        if (weights := evidence.weights * (np.arange(self.sites) < self.agreeing)).any():
            weights /= weights.sum()
            variance = weights @ (np.diag(evidence.covariances.ravel()) + evidence.shared) @ weights
            centre, reach = weights @ evidence.estimates.ravel(), NormalDist().inv_cdf(0.975) * variance**0.5
            trial.intervals["oracle"] = float(centre - reach), float(centre + reach)
        return trial


@dataclass(frozen=True)
class MaximinDesign:
    """With `spread`, sites differ by that much in five slopes. Without, it is the two-site shift design."""

    label: str = "maximin"
    patients: int = 500
    terms: int = 500
    sites: int = 2
    spread: float | None = None
    shifted: bool = True  # whether a target site has another covariance than the sources
    target_patients: int = 2000
    options: Mapping[str, object] = field(default_factory=dict)
    exact: bool = False

    @cached_property
    def loading(self) -> Floats:
        chosen = np.arange(self.terms) >= self.terms - 3 if self.spread is None else np.arange(self.terms) < 5
        return chosen.astype(float)

    @cached_property
    def study(self) -> Study:
        options = {"kind": "maximin", "target_site": TARGET if self.shifted else None, **self.options}
        target = {"name": "sum", "weights": {f"x{j + 1}": 1 for j in np.flatnonzero(self.loading)}}
        return _study(options, False, _numbers(self.terms), targets=[target], resamples=500)

    @cached_property
    def slopes(self) -> Floats:
        slopes = np.zeros((self.sites, self.terms))
        if self.spread is None:
            slopes[:, :10], slopes[:, 21:23] = np.arange(1, 11) / 40, 1
            slopes[:, -3:] = (0.5, -0.5, -0.5), (0, 0, 1)
        else:
            slopes[:, :10] = np.arange(1, 11) / 20
            slopes[:, :5] += self.spread * np.random.default_rng(0).standard_normal((self.sites, 5))
        return slopes

    @cached_property
    def covariance(self) -> Floats:
        """Of the population that the model is for."""
        if not self.shifted:
            return np.eye(self.terms)
        matrix = _correlations(self.terms)
        matrix[:5, :5] = matrix[-2:, -2:] = 0.9
        np.fill_diagonal(matrix, 1.5)
        return matrix

    def draw(self, rng: np.random.Generator) -> dict[str, Sample]:
        samples, shape = {}, (self.patients, self.terms)
        for name, slopes in zip(_names(self.sites), self.slopes, strict=True):
            x = _correlated(rng, *shape) if self.shifted else rng.standard_normal(shape)
            samples[name] = Sample(x, _outcome(rng, x @ slopes, logistic=False))
        if self.shifted:
            root = np.linalg.cholesky(self.covariance)
            samples[TARGET] = _unlabelled(rng.standard_normal((self.target_patients, self.terms)) @ root.T)
        return samples

    def truth_at(self, ridge: float) -> float:
        gamma = Gamma(self.slopes @ self.covariance @ self.slopes.T, np.empty(0), unit=1e-6)
        return float(gamma.weights(ridge) @ self.slopes @ self.loading)

    @property
    def truth(self) -> float:
        return self.truth_at(0)

    def trial(self, rng: np.random.Generator) -> Trial:
        conclusion, _ = run_in_memory(self.study, self.draw(rng), int(rng.integers(2**32)), exact=self.exact)
        model = conclusion.particulars.get("maximin")
        trial = Trial.of(
            conclusion.targets[0], self.truth_at(model.ridge if isinstance(model, MaximinModel) else 0)
        )
        return replace(trial, intervals={"resampled": trial.intervals["guaranteed"]})


def design(
    analysis: str, *, patients: int | None = None, agreeing: int | None = None, shift: float | None = None
) -> Design:
    """A published design. `shift` is the authors' t; for maximin, the SD of the sites' slopes."""
    if analysis == "maximin":
        if agreeing is not None:
            raise InputError("Maximin does not assume that any sites agree. Leave out --agreeing.")
        if shift is None:
            return MaximinDesign(f"covariate shift, n = {patients or 500}", patients or 500)
        label = f"slopes differ by SD {shift:g}, n = {patients or 1000}"
        return MaximinDesign(label, patients or 1000, sites=4, spread=shift, shifted=False)
    base = HighdimDesign() if analysis == "highdim" else TreatmentDesign()
    n, h, t = patients or base.patients, agreeing or base.agreeing, base.shift if shift is None else shift
    if not base.sites / 2 < h <= base.sites:
        raise InputError(f"Of this design's {base.sites} sites, a majority must agree. Change --agreeing.")
    return replace(
        base, label=f"{h} of {base.sites} agree, t = {t:g}, n = {n}", patients=n, agreeing=h, shift=t
    )


def consortium(
    analysis: str, seed: int
) -> tuple[Study, dict[str, dict[str, NDArray[Any]]], dict[str, float]]:
    """A small study, each site's table and the true value of its target."""
    designs: dict[str, HighdimDesign | TreatmentDesign | MaximinDesign] = {
        "highdim": HighdimDesign(patients=300, sites=7, agreeing=5, shift=14, terms=320),
        "tate": TreatmentDesign(sites=7, agreeing=5, shift=7, target_patients=2000, varies=0.5),
        "maximin": MaximinDesign(terms=60, sites=4, spread=0.25),
    }
    chosen = designs[analysis]
    columns = [covariate.column for covariate in chosen.study.analyses[0].model.covariates]
    tables: dict[str, dict[str, NDArray[Any]]] = {}
    for site, sample in chosen.draw(np.random.default_rng(seed)).items():
        table = dict(zip(columns, sample.x.T, strict=False)) | ({} if site == TARGET else {"y": sample.y})
        tables[site] = {name: c.astype(int) if name == "treated" else c for name, c in table.items()}
    name = {"highdim": "x11", "tate": tate.TARGET_NAME, "maximin": "sum"}[analysis]
    return chosen.study.model_copy(update={"seed": seed}), tables, {name: chosen.truth}


def _study(analysis: object, logistic: bool, covariates: Sequence[object], **fields: object) -> Study:
    family = "logistic" if logistic else "gaussian"
    model = {"family": family, "outcome": {"column": "y"}, "covariates": covariates}
    return Study.parse(
        {"name": "Simulated consortium", "analysis": analysis, "model": model, **fields}, "The design"
    )


def _numbers(count: int) -> list[dict[str, str]]:
    return [{"column": f"x{j}"} for j in range(1, count + 1)]


def _names(count: int) -> list[str]:
    return [f"Hospital {number:02}" for number in range(1, count + 1)]


def _departure(design: HighdimDesign | TreatmentDesign, site: int, first: float, second: float) -> float:
    """Sites outside the majority divide equally between two departures."""
    return 0 if site < design.agreeing else first if 2 * site < design.agreeing + design.sites else second


def _correlations(terms: int) -> Floats:
    return np.asarray(CORRELATION ** np.abs(np.subtract.outer(np.arange(terms), np.arange(terms))))


def _correlated(rng: np.random.Generator, rows: int, terms: int) -> Floats:
    columns = rng.standard_normal((terms, rows))
    for j in range(1, terms):
        columns[j] = CORRELATION * columns[j - 1] + np.sqrt(1 - CORRELATION**2) * columns[j]
    return columns.T


def _outcome(rng: np.random.Generator, predictor: Floats, logistic: bool) -> Floats:
    drawn = rng.random(len(predictor)) < expit(predictor) if logistic else rng.normal(predictor)
    return np.asarray(drawn, dtype=float)


def _unlabelled(x: Floats) -> Sample:
    return Sample(x, np.zeros(len(x)))
