"""Handing out results."""

from collections.abc import Iterator
from functools import lru_cache

from sqlalchemy import select

from rifl.errors import RefusedError
from rifl.report.result import Result
from rifl.results.findings import Findings
from rifl.wire.api import SignedResult
from rifl.wire.messages import Bundle, Plan
from rifl_server.service import identity, lifecycle, studies
from rifl_server.service.access import digest
from rifl_server.service.lifecycle import PUBLISHED
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import assignments, results


def opened(db: Database, study_id: str, label: str = PUBLISHED) -> Result:
    with db.read() as tx:
        return _opened(stored(tx, study_id, label))


def as_json(db: Database, study_id: str, label: str = PUBLISHED) -> bytes:
    """With every field, and the first analysis's at the top too. What is signed leaves those out."""
    with db.read() as tx:
        return _as_json(stored(tx, study_id, label))


@lru_cache(maxsize=4)
def _opened(payload: str) -> Result:
    return Result.of(Findings.read(payload), digest(payload))


@lru_cache(maxsize=4)
def _as_json(payload: str) -> bytes:
    return _opened(payload).model_dump_json().encode()


def signed(db: Database, study_id: str, label: str = PUBLISHED) -> SignedResult:
    with db.read() as tx:
        signer = identity.signer(tx)
        return SignedResult(keys=signer.chain, result=signer.seal(Findings, stored(tx, study_id, label)))


def bundle(db: Database, study_id: str, label: str = PUBLISHED) -> Iterator[bytes]:
    """As JSON. It is evidence, so that of a disputed result is given too."""
    with db.read() as tx:
        return bundle_parts(db, tx, study_id, label)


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


def stored(tx: Transaction, study_id: str, label: str) -> str:
    if label == PUBLISHED and studies.find(tx, study_id)["state"] == "disputed":
        raise RefusedError(studies.status_in(tx, study_id).dispute_notice, 409)
    return payload_of(tx, study_id, label)


def payload_of(tx: Transaction, study_id: str, label: str) -> str:
    own = (results.c.study == study_id) & (results.c.label == label)
    found = tx.execute(select(results.c.payload, results.c.error).where(own)).first()
    if found and found.payload:
        return str(found.payload)
    state = studies.find(tx, study_id)["state"]
    if found:
        raise RefusedError(found.error or "The analysis is running. Wait for it, then ask again.", 409)
    if label != PUBLISHED:
        raise RefusedError("No re-analysis has this label. The study's status lists them.", 404)
    raise RefusedError(f"The study is {state} and has no result. Its status shows each site's part.", 409)
