"""The rows of one query, over a connection that the database itself keeps from writing where it can."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rifl.errors import InputError, LoginError, RiflError, UnreachableError
from rifl.tables.request import Batch, Batches, ColumnRequest

BATCH_CELLS = 2**18
CONNECT_SECONDS, LOCK_SECONDS = 30, 60

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_REMEDY = "Check `url`, and that `query` is one SELECT statement that changes nothing."
_MYSQL = ("SET SESSION TRANSACTION READ ONLY", f"SET SESSION lock_wait_timeout = {LOCK_SECONDS}")
# By dialect: the extra that installs its driver, that driver, and what to run first.
_SERVERS = {
    "mysql": ("mysql", "pymysql", _MYSQL),
    "mariadb": ("mysql", "pymysql", _MYSQL),
    "mssql": ("mssql", "pyodbc", (f"SET LOCK_TIMEOUT {1000 * LOCK_SECONDS}",)),
    "oracle": ("oracle", "oracledb", ("SET TRANSACTION READ ONLY",)),
}
# Drivers share no class or code for these, and PostgreSQL's gives none at all for a failed connection.
_REFUSED_LOGIN = re.compile(
    r"(?i)authenti|password|access denied|login failed|log in|pg_hba|role .* not exist|ORA-(01017|2800\d)"
)
_OUTAGE = re.compile(r"(?i)timeout|timed out|time exceeded|\block|deadlock|interrupted|killed")


def read_database(url: str, query: str, folder: Path, request: ColumnRequest) -> Batches:
    with _cursor(url, query, folder) as cursor:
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


def _cursor(url: str, query: str, folder: Path) -> AbstractContextManager[Any]:
    scheme, _, address = url.partition("://")
    dialect = scheme.partition("+")[0]
    if dialect in ("postgresql", "postgres"):
        return _postgresql(f"postgresql://{address}", query)
    if dialect in _SERVERS:
        return _server(dialect, url, query)
    if dialect in ("sqlite", "duckdb") and address.startswith("/"):
        if not (path := folder / address[1:]).is_file():
            raise InputError(f"There is no database file {path}. Check `url`.")
        return _sqlite(path, query) if dialect == "sqlite" else _duckdb(path, query)
    raise InputError(
        "The database `url` must begin with postgresql://, mysql://, mariadb://, mssql://, oracle://, "
        "sqlite:/// or duckdb:///."
    )


def _series(values: Sequence[object], numeric: bool) -> pl.Series:
    if numeric and set(map(type, values)) <= {float, int, type(None)}:
        return pl.Series(values, dtype=pl.Float64)
    return pl.Series([None if value is None else _text(value) for value in values], dtype=pl.String)


def _text(value: object) -> str:
    return str(int(value == b"\x01") if value in (b"\x00", b"\x01") else value)  # MySQL's BIT is a byte


@contextmanager
def _postgresql(url: str, query: str) -> Iterator[Any]:
    import psycopg

    try:
        connection = psycopg.connect(url, connect_timeout=CONNECT_SECONDS, client_encoding="utf8")
    except psycopg.OperationalError as error:
        raise _no_connection(error) from None
    except psycopg.Error:  # its text may quote the password
        raise _malformed("postgresql") from None
    # A named cursor streams its rows, and takes one SELECT only, so nothing can end the transaction.
    connection.read_only = True
    try:
        with closing(connection), connection.cursor("rifl") as cursor:
            connection.execute("SELECT set_config('lock_timeout', %s, true)", [f"{LOCK_SECONDS}s"])
            yield cursor.execute(query.encode())
    except psycopg.Error as error:
        raise _failure(error, passing=isinstance(error, psycopg.OperationalError)) from None


@contextmanager
def _server(dialect: str, url: str, query: str) -> Iterator[Any]:
    import sqlalchemy
    from sqlalchemy import exc

    extra, driver, preamble = _SERVERS[dialect]
    try:
        address = sqlalchemy.make_url(url)
        if "+" not in address.drivername:
            address = address.set(drivername=f"{dialect}+{driver}")
        engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
        connection = engine.connect()
    except ImportError as error:
        raise _no_driver(extra, error) from None
    except exc.DBAPIError as error:
        raise _no_connection(error.orig or error) from None
    except (exc.ArgumentError, ValueError, TypeError):  # its text may quote the password
        raise _malformed(dialect) from None
    try:
        with connection:  # which ends in a rollback
            for statement in preamble:
                connection.exec_driver_sql(statement)
            streaming = connection.execution_options(stream_results=True, no_parameters=True)
            with streaming.exec_driver_sql(query.strip().removesuffix(";")) as result:  # Oracle takes none
                yield _Rows(result)
    except exc.DBAPIError as error:
        passing = error.connection_invalidated or bool(_OUTAGE.search(str(error.orig)))
        raise _failure(error.orig or error, passing=passing) from None


class _Rows:
    """SQLAlchemy's result, in the shape of a driver's cursor."""

    def __init__(self, result: Any) -> None:
        self.description = [(name,) for name in result.keys()] if result.returns_rows else None  # noqa: SIM118
        self.fetchmany = result.fetchmany


@contextmanager
def _sqlite(path: Path, query: str) -> Iterator[Any]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            # Even a read-only connection could make other files, by ATTACH or VACUUM INTO.
            connection.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
            )
            yield connection.execute(query)
    except sqlite3.Error as error:
        raise _failure(error, passing="is locked" in str(error)) from None


@contextmanager
def _duckdb(path: Path, query: str) -> Iterator[Any]:
    try:
        import duckdb
    except ImportError as error:
        raise _no_driver("duckdb", error) from None
    offline = {"autoinstall_known_extensions": False}
    try:
        with duckdb.connect(path, read_only=True, config={**offline}) as connection:
            # Even a read-only connection could make other files, by COPY.
            if [one.type for one in connection.extract_statements(query)] != [duckdb.StatementType.SELECT]:
                raise InputError(f"The query failed: it is not one SELECT. {_REMEDY}")
            yield connection.execute(query)
    except duckdb.Error as error:
        raise _failure(error, passing=isinstance(error, duckdb.IOException)) from None


def _no_connection(error: BaseException) -> UnreachableError:
    if _REFUSED_LOGIN.search(str(error)):
        return LoginError(f"The database refused the login: {_first_line(error)}. Correct `url`.")
    return UnreachableError(f"Cannot connect to the database: {_first_line(error)}. Check `url`.")


def _failure(error: BaseException, *, passing: bool) -> RiflError:
    if passing:
        return UnreachableError(f"The database did not finish the query: {_first_line(error)}.")
    return InputError(f"The query failed: {_first_line(error)}. {_REMEDY}")


def _malformed(dialect: str) -> InputError:
    return InputError(f"The database `url` is malformed. Write {dialect}://USER@HOST/DATABASE.")


def _no_driver(extra: str, error: ImportError) -> InputError:
    return InputError(
        f"The driver for this `url` does not load ({_first_line(error)}). "
        f'Install it with `pip install ".[{extra}]"` in the clone, with any library that it needs.'
    )


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".")
