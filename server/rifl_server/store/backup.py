"""The whole database in one encrypted file, which restores to either kind of database.

After a plain header, each line is a Fernet token of compressed JSON: the header, the line's number, and some
rows. The last has none. So a line that is changed, moved, dropped or from another back-up is noticed.
Format 1 was the same rows as gzipped JSON lines, unencrypted.
"""

import gzip
import json
import secrets
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import MetaData

from rifl.errors import InputError
from rifl.files import private_file
from rifl_server.store.database import Database, Transaction, migrate, revision
from rifl_server.store.tables import metadata
from rifl_server.store.vault import Vault

KIND = "rifl-backup"
ROWS_AT_ONCE = 50
HEADER_BYTES = 1000

_GZIP = b"\x1f\x8b"
_DAMAGE = (gzip.BadGzipFile, zlib.error, InvalidToken, EOFError, ValueError, LookupError, TypeError)


def back_up(db: Database, path: Path) -> None:
    """One snapshot, so the coordinator may keep running."""
    cipher = _cipher(db.vault)
    with db.read() as tx, private_file(path) as file:
        header = {"kind": KIND, "format": 2, "revision": revision(tx), "id": secrets.token_hex(8)}
        file.write(json.dumps(header | {"secret": _fingerprint(db.vault)}).encode() + b"\n")
        for number, batch in enumerate(chain(_batches(tx), [None])):
            line = json.dumps([header, number, batch]).encode()
            file.write(cipher.encrypt(zlib.compress(line, 3)) + b"\n")


def restore(tx: Transaction, path: Path, vault: Callable[[], Vault]) -> None:
    """Rebuild the schema as it was at the back-up, fill it, then bring it up to date."""
    if revision(tx) is not None:
        raise InputError("This database is in use. Restore into a new folder or an empty database.")
    try:
        with closing(_read(path, vault)) as contents:
            migrate(tx, next(contents)["revision"])
            schema = MetaData()
            schema.reflect(tx.connection)
            for table, rows in contents:
                tx.execute(schema.tables[table].insert(), rows)
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(f"{path} is not a whole back-up. Copy it again, or use another.") from None
    migrate(tx)


def _batches(tx: Transaction) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    for table in metadata.sorted_tables:
        rows = tx.execute(table.select().execution_options(yield_per=ROWS_AT_ONCE))
        for some in rows.mappings().partitions():
            yield table.name, [dict(row) for row in some]


def _read(path: Path, vault: Callable[[], Vault]) -> Generator[Any, None, None]:
    """The header, then each batch."""
    with path.open("rb") as file:
        lines = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        header = json.loads(lines.readline(HEADER_BYTES))
        if header["kind"] != KIND:
            raise ValueError
        if header["format"] not in (1, 2):
            raise InputError(f"{path} has a format that this release cannot read. Upgrade rifl-server.")
        if header["format"] == 1:
            yield from chain([header], map(json.loads, lines))
            return
        if header.pop("secret") != _fingerprint(opener := vault()):
            raise InputError(
                f"{path} was encrypted under another secret. Give that one as --secret, with a new --dir."
            )
        yield header
        for number, line in enumerate(lines):
            *place, batch = json.loads(zlib.decompress(_cipher(opener).decrypt(line.rstrip())))
            if place != [header, number]:
                break
            if batch is None:
                return
            yield batch
        raise EOFError


def _cipher(vault: Vault) -> Fernet:
    return Fernet(vault.key("back-ups"))


def _fingerprint(vault: Vault) -> str:
    """Tells a wrong secret from a damaged file."""
    return vault.key("fingerprint")[:12]
