"""What the coordinator sends to sites, and where sites send what `outbound` lists."""

import base64
import binascii
from typing import Any, ClassVar, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field

from rifl import limits
from rifl.errors import InputError
from rifl.schema import Digest, Message, Name, PublicKey, RoundNumber, StudyId
from rifl.study.study import Study
from rifl.wire.documents import Document, Envelope, Mark, format_of
from rifl.wire.feature_list import FeatureList
from rifl.wire.outbound import Acknowledgement, Answer, Enrolment, KeyChange, Notice, Records

INBOX_PATH = "/v1/site/inbox"
DELIVERIES_PATH = "/v1/site/deliveries"
UPLOAD_PATHS = {
    Enrolment.KIND: "/v1/enrolments",
    Answer.KIND: "/v1/site/answers",
    Acknowledgement.KIND: "/v1/site/acknowledgements",
    KeyChange.KIND: "/v1/site/keys",
    Notice.KIND: "/v1/site/notices",
    Records.KIND: "/v1/site/records",
}


class Invitation(Message):
    """A single-use secret, with what the agent needs to recognise the coordinator."""

    PREFIX: ClassVar[str] = "rifl-invitation:"

    format: Literal[1] = 1
    site: Name
    url: str = Field(pattern=r"^https://[!-~]+$")
    authority: str | None
    """The only certificate authority to trust, in PEM form; None for the public ones."""
    coordinator_key: PublicKey
    secret: str

    def to_text(self) -> str:
        return self.PREFIX + base64.urlsafe_b64encode(self.to_bytes()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        encoded = "".join(text.split()).removeprefix(cls.PREFIX)  # mail clients wrap long lines
        try:
            return cls.model_validate_json(base64.urlsafe_b64decode(encoded))
        except (binascii.Error, ValueError):
            raise InputError(
                "This is not a whole invitation. Copy all of it, or ask for a new one."
            ) from None


class PlanHeader(Document):
    """The part of a plan that every release can read, whatever its format."""

    model_config = ConfigDict(extra="ignore")

    KIND = "plan"

    format: int = 2
    id: StudyId
    name: Name
    asked_by: Name | None = None
    """Whose token created the study. Format 1 does not say."""
    roster: dict[Name, PublicKey] = Field(max_length=limits.SITES)
    """A site signs its answers with the key that it had here, even after it has rotated."""
    requires: tuple[Name, ...] = ()
    """The features that an agent needs to run the study."""

    @classmethod
    def upgraded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"name": fields["study"]["name"]}

    @classmethod
    def of(cls, plan: Envelope) -> "PlanHeader":
        return PlanHeader.read(plan.payload, min(format_of(plan.payload), cls.newest_format()))


class Plan(PlanHeader):
    """A study once frozen. The digest of its envelope is the study's hash."""

    model_config = ConfigDict(extra="forbid")

    study: Study
    seed: int
    created_at: AwareDatetime


class Task(Document):
    """The request of one round."""

    model_config = ConfigDict(extra="ignore")

    KIND = "task"

    plan: Envelope
    round: RoundNumber
    deadline: AwareDatetime
    notes: tuple[Envelope, ...] = ()
    """The signed notes of the previous round."""


class Receipt(Document):
    """Proof that the coordinator accepted an answer while its round was open."""

    model_config = ConfigDict(extra="ignore")

    KIND = "receipt"

    study: Digest
    round: RoundNumber
    site: Name
    answer: Digest


class Closure(Document):
    """Which answers a study closed with. From it, a restored coordinator reaches the same result again."""

    model_config = ConfigDict(extra="ignore")

    KIND = "closure"

    study: Digest
    rounds: tuple[tuple[Mark, ...], ...] = Field(min_length=1, max_length=limits.ROUNDS)
    """For each round that has closed, the `Envelope.mark` of every answer, sorted."""
    result: Digest | None = None
    disputed: bool = False
    """A site has shown that this result conflicts with what the coordinator signed before."""


class Authority(Document):
    """The coordinator's own certificate authority, which from now on is the only one to trust."""

    model_config = ConfigDict(extra="ignore")

    KIND = "authority"

    number: int
    """It rises with each, so that an old one cannot be put back."""
    certificate: str


class Holding(Message):
    """What the coordinator has of one study, for one site."""

    model_config = ConfigDict(extra="ignore")

    round: int
    answers: tuple[Mark, ...] = ()
    """The site's own, by the start of their digests."""
    result: Mark | None = None


class Bundle(Message):
    """All that is needed to recompute a result offline."""

    format: Literal[1] = 1
    keys: tuple[Envelope, ...]
    plan: Envelope
    answers: tuple[Envelope, ...]
    result: Envelope


class Delivery(Message):
    model_config = ConfigDict(extra="ignore")

    site_copy: Envelope
    bundle: Bundle | None = None
    """Only where the study shares estimates."""


def _is_unused(value: object) -> bool:
    """Such a field is left out, since release 0.1.0 refuses an inbox with any that it does not know."""
    return value in (None, ())


class Inbox(Message):
    """All that awaits one site. Tasks and site copies are signed by the newest of `keys`."""

    model_config = ConfigDict(extra="ignore")

    format: Literal[1] = 1
    keys: tuple[Envelope, ...]
    site_key: PublicKey | None = None
    """The key by which the coordinator now knows the site."""
    tasks: tuple[Envelope, ...] = ()
    """Open rounds that the site has not answered."""
    deliveries: tuple[Delivery, ...] = ()
    """Results that the site has not acknowledged."""
    large_deliveries: tuple[Digest, ...] = Field(default=(), exclude_if=_is_unused)
    """The studies whose deliveries are fetched one by one, so that they cannot hold up the rest."""
    closures: tuple[Envelope, ...] = Field(default=(), exclude_if=_is_unused)
    """For the deliveries, and for tasks after a first round."""
    holdings: dict[Mark, Holding] | None = Field(default=None, exclude_if=_is_unused)
    """By the start of each study's hash. Given on connecting, so that the site can return what is lost."""
    authority: Envelope | None = Field(default=None, exclude_if=_is_unused)
    """Given on connecting, if the coordinator's has ever changed."""
    records_wanted: tuple[Digest, ...] = Field(default=(), exclude_if=_is_unused)
    """The studies that wait for this site's records."""
    receipts: tuple[Envelope, ...] = ()
    """For answers that were carried or set aside, in each study that the site has not acknowledged."""
    cursor: str = Field(default="", pattern=r"^[0-9a-f]{0,64}$")
    """Sent back as `after`, it makes the next poll wait for a change."""


class Parcel(Message):
    """A site's uploads, carried by hand."""

    format: Literal[1] = 1
    site: Name
    documents: tuple[Envelope, ...] = Field(max_length=1000)
    features: FeatureList = ()
