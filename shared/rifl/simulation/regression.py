"""Consortia that run a regression study."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from rifl.analyses.regression.combination import combine
from rifl.arrays import Floats
from rifl.disclosure.minimums import Minimums, require_size
from rifl.disclosure.noise import BLUR
from rifl.disclosure.protection import Protection
from rifl.disclosure.terms import screen_terms
from rifl.errors import FitError, InputError
from rifl.inference.inputs import Outputs
from rifl.models.families import FAMILIES
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Prepared
from rifl.simulation.hospital import SimulatedPopulation
from rifl.simulation.in_memory import answer_in_memory
from rifl.simulation.trial import Trial
from rifl.study.study import Study

PUBLISHED_SLOPES = (0.5, 0.5, 0.5, 0.5, 0.5, 0.1, 0.1, 0.1, 0.0, 0.0)
PUBLISHED_BASELINES = (0.05, -0.05, 0.1, -0.1, 0.05, -0.05, 0.1, -0.1, 0.0, 0.0)
PUBLISHED_SHIFTS = {6: (-3, -2, -1, 1), 8: (-3, -1)}  # in steps, by the number of agreeing sites


@dataclass(frozen=True)
class RegressionDesign:
    """The first sites agree on `slopes`; each of the last adds its shift to the first `shifted_terms`."""

    label: str
    sizes: tuple[int | tuple[int, int], ...]  # for each site: a size, or the ends of a log-uniform draw
    slopes: tuple[float, ...]
    shifts: tuple[float, ...] = ()
    shifted_terms: int = 1
    population: SimulatedPopulation = field(default_factory=SimulatedPopulation)
    baselines: tuple[float, ...] = (0.0,)  # repeated over the sites
    scatter: float = 0  # the SD of the sites' first slopes about those; the truth is then their median
    adjuster_scatter: float = 0  # likewise, of the other slopes
    exposed_range: tuple[float, float] | None = None  # each site's exposed share is log-uniform in it
    silent: int = 0  # this many agreeing sites never answer
    eligible_only: bool = False  # redraw a hospital that is too small to count towards the majority
    squared_norm: bool = False  # the target; otherwise it is the first slope
    model_options: Mapping[str, object] = field(default_factory=dict)  # fields of the study's model
    study_options: Mapping[str, object] = field(default_factory=dict)
    minimums: Minimums = field(default_factory=Minimums)
    exact: bool = False  # the sites add no noise
    comparators: bool = True  # and the resampled interval
    bootstraps: int = 0  # for MNB

    @cached_property
    def study(self) -> Study:
        return Study.parse(self.study_fields(), "The simulated study")

    def study_fields(self) -> dict[str, Any]:
        family = self.population.family
        covariates: list[dict[str, object]] = [{"column": f"x{j}"} for j in range(1, len(self.slopes) + 1)]
        outcome = {"column": "y"} | ({"time": "time"} if FAMILIES[family].outcome == "time_to_event" else {})
        if FAMILIES[family].competing_risks:
            outcome["competing_value"] = "2"
        fields = {
            "name": "Simulated consortium",
            "model": {"family": family, "outcome": outcome, "covariates": covariates, **self.model_options},
            "targets": [{"squared_norm": True} if self.squared_norm else "x1"],
        }
        return fields | dict(self.study_options)

    @property
    def truth(self) -> float:
        return sum(slope**2 for slope in self.slopes) if self.squared_norm else self.slopes[0]

    def draw(self, rng: np.random.Generator) -> tuple[dict[str, Sample | None], dict[str, float]]:
        """Each site's patients, and its true first slope."""
        shifts = (0.0,) * (len(self.sizes) - len(self.shifts)) + self.shifts
        spreads = np.append(self.scatter, np.full(len(self.slopes) - 1, self.adjuster_scatter))
        samples: dict[str, Sample | None] = {}
        effects = {}
        for site, shift in enumerate(shifts):
            name, slopes = f"site {site + 1:04}", np.array(self.slopes, dtype=float)
            slopes[: self.shifted_terms] += shift
            if spreads.any():
                slopes += spreads * rng.standard_normal(len(slopes))
            samples[name] = None if site < self.silent else self._hospital(rng, site, slopes)
            effects[name] = float(slopes[0])
        return samples, effects

    def as_recorded(
        self, samples: Mapping[str, Sample | None], rng: np.random.Generator
    ) -> Mapping[str, Sample | Prepared | None]:
        """What each site's records hold of its patients."""
        return samples

    def trial(self, rng: np.random.Generator) -> Trial:
        study, (samples, effects), seed = self.study, self.draw(rng), int(rng.integers(2**53))
        transcript = answer_in_memory(
            study, self.as_recorded(samples, rng), seed, self.minimums, exact=self.exact
        )
        outputs = Outputs(
            study.resamples * self.comparators,
            curve=False,
            comparators=self.comparators,
            diagnostics=False,
            ladder=False,
        )
        (target,) = combine(study.analyses[0], list(samples), transcript, seed, outputs).targets
        truth = self.truth
        agreeing = list(samples)[: len(samples) - len(self.shifts)]
        if self.scatter:
            eligible = [effects[site.name] for site in target.sites if site.status != "ineligible"]
            truth, agreeing = float(np.median(eligible or [truth])), []
        trial = Trial.of(target, truth, agreeing)
        if not self.bootstraps or self.squared_norm:
            return trial
        given = {site.name for site in target.sites if site.status == "contributed"}
        bootstrap = self._m_out_of_n(rng, [s for name, s in samples.items() if s and name in given])
        return replace(trial, intervals=trial.intervals | {"mnb": bootstrap})

    def _hospital(self, rng: np.random.Generator, site: int, slopes: Floats) -> Sample:
        size, baseline = self.sizes[site], self.baselines[site % len(self.baselines)]
        population = self.population
        if self.exposed_range:
            population = replace(population, exposed=float(np.exp(rng.uniform(*np.log(self.exposed_range)))))
        for _ in range(1000):
            n = size if isinstance(size, int) else round(np.exp(rng.uniform(*np.log(size))))
            sample = population.draw(rng, n, slopes, baseline)
            if not self.eligible_only or self._is_eligible(sample):
                return sample
        raise InputError("Such hospitals hardly ever meet the minimums. Give them more patients or events.")

    def _is_eligible(self, sample: Sample) -> bool:
        """Whatever the blur of its minimums."""
        exposure, model = replace(sample, x=sample.x[:, :1]), self.study.analyses[0].model
        least = self.minimums if self.exact else self.minimums.raised(len(model.terms), lambda _: BLUR - 1)
        try:
            require_size(sample, least, family=model.distribution, terms=len(model.terms))
            screen_terms(exposure, Protection(least), model.terms[:1], family=None)
        except FitError:
            return False
        return True

    def _m_out_of_n(self, rng: np.random.Generator, samples: list[Sample]) -> tuple[float, float] | None:
        """The bootstrap of VMC with m = n^0.8 rows from each site."""
        whole = self._vmc(samples)
        n = np.array([len(sample.y) for sample in samples])
        m = np.ceil(n**0.8).astype(int)
        draws = np.array(
            [
                self._vmc(
                    [
                        sample.take(rng.integers(len(sample.y), size=k))
                        for sample, k in zip(samples, m, strict=True)
                    ]
                )
                for _ in range(self.bootstraps)
            ]
        )
        errors = (draws - whole)[np.isfinite(draws - whole)]
        if not len(errors):
            return None
        tails = np.quantile(errors, [1 - self.study.alpha / 2, self.study.alpha / 2])
        lower, upper = whole - tails * np.sqrt(m.sum() / n.sum())
        return float(lower), float(upper)

    def _vmc(self, samples: list[Sample]) -> float:
        """From maximum likelihood fits, as published. A site whose fit fails sits out."""
        from rifl.inference.comparators import vmc

        usable = []
        for sample in samples:
            try:
                fitted = FAMILIES[self.population.family].fit(sample)
            except FitError:
                continue
            if fitted.estimable.all():
                usable.append((fitted.coef, fitted.cov, len(sample.y)))
        if len(usable) < 3:
            return np.nan
        estimates, covariances, sizes = map(np.array, zip(*usable, strict=True))
        return vmc(estimates, covariances, sizes, 0, alpha=self.study.alpha)[0]


def published(patients: int, agreeing: int, step: float) -> RegressionDesign:
    """The low-dimensional design of Guo, Li, Han and Cai: ten logistic sites, ten terms."""
    if agreeing not in PUBLISHED_SHIFTS:
        raise InputError("In the published design, 6 or 8 sites agree.")
    return RegressionDesign(
        f"shift {step:g}",
        sizes=(patients,) * 10,
        slopes=PUBLISHED_SLOPES,
        shifts=tuple(step * steps for steps in PUBLISHED_SHIFTS[agreeing]),
        shifted_terms=5,
        baselines=PUBLISHED_BASELINES,
        study_options={"agree_on": "model"},
    )
