"""The kinds of analysis, and what a study may set for each."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field

from rifl import limits
from rifl.schema import Message, Name
from rifl.wire.outbound import Numbers

if TYPE_CHECKING:
    from rifl.study.study import Study

AnalysisKind = Literal["regression", "highdim", "tate", "maximin"]

LEAST_SQUARES_TERMS = 50  # maximin turns to the lasso above this
MAXIMIN_NUMBERS = 500_000  # in one message


class Regression(Message):
    kind: Literal["regression"] = "regression"

    def require(self, study: "Study") -> None:
        """Raise `ValueError` unless the rest of the study suits this analysis."""


class Highdim(Message):
    kind: Literal["highdim"] = "highdim"

    def require(self, study: "Study") -> None:
        _require_plain_model(study, "gaussian", "logistic")
        _require_linear_targets(study)


class Tate(Message):
    kind: Literal["tate"] = "tate"
    target_site: Name
    treatment: Name
    """The model's two-level covariate that is the treatment. The target site need not have it."""
    propensity: tuple[Name, ...] | None = Field(default=None, min_length=1, max_length=limits.TERMS)
    """The covariates of the propensity model; by default, all the others."""

    def require(self, study: "Study") -> None:
        _require_plain_model(study, "gaussian", "logistic")
        others = {covariate.label: covariate for covariate in study.model.covariates}
        treatment = others.pop(self.treatment, None)
        if treatment is None or len(treatment.categories) != 2:
            raise ValueError(f"list {self.treatment!r} as a covariate with two levels, the untreated first")
        if not others or len(study.model.terms) > limits.TERMS:
            raise ValueError(f"a treatment effect needs 1 to {limits.TERMS - 1} terms besides the treatment")
        if any(self.treatment in pair for pair in study.model.interactions):
            raise ValueError("remove the interactions with the treatment: each arm has a model of its own")
        if unknown := set(self.propensity or ()) - set(others):
            raise ValueError(f"`propensity` may list only the other covariates, not {sorted(unknown)}")
        if study.targets is not None:
            raise ValueError("remove `targets`: the treatment effect is the only one")


class Maximin(Message):
    kind: Literal["maximin"] = "maximin"
    target_site: Name | None = None
    """Whose covariates the model is for; by default, those of all the sites together."""
    covariance: tuple[Numbers, ...] | None = Field(default=None, max_length=limits.SITES)
    """In place of a target site: the known covariance matrix of the terms."""
    fit: Literal["least_squares", "lasso"] | None = None
    """By default, least squares up to 50 terms."""
    ridge: Annotated[float, Field(ge=0, le=1e30)] | Literal["auto"] = 0
    """In the outcome's units, squared. It steadies the weights, and changes what is estimated."""

    def uses_lasso(self, terms: int) -> bool:
        return self.fit == "lasso" if self.fit else terms > LEAST_SQUARES_TERMS

    def most_sources(self, terms: int) -> int:
        """A population's message holds the covariance of all pairs of models, and each vector twice."""
        sizes = range(1, limits.SITES)
        return max(n for n in sizes if (n * (n + 1) / 2) ** 2 / 2 + 2.4 * n * terms <= MAXIMIN_NUMBERS)

    def require(self, study: "Study") -> None:
        _require_plain_model(study, "gaussian")
        _require_linear_targets(study)
        terms = len(study.model.terms)
        if not self.uses_lasso(terms) and terms > limits.TERMS:
            raise ValueError(f'least squares takes up to {limits.TERMS} terms; set fit = "lasso"')
        if len(set(study.sites or ()) - {self.target_site}) > (most := self.most_sources(terms)):
            raise ValueError(f"maximin on {terms} terms takes up to {most} sources; list fewer in `sites`")
        if study.majority != type(study.majority)():
            raise ValueError("remove `majority`: maximin does not assume that any sites agree")
        if self.covariance is None:
            return
        if self.target_site:
            raise ValueError("give `target_site` or `covariance`, not both")
        if [len(row) for row in self.covariance] != [terms] * terms:
            raise ValueError(f"`covariance` needs {terms} rows of {terms} numbers, in the order of the terms")
        import numpy as np

        matrix = np.array(self.covariance)
        values = np.linalg.eigvalsh(matrix)
        if not np.allclose(matrix, matrix.T, atol=0) or values[0] <= -1e-9 * values[-1]:
            raise ValueError("`covariance` must be symmetric and positive semi-definite")


def _require_plain_model(study: "Study", *families: str) -> None:
    model, kind = study.model, study.analysis.kind
    if model.family not in families:
        raise ValueError(f"a {kind} study needs the family {' or '.join(families)}")
    for field in ("strata", "offset", "weights", "cluster", "patient", "variance"):
        if getattr(model, field) is not None:
            raise ValueError(f"remove `model.{field}`: a {kind} study takes one plain row for each patient")
    if not isinstance(study.agree_on, str):
        raise ValueError(f'in a {kind} study, `agree_on` is "model" or "target"')


def _require_linear_targets(study: "Study") -> None:
    if study.targets is None and len(study.model.terms) > limits.TARGETS:
        raise ValueError(f"list up to {limits.TARGETS} terms or combinations of interest in `targets`")
    if any(hasattr(target, "squared_norm") for target in study.targets or ()):
        raise ValueError(f"a {study.analysis.kind} study's targets are terms and their linear combinations")


Options = Annotated[
    Regression | Highdim | Tate | Maximin,
    Field(discriminator="kind"),
    BeforeValidator(lambda value: {"kind": value} if isinstance(value, str) else value),
]
