"""Finding entries in the audit log."""

from collections.abc import Iterator
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, func, select

from rifl.wire.api import AuditFilter
from rifl_server.store.database import Database
from rifl_server.store.tables import audit


def conditions(wanted: AuditFilter) -> Iterator[ColumnElement[bool]]:
    if wanted.site:
        yield _is(audit.c.subject, wanted.site) | _is(audit.c.actor, wanted.site)
    if wanted.person:
        yield _is(audit.c.actor, wanted.person) | (
            audit.c.action.startswith("token.") & _is(audit.c.subject, wanted.person)
        )
    if wanted.action:
        yield audit.c.action.startswith(wanted.action, autoescape=True)
    if wanted.since:
        yield func.substr(audit.c.at, 1, 10) >= wanted.since.isoformat()
    if wanted.until:
        yield func.substr(audit.c.at, 1, 10) <= wanted.until.isoformat()
    if wanted.search:
        line = audit.c.actor + "\n" + audit.c.action + "\n" + audit.c.subject + "\n" + audit.c.detail
        yield line.icontains(wanted.search, autoescape=True)


def actions(db: Database) -> list[str]:
    """Those that have happened."""
    with db.read() as tx:
        return sorted(tx.scalars(select(audit.c.action).distinct()))


def latest(db: Database, action: str, subject: str) -> tuple[str, datetime] | None:
    """Who last did this, and when."""
    query = select(audit.c.actor, audit.c.at).where(audit.c.action == action, audit.c.subject == subject)
    with db.read() as tx:
        found = tx.execute(query.order_by(audit.c.number.desc()).limit(1)).first()
    return (found.actor, datetime.fromisoformat(found.at).astimezone(UTC)) if found else None


def _is(column: ColumnElement[str], name: str) -> ColumnElement[bool]:
    return func.lower(column) == func.lower(name)
