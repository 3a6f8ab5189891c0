"""Handing out results: whole to those who may read hospitals' answers, and otherwise without them."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from sqlalchemy import select

from rifl.errors import RefusedError
from rifl.report.result import Result
from rifl.results.findings import Findings, SiteCopy
from rifl.wire import keys
from rifl.wire.api import SignedResult
from rifl.wire.messages import Bundle, Plan
from rifl_server.service import identity, lifecycle, studies
from rifl_server.service.access import LOCAL, Actor, digest
from rifl_server.service.lifecycle import PUBLISHED
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import assignments, results

if TYPE_CHECKING:
    from rifl.report.versions import Comparison


def opened(db: Database, actor: Actor, study_id: str, label: str = PUBLISHED) -> Result:
    return _opened(_read(db, actor, study_id, label), actor.answers)


def as_json(db: Database, actor: Actor, study_id: str, label: str = PUBLISHED) -> bytes:
    """With every field, and the first analysis's at the top too. What is signed leaves those out."""
    return opened(db, actor, study_id, label).model_dump_json().encode()


def signed(db: Database, actor: Actor, study_id: str, label: str = PUBLISHED) -> SignedResult:
    payload = _read(db, actor, study_id, label)
    with db.read() as tx:
        signer = identity.signer(tx)
    if actor.answers:
        return SignedResult(keys=signer.chain, result=signer.seal(Findings, payload))
    findings = Findings.read(payload).for_readers()
    assert findings.run and findings.only_site
    copy = SiteCopy(
        study=findings.run.hash, site=findings.only_site, result=digest(payload), findings=findings
    )
    return SignedResult(keys=signer.chain, result=keys.sign(copy, signer.key))


def compared(db: Database, actor: Actor, study_id: str) -> "Comparison":
    """Of the study's published versions. It says which sites contributed, and how many patients."""
    from rifl.report.versions import compare

    versions = studies.status(db, actor, study_id).comparable or [study_id]
    actor.require_answers()
    return compare([opened(db, actor, version) for version in versions])


def bundle(db: Database, actor: Actor, study_id: str, label: str = PUBLISHED) -> Iterator[bytes]:
    """As JSON. It is evidence, so that of a disputed result is given too."""
    with db.read() as tx:
        studies.find(tx, actor, study_id)
        actor.require_answers()
        parts = bundle_parts(db, tx, study_id, label)
    with db.write() as tx:
        tx.record(actor.name, "bundle.read", study_id, label)
    return parts


def bundle_parts(db: Database, tx: Transaction, study_id: str, label: str) -> Iterator[bytes]:
    """Answers never change, so each is read only as it is sent."""
    signer = identity.signer(tx)
    shell = Bundle(
        result=signer.seal(Findings, payload_of(tx, study_id, label)),
        keys=signer.chain,
        plan=signer.seal(Plan, lifecycle.plan_payload(tx, study_id)),
        answers=(),
    )
    before, _, after = shell.to_bytes().partition(b'"answers":[]')
    given = select(assignments.c.round, assignments.c.site).where(assignments.c.study == study_id)
    slots = sorted(map(tuple, tx.execute(given.where(assignments.c.digest.is_not(None)))))

    def parts() -> Iterator[bytes]:
        yield before + b'"answers":['
        for at, (round, site) in enumerate(slots):
            own = given.where(assignments.c.round == round, assignments.c.site == site)
            with db.read() as tx:
                answer: str = tx.execute(own.with_only_columns(assignments.c.answer)).scalar_one()
            yield (f",{answer}" if at else answer).encode()
        yield b"]" + after

    return parts()


def payload_of(tx: Transaction, study_id: str, label: str) -> str:
    own = (results.c.study == study_id) & (results.c.label == label)
    found = tx.execute(select(results.c.payload, results.c.error).where(own)).first()
    if found and found.payload:
        return str(found.payload)
    state = studies.find(tx, LOCAL, study_id)["state"]
    if found:
        raise RefusedError(found.error or "The analysis is running. Wait for it, then ask again.", 409)
    if label != PUBLISHED:
        raise RefusedError("No re-analysis has this label. The study's status lists them.", 404)
    raise RefusedError(f"The study is {state} and has no result. Its status shows each site's part.", 409)


def _read(db: Database, actor: Actor, study_id: str, label: str) -> str:
    """A whole result holds each hospital's estimates, so nobody gets one before that is in the audit log."""
    with db.read() as tx:
        if studies.find(tx, actor, study_id)["state"] == "disputed" and label == PUBLISHED:
            raise RefusedError(studies.status_in(tx, actor, study_id).dispute_notice, 409)
        payload = payload_of(tx, study_id, label)
    if actor.answers:
        with db.write() as tx:
            tx.record(actor.name, "result.read", study_id, label)
    return payload


@lru_cache(maxsize=2)
def _opened(payload: str, with_answers: bool) -> Result:
    findings = Findings.read(payload)
    return Result.of(findings if with_answers else findings.for_readers(), digest(payload))
