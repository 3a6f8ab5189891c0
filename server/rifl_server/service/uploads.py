"""All that sites send, over the network or by hand.

Requests that arrive together share one transaction and so one write to disk. Every step therefore
checks before it writes: a refusal leaves nothing behind, and does not touch its neighbours.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, bindparam, select

from rifl import limits
from rifl.analyses import rounds
from rifl.errors import InputError, RefusedError, RiflError, TrustError
from rifl.wire import keys
from rifl.wire.api import SiteName
from rifl.wire.documents import Envelope
from rifl.wire.http import Claim
from rifl.wire.messages import Parcel, Receipt
from rifl.wire.outbound import Acknowledgement, Answer, Enrolment, KeyChange
from rifl_server.service import course, identity, membership
from rifl_server.service.access import not_recognised
from rifl_server.service.membership import ENROLLED
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import members, nonces, seats, sessions, sites, studies

Outcome = Envelope | SiteName | RiflError  # a receipt, the sender's name, or the refusal
REFUSALS = (InputError, TrustError, RefusedError)
SEEN_SECONDS = 10  # requests that follow each other closely write the last-seen time once

_SENDERS = select(sites.c.key, sites.c.name, sites.c.last_seen).where(
    sites.c.key.in_(bindparam("keys")), ENROLLED
)
_SPENT = select(nonces.c.nonce).where(nonces.c.nonce.in_(bindparam("nonces")))
_SEEN = sites.update().where(sites.c.name.in_(bindparam("names"))).values(last_seen=bindparam("now"))
_SEATS = (
    select(
        studies.c.hash,
        seats.c.round,
        seats.c.site,
        seats.c.study,
        seats.c.state,
        seats.c.digest,
        seats.c.receipt,
    )
    .join_from(studies, seats)
    .where(studies.c.hash.in_(bindparam("hashes")), seats.c.site.in_(bindparam("names")))
)
_FILL_SEAT = seats.update().where(
    seats.c.study == bindparam("in_study"),
    seats.c.round == bindparam("in_round"),
    seats.c.site == bindparam("of"),
)


@dataclass(frozen=True)
class SignedRequest:
    """A request whose signature holds. Its key and nonce are yet to be checked."""

    claim: Claim
    document: Envelope | None = None

    @property
    def nonce(self) -> str:
        return self.claim.key[:16] + self.claim.nonce


def receive(db: Database, requests: Sequence[SignedRequest]) -> list[Outcome]:
    now = time.time()
    outcomes: dict[int, Outcome] = {}
    answers: dict[int, tuple[str, Envelope]] = {}
    with db.write() as tx:
        senders = {row.key: row for row in tx.execute(_SENDERS, {"keys": [r.claim.key for r in requests]})}
        spent = set(tx.scalars(_SPENT, {"nonces": [request.nonce for request in requests]}))
        fresh, seen = [], set()
        for index, request in enumerate(requests):
            key, document, sender = request.claim.key, request.document, senders.get(request.claim.key)
            try:
                if request.nonce in spent:
                    raise not_recognised()
                if document and document.holds(Enrolment):
                    outcomes[index] = SiteName(site=membership.enrol(tx, document, key=key))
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
            fresh.append({"nonce": request.nonce, "created": request.claim.created})
            if sender and now - sender.last_seen > SEEN_SECONDS:
                seen.add(sender.name)
        if fresh:
            tx.execute(nonces.insert(), fresh)
        if seen:
            tx.execute(_SEEN, {"names": list(seen), "now": now})
        if answers:
            outcomes |= zip(answers, _accept(tx, list(answers.values())), strict=True)
    return [outcomes[index] for index in range(len(requests))]


def carry_in(db: Database, parcel: Parcel) -> list[Outcome]:
    """A parcel's documents, in order. Their own signatures stand in for signed requests."""
    outcomes: list[Outcome] = []
    for document in parcel.documents:
        try:
            with db.write() as tx:
                outcomes.append(_carried(tx, parcel.site, document))
        except REFUSALS as refusal:
            outcomes.append(refusal)
    return outcomes


def forget_expired(db: Database) -> None:
    """A nonce is kept until its request would be too old even for a replica whose clock is behind."""
    with db.write() as tx:
        tx.execute(nonces.delete().where(nonces.c.created < time.time() - 3 * limits.CLOCK_SKEW_SECONDS))
        tx.execute(sessions.delete().where(sessions.c.expires_at < time.time()))


def _carried(tx: Transaction, site: str, document: Envelope) -> Outcome:
    if document.holds(Enrolment):
        return SiteName(site=membership.enrol(tx, document, site=site))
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
    elif document:
        _acknowledge(tx, site, keys.verify(document, Acknowledgement, key))
    return SiteName(site=site)


def _acknowledge(tx: Transaction, site: str, acknowledgement: Acknowledgement) -> None:
    query = select(studies.c.id, studies.c.state, members.c.acknowledged).join_from(studies, members)
    found = tx.execute(query.where(studies.c.hash == acknowledgement.study, members.c.site == site)).first()
    if found is None or acknowledgement.site != site:
        raise _not_asked()
    if found.state != "published":
        raise RefusedError("The study has no result to acknowledge. Fetch the inbox again.", 409)
    if not found.acknowledged:
        own = members.update().where(members.c.study == found.id, members.c.site == site)
        tx.execute(own.values(acknowledged=True))
        course.notify(tx, [site])
        tx.record(site, "copy.acknowledged", found.id)


def _accept(tx: Transaction, uploads: Sequence[tuple[str, Envelope]]) -> list[Outcome]:
    """Seat these answers, with the same few statements however many they are."""
    read = [_read(envelope) for _, envelope in uploads]
    hashes = {answer.study for answer in read if isinstance(answer, Answer)}
    found = tx.execute(_SEATS, {"hashes": list(hashes), "names": list({site for site, _ in uploads})})
    places = {(seat.hash, seat.round, seat.site): seat for seat in found}
    signer = identity.signer(tx)
    filled: dict[tuple[str, int, str], dict[str, Any]] = {}
    outcomes: list[Outcome] = []
    for (site, envelope), answer in zip(uploads, read, strict=True):
        try:
            if isinstance(answer, InputError):
                raise answer
            if (seat := places.get(place := (answer.study, answer.round, site))) is None:
                raise _not_asked()
            if seat.state != "waiting" or place in filled:
                outcomes.append(_earlier_receipt(filled.get(place) or seat._asdict(), envelope))
                continue
            receipt = _check(tx, seat, envelope, signer)
        except REFUSALS as refusal:
            outcomes.append(refusal)
            continue
        filled[place] = {
            "in_study": seat.study,
            "in_round": seat.round,
            "of": site,
            "state": "declined" if answer.refusal else "answered",
            "reason": answer.refusal,
            "digest": envelope.digest,
            "receipt": receipt.to_bytes().decode(),
            "answer": envelope.to_bytes().decode(),
        }
        tx.record(site, "answer.accepted", seat.study, f"round {seat.round}, {envelope.digest}")
        outcomes.append(receipt)
    if filled:
        tx.execute(_FILL_SEAT, list(filled.values()))
        course.notify(tx, {row["of"] for row in filled.values()})
        course.advance(tx, {row["in_study"] for row in filled.values()})
    return outcomes


def _read(envelope: Envelope) -> Answer | InputError:
    try:
        return envelope.unverified(Answer)
    except InputError as error:
        return error


def _check(
    tx: Transaction, seat: Row[*tuple[Any, ...]], envelope: Envelope, signer: identity.Signer
) -> Envelope:
    plan, earlier = course.plan_of(tx, seat.study), course.before_round(tx, seat.study, seat.round)
    rounds.open_answer(envelope, seat.site, plan, seat.hash, earlier)
    return keys.sign(
        Receipt(study=seat.hash, round=seat.round, site=seat.site, answer=envelope.digest), signer.key
    )


def _earlier_receipt(seat: dict[str, Any], envelope: Envelope) -> Envelope:
    if seat["digest"] is None:
        raise RefusedError("The round is closed or the study cancelled, so the answer was not used.", 409)
    if seat["digest"] != envelope.digest:
        raise RefusedError("This site has already given another answer to this round, which stands.", 409)
    return Envelope.model_validate_json(seat["receipt"])


def _not_asked() -> RefusedError:
    """The same whether the study exists or not."""
    return RefusedError("No such study and round has asked this site. Fetch the inbox again.", 403)
