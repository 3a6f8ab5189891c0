"""All that the agent remembers, in one SQLite file, so that each step happens whole or not at all."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from rifl.errors import InputError
from rifl.schema import Message, Name, PublicKey
from rifl.wire.documents import Envelope
from rifl_agent.storage.ledger import Entry, Ledger

FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS identity (one INTEGER PRIMARY KEY CHECK (one = 1), json BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS ledger (
    number INTEGER PRIMARY KEY, at TEXT NOT NULL, direction TEXT NOT NULL, kind TEXT NOT NULL,
    study TEXT NOT NULL, round INTEGER NOT NULL, body BLOB NOT NULL, hash TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS ledger_by_kind ON ledger (kind, study, round);
CREATE UNIQUE INDEX IF NOT EXISTS one_answer_a_round ON ledger (study, round) WHERE kind = 'answer';
CREATE TABLE IF NOT EXISTS outbox (number INTEGER PRIMARY KEY REFERENCES ledger);
CREATE TABLE IF NOT EXISTS tasks (study TEXT PRIMARY KEY, envelope BLOB NOT NULL, hold TEXT);
CREATE TABLE IF NOT EXISTS cohorts (
    study TEXT PRIMARY KEY, name TEXT NOT NULL, dataset TEXT NOT NULL, outcome TEXT NOT NULL,
    family TEXT NOT NULL, criteria TEXT NOT NULL, patients INTEGER NOT NULL, basis TEXT NOT NULL,
    members BLOB NOT NULL, fingerprint TEXT NOT NULL, memory TEXT NOT NULL
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Identity(Message):
    site: Name
    url: str
    authority: str | None
    coordinator_keys: tuple[PublicKey, ...]  # the newest last
    key: PublicKey | None  # None until the coordinator has accepted the enrolment


@dataclass(frozen=True)
class ReleasedCohort:
    """The patients behind an earlier answer. It never leaves the site."""

    study: str
    name: str
    dataset: str
    outcome: str  # the local column; empty at a target site
    family: str
    criteria: str  # JSON
    patients: int
    basis: str
    members: bytes  # sorted little-endian 64-bit keys
    fingerprint: str  # of the rows, in a study of several rounds
    memory: str  # JSON, for the study's next round


class Store:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.touch(mode=0o600)
        self._database = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        try:
            (found,) = self._database.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise InputError(
                    f"{path} has format {found} and this agent reads {FORMAT}. Upgrade the agent."
                )
        except sqlite3.OperationalError as error:
            raise InputError(f"{path} cannot be opened: {error}. Check who else is using it.") from None
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be read: {error}. Restore it from a back-up.") from None
        if found == 0:
            self._database.executescript(_SCHEMA)
        self.ledger = Ledger(self._database)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    def identity(self) -> Identity | None:
        row = self._database.execute("SELECT json FROM identity").fetchone()
        return Identity.parse(row[0], "The site's identity") if row else None

    def set_identity(self, identity: Identity) -> None:
        self._database.execute("REPLACE INTO identity VALUES (1, ?)", [identity.to_bytes()])

    def outbox(self) -> list[Entry]:
        """What the coordinator has not yet confirmed, oldest first."""
        rows = self._database.execute(
            "SELECT ledger.* FROM outbox JOIN ledger USING (number) ORDER BY number"
        )
        return [Entry(*row) for row in rows]

    def queue(self, entry: Entry) -> None:
        self._database.execute("INSERT OR IGNORE INTO outbox VALUES (?)", [entry.number])

    def unqueue(self, entry: Entry) -> None:
        self._database.execute("DELETE FROM outbox WHERE number = ?", [entry.number])

    def tasks(self) -> list[tuple[Envelope, str | None]]:
        """The verified tasks that await an answer, each with the reason why it is held, if it is."""
        rows = self._database.execute("SELECT envelope, hold FROM tasks ORDER BY rowid")
        return [(Envelope.parse(envelope, "A stored task"), hold) for envelope, hold in rows]

    def set_tasks(self, tasks: dict[str, Envelope]) -> None:
        holds = dict(self._database.execute("SELECT study, hold FROM tasks"))
        if holds or tasks:
            self._database.execute("DELETE FROM tasks")
            rows = [(study, task.to_bytes(), holds.get(study)) for study, task in tasks.items()]
            self._database.executemany("INSERT INTO tasks VALUES (?, ?, ?)", rows)

    def hold_task(self, study: str, reason: str) -> None:
        self._database.execute("UPDATE tasks SET hold = ? WHERE study = ?", [reason, study])

    def finish_task(self, study: str) -> None:
        self._database.execute("DELETE FROM tasks WHERE study = ?", [study])

    def cohort(self, study: str) -> ReleasedCohort | None:
        row = self._database.execute("SELECT * FROM cohorts WHERE study = ?", [study]).fetchone()
        return ReleasedCohort(*row) if row else None

    def cohorts_sized_like(self, cohort: ReleasedCohort, within: int) -> Iterator[ReleasedCohort]:
        rows = self._database.execute(
            "SELECT * FROM cohorts WHERE min(abs(patients - ?), abs(length(members) - ?) / 8) < ?",
            [cohort.patients, len(cohort.members), within],
        )
        return (ReleasedCohort(*row) for row in rows)

    def keep_cohort(self, cohort: ReleasedCohort) -> None:
        self._database.execute(
            "REPLACE INTO cohorts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(cohort)
        )
