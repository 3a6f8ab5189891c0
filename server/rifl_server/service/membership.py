"""Which sites belong to the consortium, and by which keys."""

import secrets
import time

from sqlalchemy import func, select

from rifl import limits
from rifl.errors import RefusedError, TrustError
from rifl.study.durations import duration
from rifl.wire import keys
from rifl.wire.api import InvitationInfo, InvitationRequest, NewInvitation, SiteInfo
from rifl.wire.documents import Envelope
from rifl.wire.messages import Invitation
from rifl.wire.outbound import Enrolment, KeyChange
from rifl_server.service import identity, lifecycle, names, recovery
from rifl_server.service.access import Actor, digest, not_recognised
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import invitations, site_keys, sites

ENROLLED = sites.c.revoked_at.is_(None)
_UNUSED = invitations.c.used_by.is_(None)


def invite(db: Database, actor: Actor, request: InvitationRequest) -> NewInvitation:
    """It replaces any unused invitation for the same site."""
    actor.require("operator")
    with db.write() as tx:
        return issue_invitation(tx, actor, request, secrets.token_hex(8), secrets.token_urlsafe(32))


def issue_invitation(
    tx: Transaction, actor: Actor, request: InvitationRequest, invitation_id: str, secret: str
) -> NewInvitation:
    site = request.site
    _require_distinct(tx, site)
    known = tx.scalar(select(sites.c.name).where(sites.c.name == site)) is not None
    if known and not request.rekey:
        raise RefusedError(f"{site} has enrolled before. To replace its key, invite it as a rekey.", 409)
    if request.rekey and not known:
        raise _unknown(site)
    if not known and tx.execute(select(func.count()).where(ENROLLED)).scalar_one() >= limits.SITES:
        raise RefusedError(f"A consortium has at most {limits.SITES} sites. Revoke one first.", 409)
    expires_at = time.time() + duration(request.valid_for).total_seconds()
    row = {"id": invitation_id, "site": site, "rekey": request.rekey, "expires_at": expires_at}
    tx.execute(invitations.delete().where(invitations.c.site == site, _UNUSED))
    tx.execute(invitations.insert(), row | {"digest": digest(secret)})
    tx.record(
        actor.name, "site.invited", site, invitation_id + (", to replace its key" if request.rekey else "")
    )
    return NewInvitation.model_validate(row | {"text": invitation_text(tx, site, secret)})


def invitation_text(tx: Transaction, site: str, secret: str) -> str:
    return Invitation.model_validate(identity.contact(tx) | {"site": site, "secret": secret}).to_text()


def list_invitations(db: Database, actor: Actor) -> list[InvitationInfo]:
    """Those that can still be used."""
    actor.require("operator")
    query = invitations.select().where(_UNUSED, invitations.c.expires_at > time.time())
    with db.read() as tx:
        rows = tx.execute(query.order_by(invitations.c.expires_at)).mappings()
        return [InvitationInfo.model_validate(row) for row in rows]


def withdraw_invitation(db: Database, actor: Actor, invitation_id: str) -> None:
    actor.require("operator")
    query = invitations.delete().where(invitations.c.id == invitation_id, _UNUSED)
    with db.write() as tx:
        site = tx.scalar(query.returning(invitations.c.site))
        if site is None:
            raise RefusedError("No unused invitation has this id. If it was used, revoke the site.", 404)
        tx.record(actor.name, "site.invitation_withdrawn", site)


def list_sites(db: Database) -> list[SiteInfo]:
    with db.read() as tx:
        found = [SiteInfo.model_validate(row) for row in tx.execute(sites.select()).mappings()]
    return sorted(found, key=lambda site: names.in_order(site.name))


def revoke_site(db: Database, actor: Actor, site: str) -> None:
    """Answers that hold a receipt still count; open rounds stop waiting for the site."""
    actor.require("operator")
    with db.write() as tx:
        found = tx.execute(sites.select().where(sites.c.name == site)).first()
        if found is None:
            raise _unknown(site)
        withdrawn = tx.execute(invitations.delete().where(invitations.c.site == site, _UNUSED)).rowcount
        if withdrawn:
            tx.record(actor.name, "site.invitation_withdrawn", site)
        if found.revoked_at is None:
            tx.record(actor.name, "site.revoked", site)
            tx.execute(sites.update().where(sites.c.name == site).values(revoked_at=time.time()))
            _distrust(tx, site)


def enrol(
    tx: Transaction, envelope: Envelope, features: str, *, key: str | None = None, site: str | None = None
) -> str:
    """Spend an invitation. `key` signed the request; `site` is named by a parcel."""
    enrolment = envelope.unverified(Enrolment)
    new_key, now = enrolment.public_key, time.time()
    try:
        keys.verify(envelope, Enrolment, new_key)
    except TrustError:
        raise not_recognised() from None
    invitation = tx.execute(
        invitations.select().where(invitations.c.digest == digest(enrolment.secret))
    ).first()
    if invitation is None or key not in (None, new_key) or site not in (None, invitation.site):
        raise not_recognised()
    name: str = invitation.site
    if invitation.used_by == new_key and new_key in trusted_keys(tx, name):
        return name  # the reply was lost
    if invitation.used_by or invitation.expires_at < now:
        raise not_recognised()
    _require_unused(tx, new_key)
    tx.execute(invitations.update().where(invitations.c.id == invitation.id).values(used_by=new_key))
    tx.record(name, "site.rekeyed" if invitation.rekey else "site.enrolled", name, new_key)
    row = {"key": new_key, "cursor": lifecycle.new_cursor(), "last_seen": now, "revoked_at": None}
    row["features"] = features
    if invitation.rekey:
        tx.execute(sites.update().where(sites.c.name == name).values(row))
        _distrust(tx, name)
    else:
        tx.execute(sites.insert().values(row | {"name": name, "enrolled_at": now}))
    tx.execute(site_keys.insert().values(key=new_key, site=name, trusted=True))
    return name


def set_features(tx: Transaction, site: str, features: str) -> None:
    """A change alters the inbox, since results are held back from an agent that cannot read them."""
    changed = sites.update().where(sites.c.name == site, ENROLLED, sites.c.features != features)
    if tx.execute(changed.values(features=features, cursor=lifecycle.new_cursor())).rowcount:
        tx.record(site, "site.features_changed", site, features)


def change_key(tx: Transaction, site: str, envelope: Envelope) -> None:
    change = envelope.unverified(KeyChange)
    for signer in (change.old_key, change.new_key):
        keys.verify(envelope, KeyChange, signer)
    # Read now, since an earlier request in this very transaction may have replaced the key.
    if change.old_key != tx.scalar(select(sites.c.key).where(sites.c.name == site)):
        if {change.old_key, change.new_key} <= trusted_keys(tx, site):
            return  # done before
        raise TrustError("The change does not start from this site's key. Ask the operator to re-key it.")
    _require_unused(tx, change.new_key)
    tx.execute(
        sites.update().where(sites.c.name == site).values(key=change.new_key, cursor=lifecycle.new_cursor())
    )
    tx.execute(site_keys.insert().values(key=change.new_key, site=site, trusted=True))
    tx.record(site, "site.key_rotated", site, change.new_key)


def repeated_key_change(tx: Transaction, old_key: str, envelope: Envelope | None) -> str:
    """The one thing that a key which is not enrolled may ask, since the reply to its change may be lost."""
    owner = select(sites.c.name, sites.c.key).join_from(sites, site_keys)
    site = tx.execute(owner.where(site_keys.c.key == old_key, site_keys.c.trusted)).first()
    if site and envelope and envelope.payload == KeyChange(old_key=old_key, new_key=site.key).to_bytes():
        return str(site.name)
    raise not_recognised()


def trusted_keys(tx: Transaction, site: str) -> set[str]:
    return set(tx.scalars(select(site_keys.c.key).where(site_keys.c.site == site, site_keys.c.trusted)))


def _require_distinct(tx: Transaction, site: str) -> None:
    """One hospital under two spellings would count twice towards a majority."""
    plain = names.plain(site)
    invited = select(invitations.c.site).where(_UNUSED, invitations.c.expires_at > time.time())
    for name in tx.scalars(select(sites.c.name).union(invited)).all():
        if name != site and names.plain(name) == plain:
            raise RefusedError(
                f"{name!r} is enrolled or invited, and {site!r} differs only in how it is written. "
                "For the same site use that spelling, as a rekey if enrolled; else choose another name.",
                409,
            )


def _require_unused(tx: Transaction, key: str) -> None:
    if tx.scalar(select(site_keys.c.key).where(site_keys.c.key == key)):
        raise RefusedError("This key has been enrolled before. Make a new one, in a new site folder.", 409)


def _distrust(tx: Transaction, site: str) -> None:
    tx.execute(site_keys.update().where(site_keys.c.site == site).values(trusted=False))
    lifecycle.stop_waiting_for(tx, site)
    recovery.settle(tx)


def _unknown(site: str) -> RefusedError:
    return RefusedError(f"No site is named {site}. List the sites to see their names.", 404)
