"""The whole database in one file (gzipped JSON lines), which restores to either kind of database."""

import gzip
import json
import zlib
from pathlib import Path

from sqlalchemy import MetaData

from rifl.errors import InputError
from rifl.files import private_file
from rifl_server.store.database import Database, Transaction, migrate, revision
from rifl_server.store.tables import metadata

KIND = "rifl-backup"
ROWS_AT_ONCE = 100


def back_up(db: Database, path: Path) -> None:
    """One snapshot, so the coordinator may keep running."""
    with db.read() as tx, private_file(path) as file, gzip.open(file, "wt", compresslevel=3) as out:
        print(json.dumps({"kind": KIND, "format": 1, "revision": revision(tx)}), file=out)
        for table in metadata.sorted_tables:
            rows = tx.execute(table.select().execution_options(yield_per=ROWS_AT_ONCE))
            for some in rows.mappings().partitions():
                print(json.dumps([table.name, [dict(row) for row in some]]), file=out)


def restore(tx: Transaction, path: Path) -> None:
    """Rebuild the schema as it was at the back-up, fill it, then bring it up to date."""
    if revision(tx) is not None:
        raise InputError("This database is in use. Restore into a new folder or an empty database.")
    try:
        with gzip.open(path, "rt") as lines:
            header = json.loads(next(lines))
            if (header["kind"], header["format"]) != (KIND, 1):
                raise InputError(f"{path} has a format that this release cannot read. Upgrade rifl-server.")
            migrate(tx, header["revision"])
            schema = MetaData()
            schema.reflect(tx.connection)
            for table, rows in map(json.loads, lines):
                tx.execute(schema.tables[table].insert(), rows)
    except (gzip.BadGzipFile, zlib.error, EOFError, json.JSONDecodeError, StopIteration, KeyError, TypeError):
        raise InputError(f"{path} is not a whole back-up. Copy it again, or use another.") from None
    migrate(tx)
