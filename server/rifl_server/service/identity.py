"""Who the coordinator is: its address, its certificate authority and its chain of signing keys."""

from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import select

from rifl.wire import keys
from rifl.wire.documents import Document, Envelope, format_of
from rifl_server import certificates
from rifl_server.service.lifecycle import new_cursor
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import coordinator, sites

_KEYS = select(coordinator.c.signing_key, coordinator.c.key_chain)


@dataclass(frozen=True)
class Signer:
    key: keys.Key
    chain: tuple[Envelope, ...]

    @cached_property
    def publics(self) -> list[str]:
        """Oldest first."""
        return keys.follow(self.chain)

    def seal(self, kind: type[Document], payload: str) -> Envelope:
        """Documents are stored bare and signed as they leave, so always by the newest key."""
        return keys.seal(kind.payload_type(format_of(payload)), payload.encode(), self.key)


def signer(tx: Transaction) -> Signer:
    pem, chain = tx.execute(_KEYS).one()

    def load() -> Signer:
        links = tuple(map(Envelope.model_validate_json, chain.splitlines()))
        return Signer(keys.Key.from_pem(pem.encode()), links)

    return tx.cached(("signer", chain), load)


def contact(tx: Transaction) -> dict[str, str | None]:
    """What an invitation or a profile says of the coordinator."""
    url, authority = tx.execute(select(coordinator.c.url, coordinator.c.authority)).one()
    return {"url": url, "authority": authority, "coordinator_key": signer(tx).key.public}


def create(tx: Transaction, url: str) -> None:
    key = keys.Key()
    tx.execute(
        coordinator.insert().values(
            id=1,
            url=url,
            own_authority=certificates.new_authority(),
            certificate_number=1,
            epoch="",
            signing_key=key.to_pem().decode(),
            key_chain=keys.next_link(key).to_bytes().decode(),
        )
    )
    tx.record("coordinator", "coordinator.created", key.public)


def rotate_key(db: Database, actor: str) -> str:
    """The old key signs the new one and is then dropped. Sites and analysts follow the chain."""
    with db.write() as tx:
        key, old = keys.Key(), signer(tx).key
        chain = coordinator.c.key_chain + "\n" + keys.next_link(key, old).to_bytes().decode()
        tx.execute(coordinator.update().values(signing_key=key.to_pem().decode(), key_chain=chain))
        refresh_inboxes(tx)
        tx.record(actor, "coordinator.key_rotated", key.public)
    return key.public


def refresh_inboxes(tx: Transaction) -> None:
    tx.execute(sites.update().values(cursor=new_cursor()))


def rotate_certificate(db: Database, actor: str) -> None:
    with db.write() as tx:
        tx.execute(coordinator.update().values(certificate_number=coordinator.c.certificate_number + 1))
        tx.record(actor, "coordinator.certificate_rotated")
