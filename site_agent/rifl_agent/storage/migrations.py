"""The site store's schema, as the steps that build it. A release never changes an earlier step."""

import sqlite3


def _first_schema(database: sqlite3.Connection) -> None:
    _run(
        database,
        """
        CREATE TABLE identity (one INTEGER PRIMARY KEY CHECK (one = 1), json BLOB NOT NULL);
        CREATE TABLE ledger (
            number INTEGER PRIMARY KEY, at TEXT NOT NULL, direction TEXT NOT NULL, kind TEXT NOT NULL,
            study TEXT NOT NULL, round INTEGER NOT NULL, body BLOB NOT NULL, hash TEXT NOT NULL
        );
        CREATE INDEX ledger_by_kind ON ledger (kind, study, round);
        CREATE UNIQUE INDEX one_answer_a_round ON ledger (study, round) WHERE kind = 'answer';
        CREATE TABLE outbox (number INTEGER PRIMARY KEY REFERENCES ledger);
        CREATE TABLE tasks (study TEXT PRIMARY KEY, envelope BLOB NOT NULL, hold TEXT);
        CREATE TABLE cohorts (
            study TEXT PRIMARY KEY, name TEXT NOT NULL, dataset TEXT NOT NULL, outcome TEXT NOT NULL,
            family TEXT NOT NULL, criteria TEXT NOT NULL, patients INTEGER NOT NULL, basis TEXT NOT NULL,
            members BLOB NOT NULL, fingerprint TEXT NOT NULL, memory TEXT NOT NULL
        );
        """,
    )


def _noise_in_place_of_members(database: sqlite3.Connection) -> None:
    """The hashes of patients' identifiers go. Earlier releases still count, as if of every patient."""
    _run(
        database,
        """
        CREATE TABLE releases (
            question TEXT PRIMARY KEY, outcome TEXT NOT NULL, criteria TEXT NOT NULL,
            reviewed INTEGER NOT NULL
        );
        CREATE TABLE memories (study TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, memory TEXT NOT NULL);
        INSERT INTO releases SELECT study, outcome, '[]', 0 FROM cohorts;
        INSERT INTO memories SELECT study, fingerprint, memory FROM cohorts WHERE fingerprint != '';
        DROP TABLE cohorts;
        UPDATE tasks SET hold = NULL;
        """,
    )


def _stewards_and_mail(database: sqlite3.Connection) -> None:
    _run(
        database,
        """
        CREATE TABLE stewards (name TEXT PRIMARY KEY COLLATE NOCASE, email TEXT, password TEXT NOT NULL);
        CREATE TABLE mail (news TEXT, recipient TEXT, at TEXT NOT NULL, PRIMARY KEY (news, recipient));
        """,
    )


MIGRATIONS = (
    _first_schema,
    _noise_in_place_of_members,
    _stewards_and_mail,
)  # the format is how many have run


def _run(database: sqlite3.Connection, script: str) -> None:
    for statement in script.split(";"):  # `executescript` would commit the caller's transaction
        database.execute(statement)
