"""Users: their roles, tokens and browser sessions, and the audit log of what they did."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import bindparam, select

from rifl.errors import RefusedError
from rifl.wire.api import PAGE_SIZE, AuditEntry, NewToken, Profile, TokenInfo, TokenRequest, UserRole
from rifl_server.service import identity
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import audit, sessions, tokens

SESSION_SECONDS = 12 * 3600

_HOLDERS = select(tokens.c.name, tokens.c.role, tokens.c.id).where(tokens.c.revoked_at.is_(None))
_HOLDER = _HOLDERS.where(tokens.c.digest == bindparam("digest"))


@dataclass(frozen=True)
class Actor:
    name: str
    role: UserRole
    token_id: str = ""

    def may(self, role: UserRole) -> bool:
        return get_args(UserRole).index(self.role) >= get_args(UserRole).index(role)

    def require(self, role: UserRole) -> None:
        if not self.may(role):
            raise RefusedError(f"This needs the {role} role; yours is {self.role}. Ask the operator.", 403)


LOCAL = Actor("rifl-server", "operator")  # whoever can open the database


def not_recognised() -> RefusedError:
    """The one refusal for every credential, so that it reveals nothing of who is enrolled."""
    return RefusedError(
        "The coordinator does not accept these credentials. They may be missing, wrong, used, expired or "
        "revoked, or the clock or the coordinator's address may be wrong. Check them with the operator.",
        401,
    )


def digest(text: str) -> str:
    """Secrets here are 256 random bits, so a fast hash protects them."""
    return hashlib.sha256(text.encode()).hexdigest()


def authenticate(db: Database, token: str) -> Actor:
    with db.read() as tx:
        holder = tx.execute(_HOLDER, {"digest": digest(token)}).first()
    if holder is None:
        raise not_recognised()
    return Actor(*holder)


def create_token(db: Database, actor: Actor, request: TokenRequest) -> NewToken:
    actor.require("operator")
    with db.write() as tx:
        return issue_token(tx, actor, request)


def issue_token(tx: Transaction, actor: Actor, request: TokenRequest) -> NewToken:
    token = f"rifl_{secrets.token_urlsafe(32)}"
    row = {"id": secrets.token_hex(8), "name": request.name, "role": request.role, "created_at": time.time()}
    tx.execute(tokens.insert(), row | {"digest": digest(token)})
    tx.record(actor.name, "token.created", request.name, f"{request.role}, {row['id']}")
    profile = Profile.model_validate(identity.contact(tx) | {"token": token})
    return NewToken.model_validate(row | {"profile": profile})


def list_tokens(db: Database, actor: Actor) -> list[TokenInfo]:
    actor.require("operator")
    with db.read() as tx:
        rows = tx.execute(tokens.select().order_by(tokens.c.created_at)).mappings()
        return [TokenInfo.model_validate(row) for row in rows]


def revoke_token(db: Database, actor: Actor, token_id: str) -> None:
    actor.require("operator")
    with db.write() as tx:
        token = tx.execute(tokens.select().where(tokens.c.id == token_id)).first()
        if token is None:
            raise RefusedError("No token has this id. List the tokens to see theirs.", 404)
        if token.revoked_at is None:
            tx.execute(tokens.update().where(tokens.c.id == token_id).values(revoked_at=time.time()))
            tx.record(actor.name, "token.revoked", token.name, token_id)


def sign_in(db: Database, token: str) -> str:
    """Start a browser session; the secret that is returned belongs in a cookie."""
    actor, secret = authenticate(db, token), secrets.token_urlsafe(32)
    with db.write() as tx:
        expires_at = time.time() + SESSION_SECONDS
        tx.execute(
            sessions.insert().values(digest=digest(secret), token=actor.token_id, expires_at=expires_at)
        )
        tx.record(actor.name, "session.started")
    return secret


def signed_in(db: Database, secret: str) -> Actor | None:
    """A session ends when it expires, or when its token is revoked."""
    live = (sessions.c.digest == digest(secret)) & (sessions.c.expires_at > time.time())
    with db.read() as tx:
        holder = tx.execute(_HOLDERS.join_from(tokens, sessions).where(live)).first()
    return Actor(*holder) if holder else None


def sign_out(db: Database, secret: str) -> None:
    with db.write() as tx:
        tx.execute(sessions.delete().where(sessions.c.digest == digest(secret)))


def audit_log(
    db: Database, actor: Actor, *, after: int = 0, before: int | None = None, limit: int = PAGE_SIZE
) -> list[AuditEntry]:
    """The oldest entries after `after`; or, given `before`, the newest entries before it, newest first."""
    actor.require("operator")
    query = audit.select().where(audit.c.number > after).limit(limit)
    if before is None:
        query = query.order_by(audit.c.number)
    else:
        query = query.where(audit.c.number < before).order_by(audit.c.number.desc())
    with db.read() as tx:
        return [AuditEntry.model_validate(row) for row in tx.execute(query).mappings()]
