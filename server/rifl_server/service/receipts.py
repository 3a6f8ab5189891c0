"""Accepting answers that have been checked: each is stored with its receipt, and from then on counts."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam

from rifl.wire import keys
from rifl.wire.documents import Envelope
from rifl.wire.messages import Receipt
from rifl.wire.outbound import Answer
from rifl_server.service import lifecycle
from rifl_server.service.identity import Signer
from rifl_server.store.database import Transaction
from rifl_server.store.tables import assignments

_STORE = assignments.update().where(
    assignments.c.study == bindparam("in_study"),
    assignments.c.round == bindparam("in_round"),
    assignments.c.site == bindparam("of"),
)


def set_aside(study_id: str, envelope: Envelope, answer: Answer) -> dict[str, Any]:
    """The row of an answer that is kept, but does not count yet."""
    slot = {"in_study": study_id, "in_round": answer.round, "of": answer.site}
    kept = {"answer": envelope.to_bytes().decode(), "mark": envelope.mark}
    return (
        slot | kept | {"state": "waiting", "reason": None, "digest": None, "receipt": None, "deferred": True}
    )


def accepted(
    signer: Signer, study_id: str, envelope: Envelope, answer: Answer, *, deferred: bool = False
) -> dict[str, Any]:
    receipt = Receipt(study=answer.study, round=answer.round, site=answer.site, answer=envelope.digest)
    return set_aside(study_id, envelope, answer) | {
        "state": "declined" if answer.refusal else "answered",
        "reason": answer.refusal,
        "deferred": deferred,
        "digest": receipt.answer,
        "receipt": keys.sign(receipt, signer.key).to_bytes().decode(),
    }


def store(tx: Transaction, rows: Sequence[dict[str, Any]]) -> None:
    """With the same few statements however many they are."""
    tx.execute(_STORE, list(rows))
    counted = [row for row in rows if row["digest"]]
    lifecycle.notify(tx, {row["of"] for row in counted})
    for row in counted:
        tx.record(row["of"], "answer.accepted", row["in_study"], f"round {row['in_round']}, {row['digest']}")
