"""Everything that can leave a hospital. Text fields hold only codes, or words from the study itself."""

from typing import Annotated, Literal

from pydantic import Field

from rifl import limits
from rifl.protocol.documents import Digest, Document, Envelope, Message, Name, PublicKey, RoundNumber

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


class HalfSampleSlopes(Message):
    kind: Literal["half_sample_slopes"] = "half_sample_slopes"
    slopes: Vector


Summary = Annotated[RegressionSummary, Field(discriminator="kind")]  # goes to the coordinator
Shared = Annotated[HalfSampleSlopes, Field(discriminator="kind")]  # goes on to other sites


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
