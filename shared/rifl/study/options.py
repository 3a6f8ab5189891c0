"""The kinds of analysis as a study states them: their options, what they require, and their rounds."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from rifl import limits
from rifl.schema import Name, Numbers, Tagged
from rifl.study.assumptions import Majority
from rifl.study.covariates.covariate import Covariate
from rifl.study.covariates.number import Number
from rifl.study.model import Model
from rifl.study.question import Question
from rifl.study.targets import SquaredNorm

KindName = Literal["regression", "highdim", "tate", "maximin", "description", "risk", "feasibility"]
Role = Literal["sources", "target"]

LEAST_SQUARES_TERMS = 50  # maximin turns to the lasso above this
MAXIMIN_NUMBERS = 500_000  # in one message


class Options(Tagged):
    FEWEST_SOURCES: ClassVar[int] = 3
    UNIT_FREE: ClassVar[bool] = False
    """Whether the order, origin and scale of covariates change its answer only as they must."""
    TAKES_TARGETS: ClassVar[bool] = True
    """Whether a study chooses its targets."""

    kind: KindName

    def model_of(self, model: Model, arm: Covariate | None) -> Model:
        """Its model, from the one that the analysis states or inherits."""
        if not model.family:
            raise ValueError("give a `model`, or a list of `analyses` that each have one, with its `family`")
        if not model.covariates:
            raise ValueError('model.covariates: list at least one, as in { column = "AGE" }')
        return model

    def may_lack(self, question: Question) -> set[str]:
        """The columns in which a gap does not drop its row."""
        return set()

    @property
    def definition(self) -> dict[str, Any]:
        """What it adds to a question, for the noise's key."""
        return self.model_dump(exclude_defaults=True)

    @property
    def population(self) -> str | None:
        """The site that stands for the target population. It has covariates and no outcome."""
        return None

    def schedule(self, model: Model) -> tuple[Role, ...]:
        """Whom each round asks."""
        return ("sources",)

    def model_at(self, site: str, model: Model) -> Model:
        """The model whose design matrix a site builds."""
        return model

    def most_sources(self, terms: int) -> int:
        return limits.SITES

    def require(self, question: Question) -> None:
        """Raise `ValueError` unless the question suits this kind."""

    def _require_plain_model(self, question: Question, *families: str) -> None:
        model, kind = question.model, self.kind
        if model.family not in families:
            raise ValueError(f"a {kind} study needs the family {' or '.join(families)}")
        for field in ("strata", "offset", "weights", "cluster", "patient", "variance"):
            if getattr(model, field) is not None:
                raise ValueError(
                    f"remove `model.{field}`: a {kind} study takes one plain row for each patient"
                )
        if not isinstance(question.agree_on, str):
            raise ValueError(f'in a {kind} study, `agree_on` is "model" or "target"')

    def _require_linear_targets(self, question: Question) -> None:
        if question.targets is None and len(question.model.terms) > limits.TARGETS:
            raise ValueError(f"list up to {limits.TARGETS} terms or combinations of interest in `targets`")
        if any(isinstance(target, SquaredNorm) for target in question.targets or ()):
            raise ValueError(f"a {self.kind} study's targets are terms and their linear combinations")


class Regression(Options):
    UNIT_FREE = True

    kind: Literal["regression"] = "regression"

    def model_at(self, site: str, model: Model) -> Model:
        """No intercept is released, so a centre matters only in an interaction. Elsewhere it is not applied,
        since its rounding would change the answer a little while the noise stayed the same."""
        crossed = {label for pair in model.interactions for label in pair}
        covariates = tuple(
            c.model_copy(update={"center": 0}) if isinstance(c, Number) and c.label not in crossed else c
            for c in model.covariates
        )
        return model.model_copy(update={"covariates": covariates})

    def require(self, question: Question) -> None:
        if (terms := len(question.model.terms)) > limits.TERMS:
            raise ValueError(
                f"model: a regression takes up to {limits.TERMS} terms and this has {terms:,}; "
                'merge levels, drop covariates, or set analysis = "highdim"'
            )


class Highdim(Options):
    kind: Literal["highdim"] = "highdim"

    def schedule(self, model: Model) -> tuple[Role, ...]:
        return ("sources", "sources")

    def require(self, question: Question) -> None:
        self._require_plain_model(question, "gaussian", "logistic")
        self._require_linear_targets(question)


class Tate(Options):
    kind: Literal["tate"] = "tate"
    target_site: Name
    treatment: Name
    """The model's two-level covariate that is the treatment. The target site need not have it."""
    propensity: tuple[Name, ...] | None = Field(default=None, min_length=1, max_length=limits.TERMS)
    """The covariates of the propensity model; by default, all the others."""

    @property
    def population(self) -> str:
        return self.target_site

    def schedule(self, model: Model) -> tuple[Role, ...]:
        """A linear model's mean follows from the target's means. Logistic models must travel to it."""
        return ("sources", "target", "sources") if model.family == "logistic" else ("target", "sources")

    def model_at(self, site: str, model: Model) -> Model:
        if site != self.target_site:
            return model
        others = tuple(covariate for covariate in model.covariates if covariate.label != self.treatment)
        return model.model_copy(update={"covariates": others})

    def require(self, question: Question) -> None:
        self._require_plain_model(question, "gaussian", "logistic")
        others = {covariate.label: covariate for covariate in question.model.covariates}
        treatment = others.pop(self.treatment, None)
        if treatment is None or len(treatment.categories) != 2:
            raise ValueError(f"list {self.treatment!r} as a covariate with two levels, the untreated first")
        if not others or len(question.model.terms) > limits.TERMS:
            raise ValueError(f"a treatment effect needs 1 to {limits.TERMS - 1} terms besides the treatment")
        if any(self.treatment in pair for pair in question.model.interactions):
            raise ValueError("remove the interactions with the treatment: each arm has a model of its own")
        if unknown := set(self.propensity or ()) - set(others):
            raise ValueError(f"`propensity` may list only the other covariates, not {sorted(unknown)}")
        if question.targets is not None:
            raise ValueError("remove `targets`: the treatment effect is the only one")


class Maximin(Options):
    FEWEST_SOURCES = 2

    kind: Literal["maximin"] = "maximin"
    target_site: Name | None = None
    """Whose covariates the model is for; by default, those of all the sites together."""
    covariance: tuple[Numbers, ...] | None = Field(default=None, max_length=limits.SITES)
    """In place of a target site: the known covariance matrix of the terms."""
    fit: Literal["least_squares", "lasso"] | None = None
    """By default, least squares up to 50 terms."""
    ridge: Annotated[float, Field(ge=0, le=1e30)] | Literal["auto"] = 0
    """In the outcome's units, squared. It steadies the weights, and changes what is estimated."""

    @property
    def population(self) -> str | None:
        return self.target_site

    def schedule(self, model: Model) -> tuple[Role, ...]:
        """A known covariance spares the population's round, and least squares the last."""
        rounds: list[Role] = ["sources"]
        if self.covariance is None:
            rounds.append("target" if self.target_site else "sources")
        if self.uses_lasso(len(model.terms)):
            rounds.append("sources")
        return tuple(rounds)

    def uses_lasso(self, terms: int) -> bool:
        return self.fit == "lasso" if self.fit else terms > LEAST_SQUARES_TERMS

    def most_sources(self, terms: int) -> int:
        """A population's message holds the covariance of all pairs of models, and each vector twice."""
        sizes = range(1, limits.SITES)
        return max(n for n in sizes if (n * (n + 1) / 2) ** 2 / 2 + 2.4 * n * terms <= MAXIMIN_NUMBERS)

    def require(self, question: Question) -> None:
        self._require_plain_model(question, "gaussian")
        self._require_linear_targets(question)
        terms = len(question.model.terms)
        if not self.uses_lasso(terms) and terms > limits.TERMS:
            raise ValueError(f'least squares takes up to {limits.TERMS} terms; set fit = "lasso"')
        if question.majority != Majority():
            raise ValueError(
                "remove `majority`, or set it to `{}`: maximin does not assume that any sites agree"
            )
        if self.covariance is None:
            return
        if self.target_site:
            raise ValueError("give `target_site` or `covariance`, not both")
        if [len(row) for row in self.covariance] != [terms] * terms:
            raise ValueError(f"`covariance` needs {terms} rows of {terms} numbers, in the order of the terms")
        matrix = np.array(self.covariance)
        values = np.linalg.eigvalsh(matrix)
        if not np.allclose(matrix, matrix.T, atol=0) or values[0] <= -1e-9 * values[-1]:
            raise ValueError("`covariance` must be symmetric and positive semi-definite")
