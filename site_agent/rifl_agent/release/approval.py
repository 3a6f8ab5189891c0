"""The decisions of people at the site. Each is bound to a study's hash and kept in the ledger."""

import os
from typing import Literal

from rifl.errors import InputError
from rifl.schema import Message
from rifl_agent.storage.site import Request, Site

Standing = Literal["awaiting approval", "held", "approved", "declined"]


class Decision(Message):
    format: Literal[1] = 1
    approved: bool
    by: str
    despite: str | None = None
    """The hold that the person saw and lifted."""


def decide(site: Site, request: Request, *, approved: bool, despite: str | None = None) -> None:
    account = f"uid {os.getuid()}" if os.name == "posix" else os.getlogin()
    decision = Decision(approved=approved, by=account, despite=despite)
    with site.store.transaction():
        site.ledger.append("decided", "decision", decision.to_bytes(), request.study_hash)
        if despite:
            site.store.hold_task(request.study_hash, despite)  # its reason may have grown since


def latest_decision(site: Site, study_hash: str) -> Decision | None:
    entries = site.ledger.find("decision", study_hash)
    return Decision.parse(entries[-1].body, "A stored decision") if entries else None


def lifted(site: Site, study_hash: str, hold: str) -> bool:
    decision = latest_decision(site, study_hash)
    return decision is not None and decision.despite == hold


def standing(site: Site, request: Request) -> Standing:
    decision = latest_decision(site, request.study_hash)
    if decision and not decision.approved:
        return "declined"
    if request.hold and not lifted(site, request.study_hash, request.hold):
        return "held"
    rules = site.config.policy.approve
    if decision or any(rule.covers(request.plan.study, site.identity.site) for rule in rules):
        return "approved"
    return "awaiting approval"


def find_request(site: Site, reference: str) -> Request:
    """By eight or more characters of the study's id or hash."""
    found = [r for r in site.requests() if refers_to(reference, r.plan.id, r.study_hash)]
    if len(found) != 1:
        raise InputError(f'No one open study matches "{reference}". `rifl-agent studies` lists their hashes.')
    return found[0]


def refers_to(reference: str, study_id: str, study_hash: str) -> bool:
    return len(reference) >= 8 and (study_id.startswith(reference) or study_hash.startswith(reference))
