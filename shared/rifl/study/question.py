"""What an analysis asks, whatever its kind: a model of some patients, its targets and its assumptions."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import model_validator

from rifl import limits
from rifl.arrays import Floats
from rifl.study.assumptions import AgreeOn, Alpha, Majority, Resamples
from rifl.study.covariates import AnyGrouping
from rifl.study.criteria import Criteria
from rifl.study.model import Model
from rifl.study.parts import Part, require_distinct, require_known
from rifl.study.targets import Combination, SquaredNorm, StatedTarget, Targets, name_of


class Question(Part):
    model: Model
    arm: AnyGrouping | None = None
    include: Criteria
    targets: Targets | None
    majority: Majority
    agree_on: AgreeOn
    alpha: Alpha
    simultaneous: bool
    resamples: Resamples

    @cached_property
    def estimands(self) -> tuple[StatedTarget, ...]:
        """A spline stands for the points of its curve."""
        curves, owners = self._curves, {t.name: t.labels for t in self.model.terms if len(t.factors) == 1}
        names = (owners[t][0] if t in owners and owners[t][0] in curves else t for t in self.model.term_names)
        stated = self.targets or dict.fromkeys(names)
        return tuple(
            point for one in stated for point in (curves.get(one, [one]) if isinstance(one, str) else [one])
        )

    @cached_property
    def _curves(self) -> dict[str, list[Combination]]:
        return {
            covariate.label: [Combination(name=name, weights=weights) for name, weights in curve.items()]
            for covariate in self.model.covariates
            if (curve := covariate.curve)
        }

    @property
    def target_names(self) -> list[str]:
        return [name_of(target) for target in self.estimands]

    @property
    def alpha_of_each(self) -> float:
        return self.alpha / len(self.estimands) if self.simultaneous else self.alpha

    @cached_property
    def needed_terms(self) -> tuple[str, ...]:
        """Those on which the targets and `agree_on` rest, in the model's order. No other leaves a site."""
        if self.agree_on == "model":
            return self.model.term_names
        needed = {term for target in self.estimands for term in self.weights_of(target)}
        needed.update(() if self.agree_on == "target" else self.agree_on)
        return tuple(term for term in self.model.term_names if term in needed)

    def weights_of(self, target: StatedTarget) -> dict[str, float]:
        """The terms on which a target rests; for a linear one, with their weights."""
        if isinstance(target, SquaredNorm):
            terms = self.model.term_names if target.squared_norm is True else target.squared_norm
            return dict.fromkeys(terms, 1.0)
        weights = target.weights if isinstance(target, Combination) else {target: 1.0}
        return {term: weight for term, weight in weights.items() if weight}

    def loadings(self) -> Floats:
        """(targets, terms): each target's weights."""
        column = {term: index for index, term in enumerate(self.model.term_names)}
        loadings = np.zeros((len(self.estimands), len(column)))
        for row, weights in zip(loadings, map(self.weights_of, self.estimands), strict=True):
            row[[column[term] for term in weights]] = list(weights.values())
        return loadings

    @model_validator(mode="after")
    def _names_its_own_terms(self) -> Self:
        terms = dict.fromkeys(self.model.term_names)
        for at, target in enumerate(self.targets or ()):
            if isinstance(target, str):
                require_known(f"targets[{at}]", [target], terms | self._curves, "term")
            elif isinstance(target, Combination):
                require_known(f"targets[{at}].weights", target.weights, terms, "term")
            elif target.squared_norm is not True:
                require_known(f"targets[{at}].squared_norm", target.squared_norm, terms, "term")
        if not isinstance(self.agree_on, str):
            require_known("agree_on", self.agree_on, terms, "term")
        if self._curves:
            require_distinct(self.target_names, "rename one target")
            if len(self.estimands) > limits.TARGETS:
                raise ValueError(f"curves make over {limits.TARGETS} targets; list fewer `targets` or `at`")
        return self
