"""Invitations and tokens for a browser, which may send one form twice and lose either reply.

The secret follows from the session and the form, under the coordinator's key. So that session can be shown it
again, though only its hash is stored, and a repeated form makes nothing new.
"""

import base64
import hmac
import time

from sqlalchemy import select

from rifl.errors import RefusedError
from rifl.schema import Message
from rifl.wire.api import InvitationInfo, InvitationRequest, Profile, TokenRequest
from rifl_server.service import access, identity, membership
from rifl_server.service.access import Actor, digest
from rifl_server.store.database import Database
from rifl_server.store.tables import audit, invitations, tokens

_UNUSED = invitations.c.used_by.is_(None)


def invite(db: Database, actor: Actor, session: str, form: str, request: InvitationRequest) -> str:
    """The invitation's id. It never replaces one that may have been sent."""
    actor.require("operator")
    own = _id(session, form, request)
    made = select(audit.c.number).where(audit.c.action == "site.invited", audit.c.detail.startswith(own))
    waiting = select(invitations.c.id).where(invitations.c.site == request.site, _UNUSED)
    with db.write() as tx:
        if tx.scalar(made):  # asked of the log, so that a withdrawn one is not brought back
            return own
        if tx.scalar(waiting.where(invitations.c.expires_at > time.time())):
            raise RefusedError(
                f"{request.site} has an invitation, which stays valid. To make another, withdraw it first.",
                409,
            )
        return membership.issue_invitation(tx, actor, request, own, _secret(db, session, own)).id


def invitation(
    db: Database, actor: Actor, session: str, own: str
) -> tuple[InvitationInfo | None, str | None]:
    """While it can be used; and its text, if this session made it."""
    actor.require("operator")
    query = invitations.select().where(
        invitations.c.id == own, _UNUSED, invitations.c.expires_at > time.time()
    )
    secret = _secret(db, session, own)
    with db.read() as tx:
        if (row := tx.execute(query).mappings().first()) is None:
            return None, None
        text = (
            membership.invitation_text(tx, row["site"], secret) if row["digest"] == digest(secret) else None
        )
    return InvitationInfo.model_validate(row), text


def create_token(db: Database, actor: Actor, session: str, form: str, request: TokenRequest) -> str:
    """The token's id."""
    actor.require("operator")
    own = _id(session, form, request)
    with db.write() as tx:
        if not tx.scalar(select(tokens.c.id).where(tokens.c.id == own)):
            access.issue_token(tx, actor, request, own, _token(db, session, own))
    return own


def profile(db: Database, actor: Actor, session: str, own: str) -> Profile | None:
    """If this session made the token, and it is not revoked."""
    actor.require("operator")
    token = _token(db, session, own)
    query = select(tokens.c.id).where(tokens.c.digest == digest(token), tokens.c.revoked_at.is_(None))
    with db.read() as tx:
        return Profile.model_validate(identity.contact(tx) | {"token": token}) if tx.scalar(query) else None


def _id(session: str, form: str, request: Message) -> str:
    return digest(session + form + request.model_dump_json())[:16]


def _token(db: Database, session: str, own: str) -> str:
    return f"rifl_{_secret(db, session, own)}"


def _secret(db: Database, session: str, own: str) -> str:
    secret = hmac.digest(db.vault.key("credentials").encode(), f"{session} {own}".encode(), "sha256")
    return base64.urlsafe_b64encode(secret).decode().rstrip("=")
