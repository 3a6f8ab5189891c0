"""Every document that can leave a hospital.

`rifl.disclosure.summaries` and `rifl.disclosure.diagnostics` list the numbers that they hold.
"""

from typing import Any, Literal

from pydantic import Field

from rifl import limits
from rifl.disclosure.diagnostics import Steps
from rifl.disclosure.refusals import Refusal
from rifl.disclosure.summaries import Baseline, Flow, Shared, Summary
from rifl.schema import Digest, Message, Name, PublicKey, RoundNumber
from rifl.wire.documents import Document, Envelope


class Note(Document):
    """The part of an answer that the sites of the next round receive."""

    KIND = "note"

    study: Digest
    round: RoundNumber
    site: Name
    content: Shared


class Reply(Message):
    """To one analysis: a summary, or a reason code."""

    refusal: Refusal | None = None
    summary: Summary | None = None
    protected: bool = False
    """Whether its numbers carry noise."""
    flow: Flow | None = None
    baseline: tuple[Baseline, ...] = Field(default=(), max_length=limits.TERMS)
    steps: Steps | None = None
    """Of imputation and weights. It also comes with the refusal `failed_diagnostics`."""


class Answer(Document):
    """All that a site sends in one round."""

    KIND = "answer"

    format: int = 2
    study: Digest
    round: RoundNumber
    site: Name
    replies: tuple[Reply, ...] = Field(min_length=1, max_length=limits.ANALYSES)
    """One for each of the study's analyses, in its order."""
    note: Envelope | None = None

    @property
    def refusal(self) -> Refusal | None:
        """The first reason, if it declines every analysis."""
        return self.replies[0].refusal if all(reply.refusal for reply in self.replies) else None

    @classmethod
    def upgraded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Format 1 held its one reply among its own fields."""
        reply = {name: fields.pop(name) for name in Reply.model_fields if name in fields}
        return fields | {"replies": [reply]}


Delay = Literal["awaiting_approval", "needs_attention"]


class Notice(Document):
    """Why a site has not yet answered an open round. It holds no number, cell or local name."""

    KIND = "notice"

    study: Digest
    round: RoundNumber
    site: Name
    sequence: int = Field(ge=1, lt=2**31)
    """It rises with each of the site's notices about this round, and the highest stands."""
    delay: Delay
    columns: tuple[Name, ...] = Field(default=(), max_length=limits.TERMS)
    """Those of the study's columns that need attention, judged on the site's whole table."""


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


class Records(Document):
    """What the coordinator signed about a study, returned since it has lost some or has asked for it."""

    KIND = "records"

    study: Digest
    site: Name
    plan: Envelope | None = None
    """Only if the coordinator does not know the study."""
    receipts: tuple[Envelope, ...] = Field(default=(), max_length=limits.ROUNDS)
    closure: Envelope | None = None
    """The one that reaches furthest."""
    site_copy: Envelope | None = None
    """Only of a result that came without a closure."""
