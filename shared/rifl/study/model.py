"""The model that a study asks each site to fit."""

from functools import cached_property
from itertools import product
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator, model_validator

from rifl import limits
from rifl.models.families import FAMILIES
from rifl.models.family import Family
from rifl.schema import Name, describe
from rifl.study.composites import AnyOutcome, outcome_of
from rifl.study.covariates import AnyCovariate
from rifl.study.covariates.covariate import Covariate, Factor, Term
from rifl.study.covariates.number import Number
from rifl.study.outcomes import NoOutcome, Timed
from rifl.study.parts import Part, require_distinct, require_known
from rifl.study.steps import LOGISTIC_TERMS, MOST_DRAWS, Imputation, Missing, Propensity
from rifl.study.variables import Transformed, Use


def _is_a_family(name: str) -> str:
    if name not in FAMILIES:
        raise ValueError(f"write one of {', '.join(map(repr, FAMILIES))}")
    return name


FamilyName = Annotated[str, AfterValidator(_is_a_family), Field(json_schema_extra={"enum": [*FAMILIES]})]

C = TypeVar("C", bound=Covariate)

# Before a label, in `Model.variables`. No name holds a tab.
CONFOUNDER, AUXILIARY = "propensity\t", "auxiliary\t"


class Model(Part):
    family: FamilyName | None = None
    """Only a description can do without a family and its outcome."""
    outcome: AnyOutcome = Field(default=NoOutcome(), validate_default=True)
    covariates: tuple[AnyCovariate, ...] = Field(default=(), max_length=limits.HIGHDIM_TERMS)
    interactions: tuple[tuple[Name, Name], ...] = Field(default=(), max_length=limits.TERMS)
    """Pairs of covariates; their terms are named `AGE:SEX=M`."""
    ties: Literal["efron", "breslow"] = "efron"
    """Of a Cox model. Fine-Gray regression always has Breslow's."""
    strata: Name | None = None
    offset: Transformed | None = None
    weights: Name | None = None
    cluster: Name | None = None
    patient: Name | None = None
    """The column that tells patients apart, where one may have several rows."""
    estimator: Literal["bias_reduced", "ml"] = "bias_reduced"
    variance: Literal["model", "sandwich", "robust"] | None = None
    """By default, the one that is calibrated at small sites for this model."""
    missing: Missing = "drop"
    """What becomes of a row that lacks a covariate. A table says how to impute."""
    propensity: Propensity | None = None

    @property
    def distribution(self) -> Family:
        assert self.family
        return FAMILIES[self.family]

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """In the order of the design matrix, without an intercept."""
        own = {
            covariate.label: [
                Term(name, (Factor(covariate, at),)) for at, name in enumerate(covariate.term_names)
            ]
            for covariate in self.covariates
        }
        crossed = (
            Term(f"{a.name}:{b.name}", a.factors + b.factors)
            for first, second in self.interactions
            for a, b in product(own[first], own[second])
        )
        return (*(term for terms in own.values() for term in terms), *crossed)

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.terms)

    @property
    def imputation(self) -> Imputation | None:
        if isinstance(self.missing, Imputation):
            return self.missing
        return Imputation() if self.missing == "impute" else None

    @property
    def allows_for_imputing(self) -> bool:
        """Whether Rubin's variance is raised for few donors and few imputations. R's is not."""
        return self.estimator == "bias_reduced" and self.variance != "sandwich"

    @property
    def steps(self) -> dict[str, str]:
        """Those that it asks for: each one's feature, by its field."""
        asked = {"missing": self.imputation and "imputation", "propensity": self.propensity and "propensity"}
        return {field: feature for field, feature in asked.items() if feature}

    @cached_property
    def propensity_model(self) -> "Model":
        """The terms on which treatment is regressed, and whose balance is reported."""
        if self.propensity is None:
            return Model()
        others = (c for c in self.covariates if c.label != self.propensity.treatment)
        covariates = tuple(map(in_own_units, self.propensity.covariates or others))
        try:
            return Model(covariates=covariates, interactions=self.propensity.interactions)
        except ValidationError as error:
            raise ValueError(f"propensity: {describe(error)}") from None

    @property
    def propensity_fit(self) -> Literal["logistic", "lasso", "either"]:
        """With many terms and no stated `fit`, each site's size decides."""
        if self.propensity and self.propensity.fit:
            return self.propensity.fit
        return "either" if len(self.propensity_model.terms) > LOGISTIC_TERMS else "logistic"

    @cached_property
    def variables(self) -> dict[str, Covariate]:
        """Every covariate that a site reads. A step may define one otherwise, under the same label."""
        auxiliary = self.imputation.auxiliary if self.imputation else ()
        confounders = self.propensity_model.covariates if self.propensity else ()
        return {
            prefix + covariate.label: covariate
            for prefix, group in (("", self.covariates), (CONFOUNDER, confounders), (AUXILIARY, auxiliary))
            for covariate in group
        }

    def of_arm(self, arm: Covariate | None) -> "Model":
        """With the arm as its one covariate. Its steps still read the others."""
        changes: dict[str, Any] = {"covariates": (arm,) if arm else (), "interactions": ()}
        others = [covariate for covariate in self.covariates if not arm or covariate.column != arm.column]
        if self.propensity:
            if arm is None or arm.label != self.propensity.treatment:
                raise ValueError(
                    f"arm: weights compare the levels of {self.propensity.treatment!r}; name that"
                )
            confounders = self.propensity_model.covariates
            changes["propensity"] = self.propensity.model_copy(update={"covariates": confounders})
        if self.imputation:
            auxiliary = {covariate.label: covariate for covariate in (*others, *self.imputation.auxiliary)}
            changes["missing"] = self.imputation.model_copy(update={"auxiliary": (*auxiliary.values(),)})
        return self.model_copy(update=changes)

    @property
    def groupings(self) -> dict[str, str]:
        """The columns that group rows, by role."""
        roles = {"strata": self.strata, "cluster": self.cluster, "patient": self.patient}
        return {role: column for role, column in roles.items() if column}

    @property
    def response_uses(self) -> tuple[Use, ...]:
        """The columns whose values it reads, besides the covariates."""
        offset = self.offset.uses if self.offset else ()
        weights = (Use(self.weights),) if self.weights else ()
        return (*self.outcome.uses, *offset, *weights)

    @field_validator("outcome", mode="before")
    @classmethod
    def _suits_the_family(cls, given: Any, info: ValidationInfo) -> Any:
        stated = given not in (NoOutcome(), {})
        if "family" not in info.data:  # its own error is enough
            return NoOutcome()
        if info.data["family"] is None:
            if stated:
                raise ValueError(f"give the model's `family`, one of {', '.join(map(repr, FAMILIES))}")
            return NoOutcome()
        if not stated:
            raise ValueError('give one, as in { column = "DIED" }')
        return outcome_of(FAMILIES[info.data["family"]], given)

    @field_validator("covariates")
    @classmethod
    def _are_distinct(cls, covariates: tuple[Covariate, ...]) -> tuple[Covariate, ...]:
        require_distinct((covariate.label for covariate in covariates), "remove one or give it a `name`")
        return covariates

    @model_validator(mode="after")
    def _gives_each_column_one_role(self) -> Self:
        if not isinstance(self.outcome, Timed) and (self.strata or self.ties != "efron"):
            raise ValueError(
                f"remove `{'strata' if self.strata else 'ties'}`: only a time to an event has it"
            )
        if self.cluster and self.variance == "model":
            raise ValueError('remove `variance`: "model" would ignore `cluster`')
        parts = getattr(self.outcome, "any_of", [self.outcome])
        taken = {*self.outcome.sources, *(getattr(part, "time", None) for part in parts), self.strata}
        lists = {
            "covariates": self.covariates,
            "propensity.covariates": (self.propensity and self.propensity.covariates) or (),
            "missing.auxiliary": self.imputation.auxiliary if self.imputation else (),
        }
        for field, covariates in lists.items():
            for at, column in enumerate(covariate.column for covariate in covariates):
                role = "strata" if column == self.strata else "outcome"
                if column in taken and (role == "outcome" or field == "covariates"):
                    raise ValueError(f"remove `{field}[{at}]`: {column!r} is already in `{role}`")
        return self

    @model_validator(mode="after")
    def _suits_competing_risks(self) -> Self:
        if not (isinstance(self.outcome, Timed) and self.distribution.competing_risks):
            return self
        if not self.outcome.competes:
            raise ValueError('give `outcome.competing_value`; with no competing event, use family = "cox"')
        if self.outcome.entry:
            raise ValueError(f"remove `outcome.entry`: a {self.distribution.title} takes no delayed entry")
        return self

    @model_validator(mode="after")
    def _has_distinct_terms(self) -> Self:
        widths = {covariate.label: len(covariate.term_names) for covariate in self.covariates}
        for at, pair in enumerate(self.interactions):
            require_known(f"interactions[{at}]", pair, widths, "covariate")
            if pair[0] == pair[1]:
                raise ValueError(f'interactions[{at}]: name two covariates, or use transform = "square"')
        require_distinct((tuple(sorted(pair)) for pair in self.interactions), "remove one interaction")
        # Counted before any is made, since a few lines can describe millions.
        count = sum(widths.values()) + sum(widths[a] * widths[b] for a, b in self.interactions)
        if count > limits.HIGHDIM_TERMS:
            raise ValueError(
                f"{count:,} terms are more than {limits.HIGHDIM_TERMS:,}; merge levels or drop interactions"
            )
        require_distinct(self.term_names, "give one of these covariates another `name`")
        if len(longest := max(self.term_names, key=len, default="")) > limits.NAME_LENGTH:
            raise ValueError(
                f"the term {longest[:40]!r}... is over {limits.NAME_LENGTH} characters; give a short `name`"
            )
        return self

    @model_validator(mode="after")
    def _suits_its_propensity_model(self) -> Self:
        if self.propensity is None:
            return self
        own, label = {covariate.label: covariate for covariate in self.covariates}, self.propensity.treatment
        if label not in own or len(own[label].categories) != 2:
            raise ValueError(
                f"propensity.treatment: list {label!r} in the model's `covariates`, with two `levels`, "
                "the untreated first"
            )
        if self.variance == "model":
            raise ValueError(
                'remove `variance`: "model" would take propensity weights for counts of patients'
            )
        if not (confounders := self.propensity_model.covariates):
            raise ValueError('list the confounders in `propensity.covariates`, as in [{ column = "AGE" }]')
        if own[label].column in {covariate.column for covariate in confounders}:
            raise ValueError(f"propensity.covariates: {own[label].column!r} is the treatment; leave it out")
        if (terms := len(self.propensity_model.terms)) > limits.STEP_TERMS:
            raise ValueError(f"propensity: {terms:,} terms are more than {limits.STEP_TERMS:,}; list fewer")
        return self

    @model_validator(mode="after")
    def _can_be_imputed(self) -> Self:
        if self.imputation is None:
            return self
        labels = (covariate.label for covariate in self.imputation.auxiliary)
        require_distinct(labels, "remove one from `missing.auxiliary`")
        terms = len(self.terms) + len(self.propensity_model.terms)
        terms += sum(len(covariate.term_names) for covariate in self.imputation.auxiliary)
        if terms > limits.STEP_TERMS:
            raise ValueError(
                f"missing: imputation takes up to {limits.STEP_TERMS:,} terms in all and this has {terms:,}; "
                "list fewer covariates"
            )
        if self.imputation.imputations * self.imputation.sweeps * terms > MOST_DRAWS:
            raise ValueError(
                f"missing: imputations times sweeps times terms is over {MOST_DRAWS:,}; lower one"
            )
        return self


def in_own_units(covariate: C) -> C:
    """No step depends on a number's origin and scale, so their rounding must not reach one."""
    plain = {"center": 0, "scale": 1}
    return covariate.model_copy(update=plain) if isinstance(covariate, Number) else covariate
