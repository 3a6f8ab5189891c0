"""All that sites send, over the network or by hand.

Requests that arrive together share one transaction and so one write to disk. Every step therefore
checks before it writes: a refusal leaves nothing behind, and does not touch its neighbours.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, bindparam, select

from rifl import limits, rounds
from rifl.errors import InputError, RefusedError, RiflError, TrustError
from rifl.wire import feature_list, keys
from rifl.wire.api import SiteName
from rifl.wire.documents import Envelope
from rifl.wire.http import RequestSignature
from rifl.wire.messages import Parcel
from rifl.wire.outbound import Acknowledgement, Answer, Enrolment, KeyChange, Notice, Records
from rifl_server import shapes
from rifl_server.service import identity, lifecycle, membership, receipts, recovery
from rifl_server.service.access import not_recognised
from rifl_server.service.membership import ENROLLED
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import assignments, members, nonces, sessions, sites, studies, tokens

# A receipt, the sender's name, the refusal, or nothing for an answer that is set aside.
UploadResult = Envelope | SiteName | RiflError | None
REFUSALS = (InputError, TrustError, RefusedError)
LISTED_SECONDS = 90 * 86400  # after a token expires; each single sign-on leaves one
SEEN_SECONDS = 10  # requests that follow each other closely write the last-seen time once

_SENDERS = select(sites.c.key, sites.c.name, sites.c.last_seen, sites.c.features).where(
    sites.c.key.in_(bindparam("keys")), ENROLLED
)
_SPENT = select(nonces.c.nonce).where(nonces.c.nonce.in_(bindparam("nonces")))
_SEEN = sites.update().where(sites.c.name.in_(bindparam("names"))).values(last_seen=bindparam("now"))
_ASSIGNMENTS = (
    select(
        studies.c.hash,
        studies.c.state.label("study_state"),
        assignments.c.round,
        assignments.c.site,
        assignments.c.study,
        assignments.c.state,
        assignments.c.digest,
        assignments.c.mark,
        assignments.c.receipt,
    )
    .join_from(studies, assignments)
    .where(studies.c.hash.in_(bindparam("hashes")), assignments.c.site.in_(bindparam("names")))
)


@dataclass(frozen=True)
class SignedRequest:
    """A request whose signature holds. Its key and nonce are yet to be checked."""

    signature: RequestSignature
    document: Envelope | None = None

    @property
    def nonce(self) -> str:
        return self.signature.key[:16] + self.signature.nonce


def receive(db: Database, requests: Sequence[SignedRequest]) -> list[UploadResult]:
    now = time.time()
    outcomes: dict[int, UploadResult] = {}
    answers: dict[int, tuple[str, Envelope]] = {}
    with db.write() as tx:
        senders = {
            row.key: row for row in tx.execute(_SENDERS, {"keys": [r.signature.key for r in requests]})
        }
        spent = set(tx.scalars(_SPENT, {"nonces": [request.nonce for request in requests]}))
        fresh, seen = [], set()
        for index, request in enumerate(requests):
            key, document, sender = (
                request.signature.key,
                request.document,
                senders.get(request.signature.key),
            )
            features = feature_list.join(request.signature.features)
            try:
                if request.nonce in spent:
                    raise not_recognised()
                if sender and sender.features != features:
                    membership.set_features(tx, sender.name, features)
                if document and document.holds(Enrolment):
                    outcomes[index] = SiteName(site=membership.enrol(tx, document, features, key=key))
                elif sender is None:
                    outcomes[index] = SiteName(site=membership.repeated_key_change(tx, key, document))
                elif document and document.holds(Answer):
                    answers[index] = (sender.name, document)
                else:
                    outcomes[index] = _apply(tx, sender.name, key, document)
            except REFUSALS as refusal:
                outcomes[index] = refusal
                if sender is None or request.nonce in spent:
                    continue  # strangers cannot make the database grow
            spent.add(request.nonce)
            fresh.append({"nonce": request.nonce, "created": request.signature.created})
            if sender and now - sender.last_seen > SEEN_SECONDS:
                seen.add(sender.name)
        if fresh:
            tx.execute(nonces.insert(), fresh)
        if seen:
            tx.execute(_SEEN, {"names": list(seen), "now": now})
        if answers:
            outcomes |= zip(answers, _accept(tx, list(answers.values())), strict=True)
    return [outcomes[index] for index in range(len(requests))]


def carry_in(db: Database, parcel: Parcel) -> list[UploadResult]:
    """A parcel's documents, in order. Their own signatures stand in for signed requests."""
    features = feature_list.join(parcel.features)
    with db.write() as tx:
        membership.set_features(tx, parcel.site, features)
    outcomes: list[UploadResult] = []
    for document in parcel.documents:
        try:
            with db.write() as tx:
                outcomes.append(_carried(tx, parcel.site, features, document))
        except REFUSALS as refusal:
            outcomes.append(refusal)
    return outcomes


def delete_expired(db: Database) -> None:
    """A nonce is kept until its request would be too old even for a replica whose clock is behind."""
    with db.write() as tx:
        tx.execute(nonces.delete().where(nonces.c.created < time.time() - 3 * limits.CLOCK_SKEW_SECONDS))
        tx.execute(sessions.delete().where(sessions.c.expires_at < time.time()))
        tx.execute(tokens.delete().where(tokens.c.expires_at < time.time() - LISTED_SECONDS))


def _carried(tx: Transaction, site: str, features: str, document: Envelope) -> UploadResult:
    if document.holds(Enrolment):
        return SiteName(site=membership.enrol(tx, document, features, site=site))
    key = tx.scalar(select(sites.c.key).where(sites.c.name == site, ENROLLED))
    if key is None:
        raise RefusedError(f"{site} is not enrolled, or is revoked. Invite it first.", 401)
    outcome = (
        _accept(tx, [(site, document)])[0] if document.holds(Answer) else _apply(tx, site, key, document)
    )
    if isinstance(outcome, RiflError):
        raise outcome
    tx.execute(_SEEN, {"names": [site], "now": time.time()})
    return outcome


def _apply(tx: Transaction, site: str, key: str, document: Envelope | None) -> SiteName:
    if document and document.holds(KeyChange):
        membership.change_key(tx, site, document)
    elif document and document.holds(Notice):
        _note_delay(tx, site, keys.verify(document, Notice, key))
    elif document and document.holds(Records):
        recovery.take_records(tx, site, keys.verify(document, Records, key))
    elif document:
        _acknowledge(tx, site, keys.verify(document, Acknowledgement, key))
    return SiteName(site=site)


def _note_delay(tx: Transaction, site: str, notice: Notice) -> None:
    own = (assignments.c.round == notice.round) & (assignments.c.site == site)
    query = select(assignments.c.study, assignments.c.state, assignments.c.notice).join(studies)
    found = tx.execute(query.where(own, studies.c.hash == notice.study)).first()
    if found is None or notice.site != site:
        raise _not_asked()
    if not set(notice.columns) <= set(lifecycle.plan_of(tx, found.study).study.columns_at(site)):
        raise InputError("A notice may name only the study's own columns.")
    if found.state != "waiting" or (found.notice and Notice.read(found.notice).sequence >= notice.sequence):
        return  # parcels repeat notices
    latest = assignments.update().where(own, assignments.c.study == found.study)
    tx.execute(latest.values(notice=notice.to_bytes().decode()))
    if notice.delay == "needs_attention":
        tx.record(site, "site.needs_attention", found.study, ", ".join(notice.columns))


def _acknowledge(tx: Transaction, site: str, acknowledgement: Acknowledgement) -> None:
    query = select(studies.c.id, studies.c.state, members.c.acknowledged).join_from(studies, members)
    found = tx.execute(query.where(studies.c.hash == acknowledgement.study, members.c.site == site)).first()
    if found is None or acknowledgement.site != site:
        raise _not_asked()
    if found.state not in lifecycle.WITH_RESULT:
        raise RefusedError("The study has no result to acknowledge. Fetch the inbox again.", 409)
    if not found.acknowledged:
        own = members.update().where(members.c.study == found.id, members.c.site == site)
        tx.execute(own.values(acknowledged=True))
        lifecycle.notify(tx, [site])
        tx.record(site, "copy.acknowledged", found.id)


def _accept(tx: Transaction, uploads: Sequence[tuple[str, Envelope]]) -> list[UploadResult]:
    read = [_read(envelope) for _, envelope in uploads]
    hashes = {answer.study for answer in read if isinstance(answer, Answer)}
    found = tx.execute(_ASSIGNMENTS, {"hashes": list(hashes), "names": list({site for site, _ in uploads})})
    assigned = {(assignment.hash, assignment.round, assignment.site): assignment for assignment in found}
    signer = identity.signer(tx)
    rows: dict[tuple[str, int, str], dict[str, Any]] = {}
    outcomes: list[UploadResult] = []
    for (site, envelope), answer in zip(uploads, read, strict=True):
        try:
            if isinstance(answer, InputError):
                raise answer
            if (assignment := assigned.get(slot := (answer.study, answer.round, site))) is None:
                raise _not_asked()
            if assignment.state == "waiting" and assignment.mark is None and slot not in rows:
                _check(tx, assignment, envelope)
                if assignment.study_state == recovery.RECOVERING:
                    rows[slot] = receipts.set_aside(assignment.study, envelope, answer)
                else:
                    rows[slot] = receipts.accepted(signer, assignment.study, envelope, answer)
            outcomes.append(_receipt(rows.get(slot) or assignment._asdict(), envelope))
        except REFUSALS as refusal:
            outcomes.append(refusal)
    if rows:
        receipts.store(tx, list(rows.values()))
        lifecycle.advance(tx, {row["in_study"] for row in rows.values()})
        if held := {row["in_study"] for row in rows.values() if not row["digest"]}:
            recovery.settle(tx, held)
    return outcomes


def _read(envelope: Envelope) -> Answer | InputError:
    try:
        if (answer := envelope.unverified(Answer)).note:
            shapes.require_plain(answer.note.payload)
        return answer
    except InputError as error:
        return error


def _check(tx: Transaction, assignment: Row[*tuple[Any, ...]], envelope: Envelope) -> None:
    plan = lifecycle.plan_of(tx, assignment.study)
    earlier = lifecycle.before_round(tx, assignment.study, assignment.round)
    rounds.open_answer(envelope, assignment.site, plan, assignment.hash, earlier)


def _receipt(assignment: dict[str, Any], envelope: Envelope) -> Envelope | None:
    if assignment["mark"] is None:
        raise RefusedError("The round is closed or the study cancelled, so the answer was not used.", 409)
    if assignment["digest"] == envelope.digest:
        return Envelope.model_validate_json(assignment["receipt"])
    if assignment["digest"] is None and assignment["mark"] == envelope.mark:
        return None
    raise RefusedError("This site has already given another answer to this round, which stands.", 409)


def _not_asked() -> RefusedError:
    """The same whether the study exists or not."""
    return RefusedError("No such study and round has asked this site. Fetch the inbox again.", 403)
