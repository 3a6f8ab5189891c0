"""Transactions on SQLite or PostgreSQL. Readers get a snapshot; writers take turns, across all replicas."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar, cast

from sqlalchemy import URL, Connection, create_engine, event, exc, inspect, make_url, select

from rifl.chain import GENESIS
from rifl.errors import InputError, UnreachableError
from rifl.wire.api import AUDIT_CHAIN
from rifl_server.store.tables import audit
from rifl_server.store.vault import Vault

T = TypeVar("T")

REVISION = "3"  # the newest migration
CACHE_SIZE, LARGE_CACHE_SIZE = 32, 2
AUDIT_HEAD = select(audit.c.number, audit.c.hash).order_by(audit.c.number.desc()).limit(1)

_BEGIN_READ = {"sqlite": "BEGIN", "postgresql": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"}
_BEGIN_WRITE = {
    "sqlite": "BEGIN IMMEDIATE",
    # The time-out frees the lock of a replica that has frozen or lost its network.
    "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED;"
    "SET LOCAL idle_in_transaction_session_timeout = '60s';"
    "SELECT pg_advisory_xact_lock(1380533836)",
}
_POSTGRES_OPTIONS = {
    "client_encoding": "utf8",
    "prepare_threshold": None,  # a pooler gives each transaction another session, which lacks the statement
    # Without these, a writer would wait for hours on a server that has vanished, and all others behind it.
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}


class Transaction:
    def __init__(self, connection: Connection, database: "Database") -> None:
        self.connection = connection
        self.execute = connection.execute
        self.scalar = connection.scalar
        self.scalars = connection.scalars
        self.cached = database.cached
        self.database = database
        self.events: list[dict[str, str]] = []

    def record(self, actor: str, action: str, subject: str = "", detail: str = "") -> None:
        """Add to the audit log, which commits with the change that it describes."""
        self.events.append({"actor": actor, "action": action, "subject": subject, "detail": detail})

    def _append_to_audit_log(self) -> None:
        number, head = self.execute(AUDIT_HEAD).first() or (0, GENESIS)
        at, rows = datetime.now(UTC).isoformat(timespec="milliseconds"), []
        for fields in self.events:
            number += 1
            head = AUDIT_CHAIN.link(head, (number, at, *fields.values()))
            rows.append({"number": number, "at": at, "hash": head, **fields})
        self.execute(audit.insert(), rows)


class Database:
    vault: Vault  # set by `setup`, for all work that needs a private key

    def __init__(self, place: Path | str) -> None:
        """`place` is a SQLite file or a PostgreSQL URL."""
        # AUTOCOMMIT stops the drivers from beginning transactions: `_transaction` does that.
        options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True}
        if isinstance(place, Path):
            with suppress(FileExistsError):
                place.touch(mode=0o600, exist_ok=False)
            url = URL.create("sqlite", database=str(place))
            self.engine = create_engine(url, connect_args={"timeout": 60}, **options)
            event.listen(self.engine, "connect", _configure_sqlite)
        else:
            self.engine = create_engine(_postgres(place), connect_args=_POSTGRES_OPTIONS, **options)
            event.listen(self.engine, "connect", _require_utf8)
        self.changed = threading.Event()  # set when this process adds to the audit log
        self.faults = 0  # how often it has failed this process
        self._write_lock = threading.Lock()
        self._cache: dict[Hashable, object] = {}
        self._large_cache: dict[Hashable, object] = {}
        self._cache_lock = threading.RLock()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._transaction(_BEGIN_READ) as tx:
            yield tx

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self._write_lock, self._transaction(_BEGIN_WRITE) as tx:
            yield tx
            if tx.events:
                tx._append_to_audit_log()
        if tx.events:
            self.changed.set()

    def cached(self, key: Hashable, load: Callable[[], T], *, large: bool = False) -> T:
        """Cache what is committed and can never change, such as a parsed plan."""
        cache, size = (self._large_cache, LARGE_CACHE_SIZE) if large else (self._cache, CACHE_SIZE)
        with self._cache_lock:
            value = cache.pop(key) if key in cache else load()
            cache[key] = value
            if len(cache) > size:
                del cache[next(iter(cache))]
        return cast(T, value)

    def forget(self) -> None:
        """It may have been put back to an earlier state while it was away."""
        with self._cache_lock:
            self._cache.clear()

    def scrub(self) -> None:
        """Rewrite the files, so that keys which were once plain are not left in free space."""
        steps = {
            "sqlite": ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"),
            "postgresql": ("VACUUM FULL coordinator",),
        }
        with self._connection() as connection:
            for step in steps[self.engine.name]:
                connection.exec_driver_sql(step)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _transaction(self, begin: dict[str, str]) -> Iterator[Transaction]:
        with self._connection() as connection:
            connection.exec_driver_sql(begin[self.engine.name])
            yield Transaction(connection, self)
            connection.commit()

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if isinstance(error, exc.IntegrityError | exc.DataError):
                raise
            self.faults += 1
            cause = str(getattr(error, "orig", error)).splitlines()[0]
            raise UnreachableError(f"The database failed: {cause}. Check it, then try again.") from error


def revision(tx: Transaction) -> str | None:
    """The schema's version; None for an empty database."""
    if not inspect(tx.connection).has_table("alembic_version"):
        return None
    return cast(str, tx.connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar())


def migrate(tx: Transaction, to: str = REVISION) -> None:
    if revision(tx) == to:
        return
    from alembic import command, config, util  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": tx.connection})
    folder = Path(__file__).with_name("migrations")
    settings.set_main_option("script_location", str(folder).replace("%", "%%"))
    try:
        command.upgrade(settings, to)
    except util.CommandError:
        raise InputError("A newer release wrote these data. Upgrade rifl-server.") from None


def _postgres(text: str) -> URL:
    with suppress(exc.ArgumentError, ValueError):
        if (url := make_url(text)).get_backend_name() in ("postgresql", "postgres"):
            return url.set(drivername="postgresql+psycopg")
    raise InputError("The database URL is not valid. Write postgresql://USER:PASSWORD@HOST/NAME.")


def _require_utf8(connection: Any, _: object) -> None:
    if (encoding := connection.execute("SHOW server_encoding").fetchone()[0]) != "UTF8":
        connection.close()
        raise InputError(
            f"The database's encoding is {encoding}, which cannot hold every name. "
            "Make another with CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0."
        )
    connection.rollback()


def _configure_sqlite(connection: Any, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = FAST"):
        connection.execute(f"PRAGMA {pragma}")
