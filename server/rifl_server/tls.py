"""The certificate that a replica presents, renewed while it runs."""

import ssl
import time

from sqlalchemy import select

from rifl.errors import InputError
from rifl.files import write_private
from rifl_server import certificates
from rifl_server.settings import ServerSettings
from rifl_server.store.database import Database
from rifl_server.store.tables import coordinator

RENEWAL_SECONDS = 24 * 3600


class Tls:
    def __init__(self, db: Database, settings: ServerSettings, url: str) -> None:
        self._db, self._settings = db, settings
        self._hosts = certificates.own_hosts(url)
        self._version: tuple[int, float] | None = None
        self.renew()
        self.context = self._current
        # Each handshake moves to the newest context, so a faulty new file never spoils the one in use.
        self.context.sni_callback = lambda connection, *_: setattr(connection, "context", self._current)

    def renew(self) -> None:
        """Daily, and when the operator asks."""
        with self._db.read() as tx:
            number, authority = tx.execute(
                select(coordinator.c.certificate_number, coordinator.c.own_authority)
            ).one()
        version = (number, time.time() // RENEWAL_SECONDS)
        if version != self._version:
            self._version = version
            self._current: ssl.SSLContext = self._load(authority)

    def _load(self, authority: str) -> ssl.SSLContext:
        path = self._settings.certificate
        if path is None:
            path = self._settings.dir / "tls.pem"
            write_private(path, certificates.issue(self._db.vault.unlock(authority), self._hosts).encode())
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(path, self._settings.certificate_key, password="")
        except ssl.SSLError:
            raise InputError(
                f"{path} and its key cannot be loaded. Give a PEM certificate chain as --certificate, "
                "and its unencrypted key as --certificate-key."
            ) from None
        return context
