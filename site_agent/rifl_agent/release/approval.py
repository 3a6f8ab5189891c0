"""The decisions of people at the site. Each is bound to a study's hash and kept in the ledger."""

import os
from typing import Literal

from rifl.errors import InputError
from rifl.schema import Message
from rifl.wire.messages import Task
from rifl_agent.storage.site import Request, Site

ApprovalState = Literal[
    "upgrade needed", "awaiting approval", "held", "needs attention", "approved", "declined"
]
NEEDS_ATTENTION = "The data cannot be read, or do not suit the study. `rifl-agent show` says what to mend."


class Decision(Message):
    format: Literal[1] = 1
    approved: bool
    by: str
    despite: str | None = None
    """The hold that the person saw and lifted."""
    data: str | None = None
    """Stands for the data and settings behind the answer that the person saw."""


def decide(
    site: Site, request: Request, *, approved: bool, data: str | None = None, despite: str | None = None
) -> None:
    account = f"uid {os.getuid()}" if os.name == "posix" else os.getlogin()
    decision = Decision(approved=approved, by=account, despite=despite, data=data)
    with site.store.transaction():
        site.ledger.append("decided", "decision", decision.to_bytes(), request.study_hash)
        site.store.hold_task(request.study_hash, None)


def latest_decision(site: Site, study_hash: str) -> Decision | None:
    entries = site.ledger.find("decision", study_hash)
    return Decision.parse(entries[-1].body, "A stored decision") if entries else None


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
    for entry in site.ledger.find(Task.KIND) if closed_too else ():
        if entry.study not in requests:
            requests[entry.study] = Request.of(entry.envelope)
    found = [r for r in requests.values() if refers_to(reference, r.header.id, r.study_hash)]
    if len(found) != 1:
        raise InputError(f'No one open study matches "{reference}". `rifl-agent studies` lists their hashes.')
    return found[0]


def refers_to(reference: str, study_id: str, study_hash: str) -> bool:
    return len(reference) >= 8 and (study_id.startswith(reference) or study_hash.startswith(reference))
