"""The rows of one query, over a connection that the database itself keeps from writing."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rifl.errors import InputError, UnreachableError
from rifl.tables.request import Batch, Batches, ColumnRequest

BATCH_CELLS = 2**18
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_REMEDY = "Check `url`, and that `query` is one SELECT statement that changes nothing."


def read_database(url: str, query: str, folder: Path, request: ColumnRequest) -> Batches:
    scheme, _, address = url.partition("://")
    dialect = scheme.partition("+")[0]
    if dialect in ("postgresql", "postgres"):
        opened = _postgresql(f"postgresql://{address}", query)
    elif dialect == "sqlite" and address.startswith("/"):
        opened = _sqlite(folder / address[1:], query)
    else:
        raise InputError("The database `url` must begin with postgresql:// or sqlite:///.")
    with opened as cursor:
        if not cursor.description:
            raise InputError(f"The query returns no columns. {_REMEDY}")
        width = len(cursor.description)
        positions = request.locate([column[0] for column in cursor.description])
        done = 0
        while True:
            rows = cursor.fetchmany(max(BATCH_CELLS // width, 100))
            columns = list(zip(*rows, strict=True)) or [()] * width
            cells = {name: _series(columns[at], name in request.numeric) for name, at in positions.items()}
            yield Batch(np.arange(done + 1, done + len(rows) + 1), cells)
            if not rows:
                break
            done += len(rows)


def _series(values: Sequence[object], numeric: bool) -> pl.Series:
    if numeric and set(map(type, values)) <= {float, int, type(None)}:
        return pl.Series(values, dtype=pl.Float64)
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


@contextmanager
def _postgresql(url: str, query: str) -> Iterator[Any]:
    import psycopg

    try:
        connection = psycopg.connect(url, connect_timeout=30, client_encoding="utf8")
    except psycopg.OperationalError as error:
        raise UnreachableError(
            f"Cannot connect to the database: {_first_line(error)}. Check `url`."
        ) from None
    except psycopg.Error:  # its text may quote the password
        raise InputError("The database `url` is malformed. Write postgresql://USER@HOST/DATABASE.") from None
    # A named cursor streams its rows, and takes one SELECT only, so nothing can end the transaction.
    connection.read_only = True
    try:
        with closing(connection), connection.cursor("rifl") as cursor:
            yield cursor.execute(query.encode())
    except psycopg.Error as error:
        raise InputError(f"The query failed: {_first_line(error)}. {_REMEDY}") from None


@contextmanager
def _sqlite(path: Path, query: str) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"There is no database file {path}. Check `url`.")
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            # Even a read-only connection could make other files, by ATTACH or VACUUM INTO.
            connection.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
            )
            yield connection.execute(query)
    except sqlite3.Error as error:
        raise InputError(f"The query failed: {_first_line(error)}. {_REMEDY}") from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
