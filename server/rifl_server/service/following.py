"""Where each site stands, in the consortium and in a study."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from rifl import rounds
from rifl.study.features import FEATURES
from rifl.wire import feature_list
from rifl.wire.api import SiteProgress, StudyStatus
from rifl_server.service import lifecycle, names
from rifl_server.store.database import Database
from rifl_server.store.tables import sites

SILENCE = timedelta(minutes=5)  # an agent that runs is heard every half minute

# The most pressing first.
SITE_STATES = ("silent", "must upgrade", "online", "revoked")
STANDINGS = (
    "must upgrade",
    "needs attention",
    "silent",
    "awaiting approval",
    "waiting",
    "absent",
    "not needed",
    "declined",
    "answered",
    "not asked",
)


@dataclass(frozen=True)
class Member:
    name: str
    key: str
    enrolled_at: datetime
    last_seen: datetime
    is_silent: bool
    is_outdated: bool
    """It lacks a feature that some study may require."""
    is_revoked: bool

    @property
    def state(self) -> str:
        if self.is_revoked:
            return "revoked"
        return "silent" if self.is_silent else "must upgrade" if self.is_outdated else "online"


@dataclass(frozen=True)
class Participant:
    member: Member
    progress: SiteProgress
    state: str


@dataclass(frozen=True)
class Round:
    asked: int
    replied: int
    needed: int | None
    """How many more replies its quorum needs; None if the awaited sites are too few to make it."""


def members(db: Database) -> list[Member]:
    """By name."""
    with db.read() as tx:
        rows = tx.execute(select(sites)).all()
    current = {own for own in {row.features for row in rows} if {*feature_list.split(own)} >= FEATURES}
    heard = (datetime.now(UTC) - SILENCE).timestamp()
    found = (
        Member(
            row.name,
            row.key,
            datetime.fromtimestamp(row.enrolled_at, UTC),
            datetime.fromtimestamp(row.last_seen, UTC),
            row.last_seen < heard,
            row.features not in current,
            row.revoked_at is not None,
        )
        for row in rows
    )
    return sorted(found, key=lambda member: names.in_order(member.name))


def participants(db: Database, study: StudyStatus) -> list[Participant]:
    """The most pressing first."""
    own = {site.name: site for site in study.sites}
    found = (
        Participant(m, own[m.name], _standing(study, own[m.name], m)) for m in members(db) if m.name in own
    )
    return sorted(found, key=lambda one: STANDINGS.index(one.state))


def open_round(db: Database, study: StudyStatus) -> Round:
    with db.read() as tx:
        plan, earlier = lifecycle.plan_of(tx, study.id), lifecycle.before_round(tx, study.id, study.round)
    replied = [site.name for site in study.sites if site.rounds[-1] in ("answered", "declined")]
    awaited = study.waiting_for

    def suffice(more: int) -> bool:
        return rounds.quorum_holds(plan.study, plan.roster, earlier, replied + awaited[:more])

    needed = bisect_left(range(len(awaited) + 1), True, key=suffice)
    asked = sum(site.rounds[-1] != "not_asked" for site in study.sites)
    return Round(asked, len(replied), needed if needed <= len(awaited) else None)


def _standing(study: StudyStatus, site: SiteProgress, member: Member) -> str:
    last = next((progress for progress in reversed(site.rounds) if progress != "not_asked"), "not_asked")
    if study.state == "cancelled" and site.rounds[-1] == "absent" and not member.is_revoked:
        return "not needed"
    if last != "waiting":
        return last.replace("_", " ")
    if site.upgrade_needed:
        return "must upgrade"
    return site.delay.replace("_", " ") if site.delay else "silent" if member.is_silent else "waiting"
