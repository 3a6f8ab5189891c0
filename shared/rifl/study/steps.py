"""The steps that a model may ask for before its fit: imputation, and propensity weights."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rifl.limits import STEP_TERMS, TERMS
from rifl.schema import Name
from rifl.study.covariates import AnyCovariate
from rifl.study.parts import Part

STEP_KINDS = ("regression", "risk")  # the kinds of analysis that take them
MOST_DRAWS = 200_000  # imputations times sweeps times terms
LOGISTIC_TERMS = 100  # a propensity model may turn to the lasso above this


class Imputation(Part):
    """Multiple imputation of the covariates, by chained equations."""

    imputations: int = Field(default=20, ge=5, le=100)
    sweeps: int = Field(default=10, ge=1, le=50)
    auxiliary: tuple[AnyCovariate, ...] = Field(default=(), max_length=TERMS)
    """Further columns that predict the missing values, or their being missing."""
    most_missing: float = Field(default=0.6, gt=0, le=0.95)
    """A site that lacks a greater share of a covariate declines."""


def _read_missing(given: Any) -> Any:
    if isinstance(given, dict | Imputation):
        return Imputation.model_validate(given)
    if given not in ("drop", "impute"):
        raise ValueError('write "drop" or "impute", or how to impute, as in { imputations = 40 }')
    return given


Missing = Annotated[Literal["drop", "impute"] | Imputation, BeforeValidator(_read_missing)]


class Limits(Part):
    """A site that fails one releases its diagnostics, and no effect."""

    standardised_difference: float | None = Field(default=None, gt=0, le=10)
    """The most for any term after weighting. A site fails if it is over by more than chance."""
    effective_size: float | None = Field(default=None, gt=0, le=1e12)
    """The least in either arm."""
    equipoise: float | None = Field(default=None, gt=0, lt=1)
    """The least share of patients with a preference score between 0.3 and 0.7, but for chance."""


class Propensity(Part):
    treatment: Name
    """A covariate of the model with two levels, the untreated first."""
    weights: Literal["overlap", "ate", "att"] = "overlap"
    covariates: tuple[AnyCovariate, ...] | None = Field(default=None, min_length=1, max_length=STEP_TERMS)
    """By default, the model's other covariates."""
    interactions: tuple[tuple[Name, Name], ...] = Field(default=(), max_length=TERMS)
    fit: Literal["logistic", "lasso"] | None = None
    """By default logistic; but over 100 terms, the lasso at a site that is too small for them all."""
    limits: Limits = Limits()
