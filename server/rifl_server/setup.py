"""Opening a coordinator's database, and creating or restoring one."""

import socket
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from sqlalchemy import select

from rifl.errors import InputError
from rifl.files import write_private
from rifl.wire.api import Profile, TokenRequest
from rifl_server import certificates
from rifl_server.service import access, identity, recovery
from rifl_server.settings import ServerSettings
from rifl_server.store import backup
from rifl_server.store.database import Database, Transaction, migrate, revision
from rifl_server.store.tables import coordinator

LOOPBACK = ("127.0.0.1", "::1", "localhost")


def connect(settings: ServerSettings) -> Database:
    """The folder and the database, made if need be."""
    settings.dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _database(settings)


def existing(settings: ServerSettings) -> Database:
    """The database of a coordinator that has been set up."""
    if settings.database or settings.sqlite_file.exists():
        db = _database(settings)
        with db.write() as tx:
            if revision(tx):
                migrate(tx)
                return db
    place = "this database" if settings.database else settings.dir
    raise InputError(f"No coordinator is in {place}. Give its --dir or --database, or run `rifl-server run`.")


def prepare(db: Database, settings: ServerSettings) -> str:
    """Set up or upgrade the coordinator, and return its public address. Replicas may do so at once."""
    with db.write() as tx:
        migrate(tx)
        earlier_url = tx.scalar(select(coordinator.c.url))
        url = _public_url(settings, earlier_url)
        if earlier_url is None:
            identity.create(tx, url)
        tx.execute(coordinator.update().values(url=url, authority=_authority(tx, settings)))
        _write_files(tx, settings, new_token=earlier_url is None)
    return url


def restore(settings: ServerSettings, path: Path) -> None:
    with closing(connect(settings)) as db, db.write() as tx:
        backup.restore(tx, path)
        tx.record(access.LOCAL.name, "coordinator.restored")
        recovery.after_restore(tx)
        _write_files(tx, settings, new_token=True)


def _database(settings: ServerSettings) -> Database:
    return Database(settings.database.get_secret_value() if settings.database else settings.sqlite_file)


def _public_url(settings: ServerSettings, earlier: str | None) -> str:
    """Sites sign the address, so one that they may know outlives the option that set it."""
    if settings.url:
        return settings.url
    if earlier and urlsplit(earlier).hostname not in LOOPBACK:
        return earlier
    host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
    return str(ServerSettings.load(url=f"https://{f'[{host}]' if ':' in host else host}:{settings.port}").url)


def _authority(tx: Transaction, settings: ServerSettings) -> str | None:
    if settings.issues_certificates:
        return certificates.public_part(tx.execute(select(coordinator.c.own_authority)).scalar_one())
    try:
        return certificates.public_part(settings.authority.read_bytes()) if settings.authority else None
    except ValueError:
        raise InputError(f"{settings.authority} holds no certificate. Give --authority a PEM file.") from None


def _write_files(tx: Transaction, settings: ServerSettings, *, new_token: bool) -> None:
    contact, path = identity.contact(tx), settings.operator_profile
    if authority := contact["authority"]:
        write_private(settings.dir / "ca.pem", authority.encode())
    if new_token:
        profile = access.issue_token(
            tx, access.LOCAL, TokenRequest(name="operator", role="operator", valid_for="365d")
        ).profile
    elif path.exists():
        profile = Profile.parse(path.read_bytes(), str(path)).model_copy(update=contact)
    else:
        return
    write_private(path, profile.to_bytes())
