"""Every number about patients that can leave a hospital, and how each is protected."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from rifl import limits
from rifl.disclosure.refusals import Omission
from rifl.disclosure.rules import Coded, Noisy, Rule
from rifl.schema import Bounded, Message, Name, Numbers, Tagged
from rifl.study.risk import MOST_ARMS, MOST_TIMES

Count = Annotated[int, Field(ge=0, le=10**12)]
Approximate = Annotated[int, Field(ge=-1000, le=10**12)]  # unbiased noise can take a small count below zero
Moment = Annotated[float, Field(ge=-1e210, le=1e210)]
Vector = Annotated[tuple[float, ...], Field(max_length=limits.HIGHDIM_TERMS + 1)]
Matrix = Annotated[tuple[Vector, ...], Field(max_length=limits.HIGHDIM_TERMS + 1)]


class Released(Tagged):
    """One of the summaries and notes that a site can send."""

    IN_WORDS: ClassVar[str]
    """What it holds, as a data steward is told."""


class Flow(Message):
    """Patients on the way to the fit. None is a count that release 0.1.0 suppressed."""

    excluded: Noisy[Approximate | None]
    eligible: Noisy[Approximate | None]
    missing: Noisy[Approximate | None]
    heavy_loss: Noisy[bool]


class Baseline(Message):
    """One row of Table 1, among the patients fitted. None is a value that was withheld."""

    covariate: Coded[Name]
    mean: Noisy[float | None] = None
    sd: Noisy[float | None] = None
    levels: Noisy[dict[Name, Approximate | None]] = {}


class RegressionSummary(Released):
    IN_WORDS = "the numbers of patients and events, and the estimated effects with their uncertainty"

    kind: Literal["regression"] = "regression"
    n: Noisy[Count]
    events: Noisy[Count | None]
    terms: Coded[tuple[str, ...]] = Field(min_length=1, max_length=limits.TERMS)
    coef: Noisy[Vector]
    cov: Noisy[Matrix]
    omitted: Coded[dict[str, Omission]] = {}
    information: Noisy[dict[Name, Annotated[float, Field(ge=1e-100, le=1e100)]]] = Field(
        default={}, max_length=limits.TARGETS
    )
    """By target: its precision under no effect, from which its pooling weight follows."""
    proportional_hazards_p: Noisy[float | None] = Field(default=None, ge=0, le=1)


class Distribution(Message):
    """One column in one arm: counts by level, or the moments of a number."""

    missing: Noisy[Approximate]
    counts: Noisy[tuple[Approximate, ...]] = Field(default=(), max_length=limits.LEVELS)
    mean: Noisy[Moment | None] = None
    variance: Noisy[Moment | None] = None
    """Unbiased noise can take it below zero."""
    limited: Coded[bool] = False
    """Whether a few patients dominate the whole column, so that its extreme values were pulled in."""


class ArmSummary(Message):
    """None is withheld, and so is all but the size of an arm that is too small."""

    n: Noisy[Approximate]
    columns: Noisy[dict[Name, Distribution]] = Field(default={}, max_length=limits.TERMS)
    outcome: Noisy[Distribution | None] = None
    """Patients with no event, the event and a competing one; or each patient's count or measurement."""
    follow_up: Noisy[Distribution | None] = None
    """Each patient's time at risk."""


class DescriptionSummary(Released):
    IN_WORDS = (
        "how many patients each criterion excludes; and for each group, counts, averages, spreads and "
        "numbers of missing values"
    )

    kind: Literal["description"] = "description"
    n: Noisy[Count]
    excluded: Noisy[tuple[Approximate, ...]] = Field(default=(), max_length=limits.CRITERIA + 1)
    """Under the first criterion that they fail, and lastly for no time at risk."""
    arms: Noisy[tuple[ArmSummary, ...]] = Field(min_length=1, max_length=limits.LEVELS)


Verdict = Literal["fits", "absent", "unreadable", "codes", "values"]


class ColumnCheck(Message):
    verdict: Coded[Verdict]
    """Judged on the whole table, as every fault is."""
    missing: Noisy[Approximate | None] = None
    """Among the eligible patients."""


class FeasibilitySummary(Released):
    """None is a count below a minimum, or one that rests on a column which does not fit."""

    IN_WORDS = (
        "counts of eligible patients and events; and for each column, whether it is there and fits, and "
        "how much is missing"
    )

    kind: Literal["feasibility"] = "feasibility"
    columns: Noisy[dict[Name, ColumnCheck]] = Field(max_length=limits.TERMS)
    n: Noisy[Count | None] = None
    """Patients who fail no criterion."""
    complete: Noisy[Approximate | None] = None
    """Those with a value in each column that fits. The rest is of these."""
    compared: Noisy[tuple[Approximate, ...]] = Field(default=(), max_length=2)
    """Patients at the exposure's reference level, and at its own."""
    events: Noisy[Approximate | None] = None
    """Patients with any."""
    variance: Noisy[Moment | None] = None
    """Of an outcome that is a measurement."""


# The other analyses. A symmetric matrix travels as its lower triangle.
Triangle = Annotated[tuple[Numbers, ...], Field(max_length=limits.SITES + limits.TERMS)]
Size = Annotated[int, Field(ge=2, le=10**12)]
EffectiveSize = Annotated[float, Field(ge=1, le=1e12)]


class Estimate(Message):
    value: float = Field(ge=-1e25, le=1e25)
    se: float = Field(ge=1e-25, le=1e25)


class Effects(Released):
    """Estimates of the study's targets."""

    IN_WORDS = "the number of patients, and the estimated effects with their uncertainty"

    kind: Literal["effects"] = "effects"
    n: Noisy[Size]
    estimates: Noisy[dict[str, Estimate]]
    omitted: Coded[dict[str, Omission]] = {}


class ArmRisks(Message):
    """One arm's curve, as far along the study's grid as its follow-up reaches."""

    at_risk: Noisy[tuple[Approximate, ...]] = Field(max_length=MOST_TIMES + 1)
    """At time zero, and at every time of the grid."""
    followed: Noisy[tuple[EffectiveSize, ...]] = Field(max_length=MOST_TIMES)
    """The effective number whom censoring has spared, whether or not they had an event."""
    risks: Noisy[Numbers] = Field(min_length=1)
    """Unbiased noise can take them outside 0 to 1, and out of order."""
    covariance: Noisy[Triangle]
    time_lost: Noisy[Estimate | None] = None


class RiskSummary(Released):
    IN_WORDS = "for each group, its size, its risk at the study's times and the numbers still followed"

    kind: Literal["risk"] = "risk"
    n: Noisy[Annotated[int, Field(ge=1, le=10**12)]]
    arms: Noisy[tuple[ArmRisks | None, ...]] = Field(max_length=MOST_ARMS)
    """None is an arm with too few patients."""
    estimates: Noisy[dict[str, Estimate]] = {}
    omitted: Coded[dict[str, Omission]] = {}


class Slopes(Released):
    """A fitted model without its intercept. Terms that rest on too few patients are listed, and zero."""

    IN_WORDS = "a fitted model's coefficients"

    kind: Literal["slopes"] = "slopes"
    slopes: Noisy[Numbers]
    withheld: Coded[tuple[Count, ...]] = ()

    def suits(self, terms: int) -> bool:
        return len(self.slopes) == terms and max(self.withheld, default=0) < terms


class LassoSlopes(Slopes):
    """The rule for `Slopes` that are a lasso's. A slope that the lasso set to zero stays zero."""

    slopes: Annotated[Numbers, Rule(exact="which terms a lasso kept in its model (their slopes carry noise)")]


class Distances(Released):
    """This site's half of the debiased squared distance between its model and each other site's."""

    IN_WORDS = "how far this hospital's model is from each other's"

    kind: Literal["distances"] = "distances"
    halves: Noisy[dict[Name, Estimate]]


class Headcount(Released):
    IN_WORDS = "the number of patients"

    kind: Literal["headcount"] = "headcount"
    n: Noisy[Size]


class OutcomeModels(Released):
    """Coefficients, the constant first, among the treated and among the untreated."""

    IN_WORDS = "a fitted model's coefficients for each group"

    kind: Literal["outcome_models"] = "outcome_models"
    coefficients: Noisy[tuple[Numbers, Numbers]]


class TargetMeans(Released):
    """Over the target's patients: the covariates, and the gradients of each site's outcome models."""

    IN_WORDS = "the average of each covariate"

    kind: Literal["target_means"] = "target_means"
    means: Noisy[Numbers]
    gradients: Noisy[dict[Name, tuple[Numbers, Numbers]]]

    def suits(self, terms: int) -> bool:
        lengths = {len(gradient) for pair in self.gradients.values() for gradient in pair}
        return len(self.means) == terms and lengths <= {terms + 1}


class TargetMoments(Released):
    """The mean effect that each site's models predict, and the covariance of these and the means."""

    IN_WORDS = "the effect that each hospital's model predicts, averaged over these patients"

    kind: Literal["target_moments"] = "target_moments"
    n: Noisy[Size]
    differences: Noisy[dict[Name, Annotated[float, Field(ge=-1, le=1)]]]
    covariance: Noisy[Triangle]


class TreatmentEffect(Released):
    """What the site adds to the target's mean effect, and its derivative in the target's means."""

    IN_WORDS = "the estimated effect of treatment, and how well the groups overlap"

    kind: Literal["treatment_effect"] = "treatment_effect"
    n: Noisy[Size]
    estimate: Noisy[Estimate]
    sensitivity: Noisy[Numbers]
    effective_size: Noisy[EffectiveSize]
    effective_treated: Noisy[EffectiveSize]
    effective_untreated: Noisy[EffectiveSize]
    extreme_propensities: Noisy[Annotated[float, Field(ge=0, le=1)]]


class LinearModel(Released):
    IN_WORDS = "the number of patients, and a fitted model with its uncertainty"

    kind: Literal["linear_model"] = "linear_model"
    n: Noisy[Size]
    intercept: Noisy[Bounded]
    slopes: Noisy[Numbers]
    residual_variance: Noisy[Annotated[float, Field(ge=1e-50, le=1e50)]]
    covariance: Noisy[Triangle]  # of least-squares slopes; empty for a lasso
    estimates: Noisy[dict[str, Estimate]]
    omitted: Coded[dict[str, Omission]] = {}


class Loadings(Released):
    """The covariance of the covariates here, times each site's slopes."""

    IN_WORDS = "how the covariates vary together, along each hospital's model"

    kind: Literal["loadings"] = "loadings"
    n: Noisy[Size]
    vectors: Noisy[dict[Name, Numbers]]


class Population(Released):
    """The same vectors, and the sampling covariance of their products with the slopes."""

    IN_WORDS = "how the covariates vary together, along each hospital's model"

    kind: Literal["population"] = "population"
    n: Noisy[Size]
    vectors: Noisy[dict[Name, Numbers]]
    covariance: Noisy[Triangle]


class Corrections(Released):
    """The lasso's bias along each of those vectors."""

    IN_WORDS = "a correction to the fitted model"

    kind: Literal["corrections"] = "corrections"
    values: Noisy[dict[Name, Bounded]]
    covariance: Noisy[Triangle]


# A summary goes to the coordinator. What is shared goes on, through it, to the next round's sites.
Summary = Annotated[
    RegressionSummary
    | DescriptionSummary
    | RiskSummary
    | FeasibilitySummary
    | (Effects | Distances)
    | (Headcount | TargetMoments | TreatmentEffect)
    | (LinearModel | Population | Corrections),
    Field(discriminator="kind"),
]
Shared = Annotated[Slopes | OutcomeModels | TargetMeans | Loadings, Field(discriminator="kind")]
