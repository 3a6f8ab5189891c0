"""Everything that can leave a hospital. Text fields hold only codes, or words from the study itself."""

from typing import Annotated, Literal

from pydantic import Field

from rifl import limits
from rifl.schema import Digest, Message, Name, PublicKey, RoundNumber
from rifl.wire.documents import Document, Envelope

Count = Annotated[int, Field(ge=0, le=10**12)]
Vector = Annotated[tuple[float, ...], Field(max_length=limits.HIGHDIM_TERMS + 1)]
Matrix = Annotated[tuple[Vector, ...], Field(max_length=limits.HIGHDIM_TERMS + 1)]

Refusal = Literal[
    "too_few_patients",
    "too_few_events",
    "too_many_terms",
    "constant_covariate",
    "rare_terms",
    "no_overlap",
    "collinear",
    "separation",
    "small_cell",
    "not_converged",
    "invalid_time",
    "bad_data",
    "data_changed",
    "unknown_dataset",
    "not_permitted",
    "not_approved",
    "invalid_request",
    "internal_error",
]
Omission = Literal["level_absent", "reference_absent", "too_few_patients", "collinear", "separation"]


class Flow(Message):
    """Patients on the way to the fit. None is a suppressed count."""

    excluded: Count | None
    eligible: Count | None
    missing: Count | None
    heavy_loss: bool


class Baseline(Message):
    """One covariate among the patients fitted. None is a suppressed value."""

    covariate: Name
    mean: float | None = None
    sd: float | None = None
    levels: dict[Name, Count | None] = {}


class RegressionSummary(Message):
    kind: Literal["regression"] = "regression"
    n: Count
    events: Count | None
    terms: tuple[str, ...] = Field(min_length=1, max_length=limits.TERMS)
    coef: Vector
    cov: Matrix
    omitted: dict[str, Omission] = {}
    proportional_hazards_p: float | None = Field(default=None, ge=0, le=1)


# The other analyses. A symmetric matrix travels as its lower triangle.
Number = Annotated[float, Field(ge=-1e50, le=1e50)]
Numbers = Annotated[tuple[Number, ...], Field(max_length=limits.HIGHDIM_TERMS + 1)]
Triangle = Annotated[tuple[Numbers, ...], Field(max_length=limits.SITES + limits.TERMS)]
Size = Annotated[int, Field(ge=2, le=10**12)]
EffectiveSize = Annotated[float, Field(ge=1, le=1e12)]


class Estimate(Message):
    value: float = Field(ge=-1e25, le=1e25)
    se: float = Field(ge=1e-25, le=1e25)


class Effects(Message):
    """Estimates of the study's targets."""

    kind: Literal["effects"] = "effects"
    n: Size
    estimates: dict[str, Estimate]
    omitted: dict[str, Omission] = {}


class Slopes(Message):
    """A fitted model without its intercept. Terms that rest on too few patients are listed, and zero."""

    kind: Literal["slopes"] = "slopes"
    slopes: Numbers
    withheld: tuple[Count, ...] = ()


class Distances(Message):
    """This site's half of the debiased squared distance between its model and each other site's."""

    kind: Literal["distances"] = "distances"
    halves: dict[Name, Estimate]


class Headcount(Message):
    kind: Literal["headcount"] = "headcount"
    n: Size


class OutcomeModels(Message):
    """Coefficients, the constant first, among the treated and among the untreated."""

    kind: Literal["outcome_models"] = "outcome_models"
    coefficients: tuple[Numbers, Numbers]


class TargetMeans(Message):
    """Over the target's patients: the covariates, and the gradients of each site's outcome models."""

    kind: Literal["target_means"] = "target_means"
    means: Numbers
    gradients: dict[Name, tuple[Numbers, Numbers]]


class TargetMoments(Message):
    """The mean effect that each site's models predict, and the covariance of these and the means."""

    kind: Literal["target_moments"] = "target_moments"
    n: Size
    differences: dict[Name, Annotated[float, Field(ge=-1, le=1)]]
    covariance: Triangle


class TreatmentEffect(Message):
    """What the site adds to the target's mean effect, and its derivative in the target's means."""

    kind: Literal["treatment_effect"] = "treatment_effect"
    n: Size
    estimate: Estimate
    sensitivity: Numbers
    effective_size: EffectiveSize
    effective_treated: EffectiveSize
    effective_untreated: EffectiveSize
    extreme_propensities: float = Field(ge=0, le=1)


class LinearModel(Message):
    kind: Literal["linear_model"] = "linear_model"
    n: Size
    intercept: Number
    slopes: Numbers
    residual_variance: float = Field(ge=1e-50, le=1e50)
    covariance: Triangle  # of least-squares slopes; empty for a lasso
    estimates: dict[str, Estimate]
    omitted: dict[str, Omission] = {}


class Loadings(Message):
    """The covariance of the covariates here, times each site's slopes."""

    kind: Literal["loadings"] = "loadings"
    n: Size
    vectors: dict[Name, Numbers]


class Population(Message):
    """The same vectors, and the sampling covariance of their products with the slopes."""

    kind: Literal["population"] = "population"
    n: Size
    vectors: dict[Name, Numbers]
    covariance: Triangle


class Corrections(Message):
    """The lasso's bias along each of those vectors."""

    kind: Literal["corrections"] = "corrections"
    values: dict[Name, Number]
    covariance: Triangle


# A summary goes to the coordinator. What is shared goes on, through it, to the next round's sites.
Summary = Annotated[
    RegressionSummary
    | (Effects | Distances)
    | (Headcount | TargetMoments | TreatmentEffect)
    | (LinearModel | Population | Corrections),
    Field(discriminator="kind"),
]
Shared = Annotated[Slopes | OutcomeModels | TargetMeans | Loadings, Field(discriminator="kind")]


class Note(Document):
    """The part of an answer that the sites of the next round receive."""

    KIND = "note"

    study: Digest
    round: RoundNumber
    site: Name
    content: Shared


class Answer(Document):
    """A site's one reply to one round: a summary, or a reason code."""

    KIND = "answer"

    study: Digest
    round: RoundNumber
    site: Name
    refusal: Refusal | None = None
    summary: Summary | None = None
    flow: Flow | None = None
    baseline: tuple[Baseline, ...] = Field(default=(), max_length=limits.TERMS)
    note: Envelope | None = None


class Enrolment(Document):
    """Signed by the site's new key."""

    KIND = "enrolment"

    secret: str = Field(max_length=100)
    public_key: PublicKey


class KeyChange(Document):
    """Signed by the old key and the new."""

    KIND = "key-change"

    old_key: PublicKey
    new_key: PublicKey


class Acknowledgement(Document):
    """The site has verified and stored its copy of a result."""

    KIND = "acknowledgement"

    study: Digest
    site: Name
