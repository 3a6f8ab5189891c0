"""Joining a consortium with an invitation."""

from rifl.errors import InputError
from rifl.wire.messages import Invitation
from rifl.wire.outbound import KeyChange
from rifl_agent.release import gate
from rifl_agent.storage.site import Site
from rifl_agent.storage.store import Identity
from rifl_agent.sync import receiving
from rifl_agent.sync.connection import Connection


def enrol(site: Site, invitation: Invitation, *, offline: bool = False) -> None:
    """A failure changes nothing, so the same invitation can be tried again."""
    known = site.store.identity()
    if known and known.key and known.site != invitation.site:
        raise InputError(
            f'{site.folder} is enrolled as "{known.site}". Give "{invitation.site}" its own --dir.'
        )
    entry = gate.enrolment(site, invitation.secret)
    rotated = {change.envelope.unverified(KeyChange).old_key for change in site.ledger.find(KeyChange.KIND)}
    if known and receiving.new_key_of(entry) in {known.key, *rotated}:  # this invitation has done its work
        if known.key and not offline:  # but the site may have been revoked since
            with Connection(site) as connection:
                connection.poll(site.key(known.key))
        return
    pinned = invitation.coordinator_key
    # Keys after the pinned one may have been lost in a restore. They still vouch for what they signed.
    earlier = known.coordinator_keys if known and pinned in known.coordinator_keys else ()
    identity = Identity(
        site=invitation.site,
        url=invitation.url,
        authority=invitation.authority,
        coordinator_keys=(*(key for key in earlier if key != pinned), pinned),
        key=known.key if known else None,
    )
    if not offline:
        with Connection(site, identity) as connection:
            connection.upload(entry, site.key(receiving.new_key_of(entry)))
    with site.store.transaction():
        site.store.set_identity(identity)
        if offline:
            site.store.queue(entry)
        else:
            receiving.settle(site, entry)
