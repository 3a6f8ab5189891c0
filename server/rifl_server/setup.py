"""Opening a coordinator's database, and creating or restoring one."""

import logging
import secrets
import socket
from collections.abc import Collection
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
from rifl_server.store.vault import Vault, is_plain

log = logging.getLogger(__name__)


def connect(settings: ServerSettings) -> Database:
    """The folder and the database, made if need be."""
    settings.dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _database(settings)


def existing(settings: ServerSettings, *, with_keys: bool = True) -> Database:
    """The database of a coordinator that has been set up. Only its private keys need the secret."""
    if settings.database or settings.sqlite_file.exists():
        db = _database(settings)
        with db.write() as tx:
            if found := revision(tx):
                migrate(tx)
                were_plain = with_keys and _unlock(tx, settings)
        if found:
            if were_plain:
                db.scrub()
            return db
    place = "this database" if settings.database else settings.dir
    raise InputError(f"No coordinator is in {place}. Give its --dir or --database, or run `rifl-server run`.")


def prepare(db: Database, settings: ServerSettings) -> str:
    """Set up or upgrade the coordinator, and return its public address. Replicas may do so at once."""
    with db.write() as tx:
        migrate(tx)
        earlier_url = tx.scalar(select(coordinator.c.url))
        url = _public_url(settings, earlier_url)
        _require_own_folder(settings, identity.public_keys(tx) if earlier_url else ())
        if earlier_url is None:
            db.vault = _vault(settings) or _new_vault(settings)
            identity.create(tx, url)
        were_plain = _unlock(tx, settings)
        identity.constrain_authority(tx, url)
        tx.execute(coordinator.update().values(url=url, authority=_authority(tx, settings)))
        write_files(tx, settings, new_token=earlier_url is None)
    if were_plain:
        db.scrub()
    return url


def restore(settings: ServerSettings, path: Path, secret_file: Path | None = None) -> None:
    """`secret_file` is for a folder that has no secret yet, and is copied there."""
    own = _vault(settings)
    copied = _read_secret(secret_file) if own is None and secret_file and secret_file.exists() else None

    def vault() -> Vault:
        if not (own or copied):
            raise InputError(f"{path} is encrypted. Give the coordinator's secret.key as --secret.")
        return own or Vault(str(copied))

    with closing(connect(settings)) as db:
        with db.write() as tx:
            backup.restore(tx, path, vault)
            _require_own_folder(settings, identity.public_keys(tx))
            db.vault = own or _new_vault(settings, copied)
            were_plain = identity.lock_plain_keys(tx)
            tx.record(access.LOCAL.name, "coordinator.restored")
            recovery.after_restore(tx)
            write_files(tx, settings, new_token=True)
        if were_plain:
            db.scrub()


def _require_own_folder(settings: ServerSettings, keys: Collection[str]) -> None:
    """Or a start with the wrong database would replace the files by which the right one is trusted."""
    path = settings.operator_profile
    if path.exists() and Profile.from_file(path).coordinator_key not in keys:
        found = "another coordinator, or an earlier key of this one" if keys else "no coordinator"
        raise InputError(
            f"{path} belongs to a coordinator, but the database holds {found}. "
            "Give the right --database, or use a new --dir."
        )


def _unlock(tx: Transaction, settings: ServerSettings) -> bool:
    """Says whether the keys were plain until now."""
    if (vault := _vault(settings)) is None:
        # A secret made in the passing folder of a replica or a command would be lost, and the keys with it.
        is_home = settings.operator_profile.exists() or not settings.database
        if not (is_home and is_plain(tx.execute(select(coordinator.c.signing_key)).scalar_one())):
            raise InputError(
                f"The coordinator's secret is not in {settings.dir}. Copy its secret.key there, or set "
                "RIFL_SERVER_SECRET. On an upgrade from 0.1.0, set that to a new secret, and keep it."
            )
        vault = _new_vault(settings)
    tx.database.vault = vault
    return identity.lock_plain_keys(tx)


def _vault(settings: ServerSettings) -> Vault | None:
    if settings.secret:
        return Vault(settings.secret.get_secret_value().strip())
    return Vault(_read_secret(settings.secret_path)) if settings.secret_path.exists() else None


def _new_vault(settings: ServerSettings, secret: str | None = None) -> Vault:
    write_private(settings.secret_path, f"{secret or secrets.token_hex(32)}\n".encode())
    log.info("Keep a copy of %s apart from the back-ups: none opens without it.", settings.secret_path)
    return Vault(_read_secret(settings.secret_path))


def _read_secret(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace").strip()


def _database(settings: ServerSettings) -> Database:
    return Database(settings.database.get_secret_value() if settings.database else settings.sqlite_file)


def _public_url(settings: ServerSettings, earlier: str | None) -> str:
    """Sites sign the address, so one that they may know outlives the option that set it."""
    if settings.url:
        return settings.url
    if earlier and urlsplit(earlier).hostname not in certificates.LOOPBACK:
        return earlier
    host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
    return str(ServerSettings.load(url=f"https://{f'[{host}]' if ':' in host else host}:{settings.port}").url)


def _authority(tx: Transaction, settings: ServerSettings) -> str | None:
    if settings.issues_certificates:
        return certificates.root_of(identity.own_authority(tx))
    try:
        return certificates.public_part(settings.authority.read_bytes()) if settings.authority else None
    except ValueError:
        raise InputError(f"{settings.authority} holds no certificate. Give --authority a PEM file.") from None


def write_files(tx: Transaction, settings: ServerSettings, *, new_token: bool = False) -> None:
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
