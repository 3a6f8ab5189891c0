"""The site's own record, hash-chained: what it sent, received and decided."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from rifl.errors import InputError, TrustError
from rifl.wire.documents import Envelope

Direction = Literal["sent", "received", "decided"]
GENESIS = "0" * 64


@dataclass(frozen=True)
class Entry:
    number: int
    at: str
    direction: Direction
    kind: str
    study: str  # its hash, or empty
    round: int
    body: bytes  # if sent, the very bytes of the request's body
    hash: str

    @property
    def envelope(self) -> Envelope:
        return Envelope.parse(self.body, f"Ledger entry {self.number}")


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def append(self, direction: Direction, kind: str, body: bytes, study: str = "", round: int = 0) -> Entry:
        """Call inside `Store.transaction`, which keeps two writers from forking the chain."""
        last = self._database.execute(
            "SELECT number, hash FROM ledger ORDER BY number DESC LIMIT 1"
        ).fetchone()
        number, previous = last or (0, GENESIS)
        header = (number + 1, datetime.now(UTC).isoformat(timespec="seconds"), direction, kind, study, round)
        row = (*header, body, _link(previous, header, body))
        self._database.execute("INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        return Entry(*row)

    def find(self, kind: str, study: str | None = None, round: int | None = None) -> list[Entry]:
        rows = self._database.execute(
            "SELECT * FROM ledger WHERE kind = :kind AND (:study IS NULL OR study = :study)"
            " AND (:round IS NULL OR round = :round) ORDER BY number",
            {"kind": kind, "study": study, "round": round},
        )
        return [Entry(*row) for row in rows]

    def entry(self, number: int) -> Entry:
        row = self._database.execute("SELECT * FROM ledger WHERE number = ?", [number]).fetchone()
        if row is None:
            raise InputError(f"The ledger has no entry {number}. `rifl-agent ledger list` numbers them.")
        return Entry(*row)

    def __iter__(self) -> Iterator[Entry]:
        return (Entry(*row) for row in self._database.execute("SELECT * FROM ledger ORDER BY number"))

    def verify(self, noted: str = GENESIS) -> tuple[int, str]:
        """Return the length and the last hash. A hash `noted` earlier shows that nothing was cut off."""
        length, head, found = 0, GENESIS, noted == GENESIS
        for length, e in enumerate(self, start=1):
            header = (e.number, e.at, e.direction, e.kind, e.study, e.round)
            if e.number != length or not isinstance(e.body, bytes) or e.hash != _link(head, header, e.body):
                raise TrustError(f"The ledger was altered at entry {length}. Compare it with a back-up.")
            head = e.hash
            found = found or head == noted
        if not found:
            raise TrustError("The ledger does not hold that hash: it was cut short or rewritten since.")
        return length, head


def _link(previous: str, header: tuple[object, ...], body: bytes) -> str:
    return hashlib.sha256(json.dumps([previous, *header]).encode() + body).hexdigest()
