"""All that the agent remembers, in one SQLite file, so that each step happens whole or not at all."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rifl.errors import InputError
from rifl.schema import Message, Name, PublicKey
from rifl.wire.documents import Envelope
from rifl_agent.storage.ledger import Entry, Ledger
from rifl_agent.storage.migrations import MIGRATIONS
from rifl_agent.storage.stewards import Stewards


class Identity(Message):
    site: Name
    url: str
    authority: str | None
    coordinator_keys: tuple[PublicKey, ...]  # the newest last
    key: PublicKey | None  # None until the coordinator has accepted the enrolment


class PastRelease(NamedTuple):
    """One question that the site has answered. It holds nothing about any patient."""

    question: str
    outcome: str  # the physical column; empty at a target site
    criteria: str  # JSON
    reviewed: bool = False  # whether a person has since lifted a hold that counted it


class RoundMemory(NamedTuple):
    """What a study's next round needs from the last."""

    fingerprint: str  # of the sample
    memory: str  # JSON


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            path.touch(mode=0o600)
        self._database = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        try:
            if (found := self._format()) > len(MIGRATIONS):
                raise InputError(
                    f"{path} has format {found} and this agent reads {len(MIGRATIONS)}. Upgrade the agent."
                )
            if found < len(MIGRATIONS):
                self._migrate()
        except sqlite3.DatabaseError as error:
            raise self.explained(error) from None
        self.ledger, self.stewards = Ledger(self._database), Stewards(self._database)

    def explained(self, error: sqlite3.DatabaseError) -> InputError:
        if isinstance(error, sqlite3.OperationalError):
            remedy = "Check that you may write to it, that the disk has room, and who else is using it"
            return InputError(f"{self._path} cannot be opened: {error}. {remedy}.")
        return InputError(f"{self._path} cannot be read: {error}. Restore it from a back-up.")

    def _format(self) -> int:
        return int(self._database.execute("PRAGMA user_version").fetchone()[0])

    def _migrate(self) -> None:
        # What a migration drops must not stay in the file.
        self._database.execute("PRAGMA secure_delete = ON")
        with self.transaction():
            found = self._format()  # another process may have come first
            for migration in MIGRATIONS[found:]:
                migration(self._database)
            self._database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        if found:
            self._database.execute("VACUUM")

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

    def hold_task(self, study: str, reason: str | None) -> None:
        self._database.execute("UPDATE tasks SET hold = ? WHERE study = ?", [reason, study])

    def finish_task(self, study: str) -> None:
        self._database.execute("DELETE FROM tasks WHERE study = ?", [study])

    def releases(self) -> list[PastRelease]:
        return [PastRelease(*row) for row in self._database.execute("SELECT * FROM releases")]

    def keep_releases(self, releases: Iterable[PastRelease]) -> None:
        self._database.executemany("REPLACE INTO releases VALUES (?, ?, ?, ?)", releases)

    def memory(self, study: str) -> RoundMemory | None:
        query = "SELECT fingerprint, memory FROM memories WHERE study = ?"
        row = self._database.execute(query, [study]).fetchone()
        return RoundMemory(*row) if row else None

    def keep_memory(self, study: str, memory: RoundMemory) -> None:
        self._database.execute("REPLACE INTO memories VALUES (?, ?, ?)", [study, *memory])

    def mailed(self, news: str) -> set[str]:
        """Who has been told."""
        return {to for (to,) in self._database.execute("SELECT recipient FROM mail WHERE news = ?", [news])}

    def note_mailed(self, news: str, recipient: str) -> None:
        self._database.execute("REPLACE INTO mail VALUES (?, ?, datetime())", [news, recipient])
