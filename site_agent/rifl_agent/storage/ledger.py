"""The site's own record, hash-chained: what it sent, received and decided."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from rifl.chain import GENESIS, Fields, HashChain
from rifl.errors import InputError
from rifl.wire.documents import Envelope

Direction = Literal["sent", "received", "decided"]
_CHAIN = HashChain("ledger", separators=(", ", ": "))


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

    @property
    def text(self) -> str:
        """Out of its signed envelope, if it has one."""
        return (self.envelope.payload if self.body.startswith(b'{"payloadType"') else self.body).decode()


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
        row = (*header, body, _CHAIN.link(previous, header, body))
        self._database.execute("INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        return Entry(*row)

    def find(self, kind: str, study: str | None = None, round: int | None = None) -> list[Entry]:
        given = {"kind": kind, "study": study, "round": round}
        matches = " AND ".join(f"{name} = :{name}" for name, value in given.items() if value is not None)
        rows = self._database.execute(f"SELECT * FROM ledger WHERE {matches} ORDER BY number", given)
        return [Entry(*row) for row in rows]

    def studies(self, *kinds: str) -> set[str]:
        """Those with an entry of any of these kinds."""
        query = "SELECT DISTINCT study FROM ledger WHERE kind = ?"
        return {study for kind in kinds for (study,) in self._database.execute(query, [kind])}

    def studies_since(self, kind: str, start: datetime) -> set[str]:
        query = "SELECT study FROM ledger WHERE kind = ? AND at >= ?"
        return {
            study for (study,) in self._database.execute(query, [kind, start.isoformat(timespec="seconds")])
        }

    def latest(self, most: int, *, before: int, kind: str = "", study: str = "") -> list[Entry]:
        """The newest first."""
        given = {"kind": kind, "study": study}
        matches = "".join(f" AND {name} = :{name}" for name, value in given.items() if value)
        query = f"SELECT * FROM ledger WHERE number < :before{matches} ORDER BY number DESC LIMIT :most"
        return [
            Entry(*row) for row in self._database.execute(query, given | {"before": before, "most": most})
        ]

    def kinds(self) -> list[str]:
        return [kind for (kind,) in self._database.execute("SELECT DISTINCT kind FROM ledger ORDER BY kind")]

    def entry(self, number: int) -> Entry:
        row = self._database.execute("SELECT * FROM ledger WHERE number = ?", [number]).fetchone()
        if row is None:
            raise InputError(f"The ledger has no entry {number}. `rifl-agent ledger list` numbers them.")
        return Entry(*row)

    def __iter__(self) -> Iterator[Entry]:
        return (Entry(*row) for row in self._database.execute("SELECT * FROM ledger ORDER BY number"))

    def verify(self, noted: str = GENESIS) -> tuple[int, str]:
        """Return the length and the last hash. A hash `noted` earlier shows that nothing was cut off."""
        return _CHAIN.verify(map(_as_link, self), noted)


def _as_link(entry: Entry) -> tuple[Fields, bytes, str]:
    header = (entry.number, entry.at, entry.direction, entry.kind, entry.study, entry.round)
    # SQLite keeps a body that was edited by hand as text, which must not pass for the bytes.
    return header, entry.body if isinstance(entry.body, bytes) else repr(entry.body).encode(), entry.hash
