"""What analysts and operators send to the coordinator, and what it tells them."""

from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, StringConstraints, model_validator

from rifl import limits
from rifl.chain import GENESIS, HashChain
from rifl.disclosure.refusals import Refusal
from rifl.schema import Digest, Message, Name, PublicKey, StudyId
from rifl.study.durations import Duration
from rifl.study.options import KindName
from rifl.text import listing
from rifl.wire.documents import Envelope
from rifl.wire.outbound import Delay

PAGE_SIZE = 500
AUDIT_CHAIN = HashChain("audit log", separators=(",", ":"))

Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
UserRole = Literal["reader", "analyst", "operator"]  # each may do all that those before it may
StudyState = Literal[
    "open", "stalled", "recovering", "analysing", "published", "disputed", "failed", "cancelled"
]
Progress = Literal["waiting", "answered", "declined", "absent", "not_asked"]


class ApiReply(Message):
    """Unknown fields are ignored, so that a client still reads a newer coordinator."""

    model_config = ConfigDict(extra="ignore")


class Problem(ApiReply):
    """An error, as in RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """The cause and the remedy."""


class Profile(Message):
    """All that a person needs to reach and recognise a coordinator. It holds a secret."""

    format: Literal[1] = 1
    url: str = Field(pattern=r"^https://[!-~]+$")
    token: str = Field(pattern=r"^[!-~]+$", repr=False)
    authority: str | None
    """The only certificate authority to trust, in PEM form; None for the public ones."""
    coordinator_key: PublicKey

    @classmethod
    def from_file(cls, path: Path | str) -> Self:
        return cls.parse(Path(path).read_text("utf-8-sig", "replace"), f"The profile {path}")


class TokenRequest(Message):
    name: Name
    """Whose token it is. Studies and the audit log carry this name."""
    role: UserRole = "analyst"
    valid_for: Duration = "90d"
    studies: tuple[StudyId, ...] | None = Field(default=None, min_length=1, max_length=PAGE_SIZE)
    """The only studies that it can see; by default, all. Such a token cannot create one."""
    answers: bool = False
    """Lets a reader see hospitals' own answers, as the other roles do."""

    @model_validator(mode="after")
    def _limits_no_operator(self) -> Self:
        if self.studies and self.role == "operator":
            raise ValueError("an operator can make any token, so limit only a reader or analyst to `studies`")
        return self


class TokenInfo(ApiReply):
    id: Id
    name: Name
    role: UserRole
    studies: tuple[StudyId, ...] | None = None
    answers: bool
    created_at: AwareDatetime
    expires_at: AwareDatetime
    revoked_at: AwareDatetime | None = None


class NewToken(TokenInfo):
    profile: Profile
    """Shown only once: the coordinator keeps a hash of the token."""


class InvitationRequest(Message):
    site: Name
    valid_for: Duration = "7d"
    rekey: bool = False
    """Whether it may replace the key of an enrolled or revoked site."""


class InvitationInfo(ApiReply):
    id: Id
    site: Name
    rekey: bool
    expires_at: AwareDatetime


class NewInvitation(InvitationInfo):
    text: str
    """What the hospital gives to its agent. Shown only once."""


class SiteName(Message):
    site: Name


class SiteInfo(ApiReply):
    name: Name
    key: PublicKey
    enrolled_at: AwareDatetime
    last_seen: AwareDatetime
    revoked_at: AwareDatetime | None = None


class Extension(Message):
    deadline: Duration
    """The open round's new deadline, counted from now."""


class Repetition(Message):
    sites: tuple[Name, ...] | None = Field(default=None, max_length=limits.SITES)
    """By default, every site that is enrolled today."""


class StudyInfo(ApiReply):
    id: StudyId
    name: Name
    hash: Digest
    analysis: KindName
    state: StudyState
    """`stalled` is past its deadline without a quorum, and still takes answers. `recovering` waits for
    sites' records after a restore. `disputed` has a result that conflicts with what a site holds."""
    round: int
    rounds: int
    deadline: AwareDatetime
    created_by: Name
    created_at: AwareDatetime
    error: str | None = None


class SiteProgress(ApiReply):
    name: Name
    rounds: tuple[Progress, ...]
    """One for each round so far."""
    reason: Refusal | None = None
    acknowledged: bool
    """Whether the site has verified and stored its copy of the result."""
    upgrade_needed: bool = False
    """Its agent lacks a feature that the study requires, so it can neither answer nor get its copy."""
    records_wanted: bool = False
    """The study is recovering, and waits for this site."""
    disputes: bool = False
    """It holds another result of this study, or a receipt for an answer that the result leaves out."""
    delay: Delay | None = None
    """Why it has not answered, if it has said."""
    columns: tuple[Name, ...] = ()
    """The study's columns that need attention there."""

    @property
    def delay_in_words(self) -> str:
        """Empty if it has given no reason."""
        words = (self.delay or "").replace("_", " ")
        return f"{words}: {', '.join(self.columns)}" if self.columns else words

    @property
    def rounds_in_words(self) -> list[str]:
        return [
            (self.delay_in_words if progress == "waiting" else "") or progress.replace("_", " ")
            for progress in self.rounds
        ]


class ReanalysisInfo(ApiReply):
    label: Name
    state: Literal["pending", "done", "failed", "cancelled"]
    error: str | None = None


class StudyStatus(StudyInfo):
    sites: tuple[SiteProgress, ...]
    reanalyses: tuple[ReanalysisInfo, ...] = ()
    versions: tuple[StudyInfo, ...] = ()
    """If it repeats a study or has been repeated: all its versions, itself included, oldest first."""

    @property
    def comparable(self) -> list[str]:
        """The ids of the versions that have a result."""
        return [version.id for version in self.versions or [self] if version.state == "published"]

    @property
    def waiting_for(self) -> list[str]:
        return [site.name for site in self.sites if "waiting" in site.rounds]

    @property
    def delays(self) -> str:
        """What the awaited sites have said; empty if nothing."""
        delayed = [site for site in self.sites if site.delay and "waiting" in site.rounds]
        return f"{listing([f'{site.name} ({site.delay_in_words})' for site in delayed])}." if delayed else ""

    @property
    def must_upgrade(self) -> list[str]:
        return [site.name for site in self.sites if site.upgrade_needed]

    @property
    def upgrade_notice(self) -> str:
        """Empty if no site must upgrade."""
        if not self.must_upgrade:
            return ""
        return f"{listing(self.must_upgrade)} must upgrade rifl-agent to take part and to get the result."

    @property
    def recovery_notice(self) -> str:
        """Empty unless it is recovering."""
        if self.state != "recovering":
            return ""
        awaited = listing([site.name for site in self.sites if site.records_wanted])
        lacking = f"the records of {awaited}" if awaited else "an answer that is not back"
        return (
            f"The coordinator was restored from a back-up, and waits for {lacking}. "
            "If they will not come, resume the study; its result may then be disputed."
        )

    @property
    def dispute_notice(self) -> str:
        """Empty unless it is disputed."""
        if self.state != "disputed":
            return ""
        return (
            f"The result is disputed by {listing([site.name for site in self.sites if site.disputes])}: it "
            "conflicts with a result or receipt that the coordinator signed earlier. Do not rely on it. "
            "Create the study again, or re-analyse it to see what the answers here give."
        )

    @property
    def settled(self) -> bool:
        """Nothing more is expected to happen by itself."""
        busy = any(reanalysis.state == "pending" for reanalysis in self.reanalyses)
        return self.state not in ("open", "recovering", "analysing") and not busy


class StudyPage(ApiReply):
    studies: tuple[StudyInfo, ...]
    """Newest first."""
    next: StudyId | None = None
    """Sent as `before`, it gives the following page."""


class SignedResult(ApiReply):
    keys: tuple[Envelope, ...]
    result: Envelope
    """Signed by the newest of `keys`. Without the right to hospitals' answers, it is a copy like a site's."""


class AuditFilter(Message):
    """An entry must meet every field that is given."""

    site: Name | None = None
    """What a site did, and what was done to it."""
    person: Name | None = None
    """What they did, and what was done to their tokens."""
    action: Name | None = None
    """An action, as `site.revoked`, or its beginning, as `site`."""
    since: date | None = None
    until: date | None = None
    """Both days are included, in UTC."""
    search: Name | None = None
    """Text anywhere in the entry."""


class AuditEntry(ApiReply):
    number: int
    at: str
    actor: str
    action: str
    subject: str
    detail: str
    hash: str
    """SHA-256 of the compact, ASCII JSON array of the previous hash and the six fields above."""


def verify_audit(entries: Iterable[AuditEntry], earlier_head: str | None = None) -> tuple[int, str]:
    """The length and head of an unbroken log. Only a head noted earlier shows a rewritten or cut one."""
    links = (((e.number, e.at, e.actor, e.action, e.subject, e.detail), b"", e.hash) for e in entries)
    return AUDIT_CHAIN.verify(links, GENESIS if earlier_head is None else earlier_head)
