"""The decisions of people at the site. Each is bound to a study's hash and kept in the ledger."""

from typing import Literal

from pydantic import Field

from rifl.errors import InputError
from rifl.schema import Message
from rifl.wire.messages import Task
from rifl_agent.storage.site import Request, Site

ApprovalState = Literal[
    "upgrade needed", "awaiting approval", "held", "needs attention", "approved", "declined"
]
FOR_A_PERSON = ("awaiting approval", "held", "needs attention", "upgrade needed")
NEEDS_ATTENTION = "The data cannot be read, or do not suit the study. `rifl-agent show` says what to mend."


class Decision(Message):
    format: Literal[1] = 1
    approved: bool
    by: str
    reason: str = Field(default="", max_length=2000)
    despite: str | None = None
    """The hold that the person saw and lifted."""
    data: str | None = None
    """Stands for the data and settings behind the answer that the person saw."""


def decide(site: Site, request: Request, decision: Decision, *, after: int | None = None) -> None:
    """`after` is how many decisions the person saw. A form that is sent twice then counts once."""
    with site.store.transaction():
        earlier = decisions(site, request.study_hash)
        if after is not None and after != len(earlier):
            if earlier and (earlier[-1].by, earlier[-1].approved) == (decision.by, decision.approved):
                return
            raise InputError("Someone has decided since you opened this page. Read their decision first.")
        if not any(still.study_hash == request.study_hash for still in site.requests()):
            raise InputError("This round was answered or closed a moment ago, so there is nothing to decide.")
        site.ledger.append("decided", "decision", decision.to_bytes(), request.study_hash)
        site.store.hold_task(request.study_hash, None)


def decisions(site: Site, study_hash: str) -> list[Decision]:
    return [
        Decision.parse(entry.body, "A stored decision") for entry in site.ledger.find("decision", study_hash)
    ]


def latest_decision(site: Site, study_hash: str) -> Decision | None:
    return next(reversed(decisions(site, study_hash)), None)


def has_standing_rule(site: Site, request: Request) -> bool:
    return any(rule.covers(request.plan.study, site.identity.site) for rule in site.config.policy.approve)


def standing(site: Site, request: Request) -> ApprovalState:
    if request.understood is None:
        return "upgrade needed"
    decision = latest_decision(site, request.study_hash)
    if decision and not decision.approved:
        return "declined"
    if request.hold and request.hold != NEEDS_ATTENTION:
        return "held"
    if not (decision or has_standing_rule(site, request)):
        return "awaiting approval"
    return "needs attention" if request.hold else "approved"


def find_request(site: Site, reference: str, *, closed_too: bool = False) -> Request:
    """By eight or more characters of the study's id or hash."""
    requests = {request.study_hash: request for request in site.requests()}
    whole_hash = reference if len(reference) == 64 else None
    for entry in site.ledger.find(Task.KIND, whole_hash) if closed_too else ():
        if entry.study not in requests:
            requests[entry.study] = Request.of(entry.envelope)
    found = [r for r in requests.values() if refers_to(reference, r.header.id, r.study_hash)]
    if len(found) != 1:
        raise InputError(f'No one open study matches "{reference}". `rifl-agent studies` lists their hashes.')
    return found[0]


def refers_to(reference: str, study_id: str, study_hash: str) -> bool:
    return len(reference) >= 8 and (study_id.startswith(reference) or study_hash.startswith(reference))
