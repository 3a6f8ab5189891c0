"""Who the coordinator is: its address, its certificate authority and its chain of signing keys."""

from dataclasses import dataclass

from sqlalchemy import select

from rifl.wire import keys
from rifl.wire.documents import Document, Envelope, format_of
from rifl.wire.messages import Authority
from rifl_server import certificates
from rifl_server.service.lifecycle import new_cursor, new_epoch
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import coordinator, sites
from rifl_server.store.vault import is_plain

_KEYS = select(coordinator.c.signing_key, coordinator.c.key_chain)


@dataclass(frozen=True)
class Signer:
    key: keys.Key
    chain: tuple[Envelope, ...]

    def seal(self, kind: type[Document], payload: str) -> Envelope:
        """Documents are stored bare and signed as they leave, so always by the newest key."""
        return keys.seal(kind.payload_type(format_of(payload)), payload.encode(), self.key)


def signer(tx: Transaction) -> Signer:
    pem, chain = tx.execute(_KEYS).one()

    def load() -> Signer:
        return Signer(keys.Key.from_pem(tx.database.vault.unlock(pem).encode()), _links(chain))

    return tx.cached(("signer", chain), load)


def contact(tx: Transaction) -> dict[str, str | None]:
    """What an invitation or a profile says of the coordinator."""
    url, authority = tx.execute(select(coordinator.c.url, coordinator.c.authority)).one()
    return {"url": url, "authority": authority, "coordinator_key": public_keys(tx)[-1]}


def public_keys(tx: Transaction) -> list[str]:
    """Oldest first. They need no secret."""
    chain = tx.execute(select(coordinator.c.key_chain)).scalar_one()
    return tx.cached(("keys", chain), lambda: keys.follow(_links(chain)))


def announcement(tx: Transaction) -> Envelope | None:
    """Of the own authority, while that is the one that sites must trust."""
    authority, announced = tx.execute(select(coordinator.c.authority, coordinator.c.announcement)).one()
    if announced and Authority.read(announced).certificate == authority:
        return signer(tx).seal(Authority, announced)
    return None


def own_authority(tx: Transaction) -> str:
    return tx.database.vault.unlock(tx.execute(select(coordinator.c.own_authority)).scalar_one())


def create(tx: Transaction, url: str) -> None:
    key, vault = keys.Key(), tx.database.vault
    tx.execute(
        coordinator.insert().values(
            id=1,
            url=url,
            own_authority=vault.lock(certificates.new_authority(certificates.own_hosts(url))),
            certificate_number=1,
            epoch="",
            signing_key=vault.lock(key.to_pem().decode()),
            key_chain=keys.next_link(key).to_bytes().decode(),
        )
    )
    tx.record("coordinator", "coordinator.created", key.public)


def lock_plain_keys(tx: Transaction) -> bool:
    """Says whether there were any. Otherwise it checks that the secret opens them."""
    vault = tx.database.vault
    key, authority = tx.execute(select(coordinator.c.signing_key, coordinator.c.own_authority)).one()
    if not is_plain(key):
        vault.unlock(key)
        return False
    tx.execute(coordinator.update().values(signing_key=vault.lock(key), own_authority=vault.lock(authority)))
    tx.record("coordinator", "coordinator.keys_encrypted")
    return True


def constrain_authority(tx: Transaction, url: str) -> None:
    authority = own_authority(tx)
    if (constrained := certificates.constrained(authority, certificates.own_hosts(url))) != authority:
        _set_authority(tx, constrained)
        tx.record("coordinator", "coordinator.authority_constrained", url)


def rotate_authority(db: Database, actor: str) -> None:
    """The old key signs a link to the new one and is then dropped. Sites move to the new one."""
    with db.write() as tx:
        hosts = certificates.own_hosts(str(contact(tx)["url"]))
        _set_authority(tx, certificates.successor(own_authority(tx), hosts))
        tx.record(actor, "coordinator.authority_rotated")


def rotate_key(db: Database, actor: str) -> str:
    """The old key signs the new one and is then dropped. Sites and analysts follow the chain."""
    with db.write() as tx:
        key, old = keys.Key(), signer(tx).key
        chain = coordinator.c.key_chain + "\n" + keys.next_link(key, old).to_bytes().decode()
        tx.execute(
            coordinator.update().values(signing_key=db.vault.lock(key.to_pem().decode()), key_chain=chain)
        )
        refresh_inboxes(tx)
        tx.record(actor, "coordinator.key_rotated", key.public)
    return key.public


def refresh_inboxes(tx: Transaction) -> None:
    tx.execute(sites.update().values(cursor=new_cursor()))


def rotate_certificate(db: Database, actor: str) -> None:
    with db.write() as tx:
        tx.execute(coordinator.update().values(certificate_number=coordinator.c.certificate_number + 1))
        tx.record(actor, "coordinator.certificate_rotated")


def _set_authority(tx: Transaction, authority: str) -> None:
    row, root = tx.execute(coordinator.select()).one(), certificates.root_of(authority)
    number = Authority.read(row.announcement).number + 1 if row.announcement else 1
    in_use = row.authority == certificates.root_of(own_authority(tx))
    changes = {
        "own_authority": tx.database.vault.lock(authority),
        "authority": root if in_use else row.authority,
        "announcement": Authority(number=number, certificate=root).to_bytes().decode(),
        "certificate_number": row.certificate_number + 1,
    }
    tx.execute(coordinator.update().values(changes))
    new_epoch(tx)
    refresh_inboxes(tx)


def _links(chain: str) -> tuple[Envelope, ...]:
    return tuple(map(Envelope.model_validate_json, chain.splitlines()))
