"""Users: their roles, tokens and browser sessions, and the audit log of what they did."""

import hashlib
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from sqlalchemy import bindparam, select

from rifl.errors import InputError, RefusedError
from rifl.study.durations import duration
from rifl.wire.api import (
    PAGE_SIZE,
    AuditEntry,
    AuditFilter,
    NewToken,
    Profile,
    TokenInfo,
    TokenRequest,
    UserRole,
)
from rifl_server.service import identity
from rifl_server.service.audit_search import conditions
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import audit, sessions, studies, tokens

SESSION_HOURS = 12
SESSION_SECONDS = SESSION_HOURS * 3600

_HOLDERS = tokens.select().where(tokens.c.revoked_at.is_(None), tokens.c.expires_at > bindparam("now"))
_HOLDER = _HOLDERS.where(tokens.c.digest == bindparam("digest"))


@dataclass(frozen=True)
class Actor:
    name: str
    role: UserRole
    token_id: str = ""
    studies: tuple[str, ...] | None = None
    """The only ones that it can see; None for all."""
    answers: bool = True
    """Whether it may read hospitals' own answers."""

    def may(self, role: UserRole) -> bool:
        return get_args(UserRole).index(self.role) >= get_args(UserRole).index(role)

    def require(self, role: UserRole) -> None:
        if not self.may(role):
            raise RefusedError(f"This needs the {role} role; yours is {self.role}. Ask the operator.", 403)

    def sees(self, study_id: str) -> bool:
        return self.studies is None or study_id in self.studies

    @property
    def may_create(self) -> bool:
        return self.may("analyst") and self.studies is None

    def require_creator(self) -> None:
        self.require("analyst")
        if not self.may_create:
            raise RefusedError("This token is limited to named studies. Ask the operator for another.", 403)

    def require_answers(self) -> None:
        if not self.answers:
            raise RefusedError("This holds hospitals' own answers. Ask the operator to grant them.", 403)


LOCAL = Actor("rifl-server", "operator")  # whoever can open the database
_PROVIDER = Actor("single sign-on", "operator")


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
        holder = tx.execute(_HOLDER, {"digest": digest(token), "now": time.time()}).mappings().first()
    if holder is None:
        raise not_recognised()
    return _actor(holder)


def create_token(db: Database, actor: Actor, request: TokenRequest) -> NewToken:
    actor.require("operator")
    with db.write() as tx:
        return issue_token(tx, actor, request)


def issue_token(
    tx: Transaction,
    actor: Actor,
    request: TokenRequest,
    token_id: str | None = None,
    token: str | None = None,
) -> NewToken:
    """Its id and its secret are drawn, unless given."""
    named = set(request.studies or ())
    if unknown := named - set(tx.scalars(select(studies.c.id).where(studies.c.id.in_(named)))):
        raise InputError(f"No study has the id {min(unknown)}. List the studies to see theirs.")
    token, now = token or f"rifl_{secrets.token_urlsafe(32)}", time.time()
    row = {
        "id": token_id or secrets.token_hex(8),
        "name": request.name,
        "role": request.role,
        "studies": ",".join(sorted(named)) or None,
        "answers": request.answers or request.role != "reader",
        "created_at": now,
        "expires_at": now + duration(request.valid_for).total_seconds(),
    }
    tx.execute(tokens.insert(), row | {"digest": digest(token)})
    terms = request.model_dump_json(include={"valid_for", "studies", "answers"}, exclude_none=True)
    tx.record(actor.name, "token.created", request.name, f"{request.role}, {row['id']}, {terms}")
    profile = Profile.model_validate(identity.contact(tx) | {"token": token})
    return NewToken.model_validate(_fields(row) | {"profile": profile})


def list_tokens(db: Database, actor: Actor) -> list[TokenInfo]:
    actor.require("operator")
    with db.read() as tx:
        rows = tx.execute(tokens.select().order_by(tokens.c.created_at)).mappings()
        return [TokenInfo.model_validate(_fields(row)) for row in rows]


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
    actor = authenticate(db, token)
    with db.write() as tx:
        return _start_session(tx, actor.name, actor.token_id)


def sign_in_vouched(db: Database, name: str, role: UserRole) -> str:
    """For someone whom the identity provider names. Their session has a token that nobody is given, so that
    an operator can list and revoke it."""
    request = TokenRequest.parse({"name": name, "role": role, "valid_for": f"{SESSION_HOURS}h"}, "The name")
    with db.write() as tx:
        return _start_session(tx, request.name, issue_token(tx, _PROVIDER, request).id)


def signed_in(db: Database, secret: str) -> Actor | None:
    """A session ends when it or its token expires, or when the token is revoked."""
    now = time.time()
    live = (sessions.c.digest == digest(secret)) & (sessions.c.expires_at > now)
    with db.read() as tx:
        holder = tx.execute(_HOLDERS.join(sessions).where(live), {"now": now}).mappings().first()
    return _actor(holder) if holder else None


def sign_out(db: Database, secret: str) -> None:
    with db.write() as tx:
        tx.execute(sessions.delete().where(sessions.c.digest == digest(secret)))


def audit_log(
    db: Database,
    actor: Actor,
    wanted: AuditFilter | None = None,
    *,
    after: int = 0,
    before: int | None = None,
    limit: int = PAGE_SIZE,
) -> list[AuditEntry]:
    """The oldest entries after `after`; or, given `before`, the newest entries before it, newest first."""
    actor.require("operator")
    query = audit.select().where(audit.c.number > after, *conditions(wanted or AuditFilter())).limit(limit)
    if before is None:
        query = query.order_by(audit.c.number)
    else:
        query = query.where(audit.c.number < before).order_by(audit.c.number.desc())
    with db.read() as tx:
        return [AuditEntry.model_validate(row) for row in tx.execute(query).mappings()]


def _start_session(tx: Transaction, name: str, token_id: str) -> str:
    secret, expires_at = secrets.token_urlsafe(32), time.time() + SESSION_SECONDS
    tx.execute(sessions.insert().values(digest=digest(secret), token=token_id, expires_at=expires_at))
    tx.record(name, "session.started")
    return secret


def _fields(token: Mapping[Any, Any]) -> dict[str, Any]:
    return {**token, "studies": token["studies"] and tuple(token["studies"].split(","))}


def _actor(token: Mapping[Any, Any]) -> Actor:
    return Actor(token["name"], token["role"], token["id"], _fields(token)["studies"], token["answers"])
