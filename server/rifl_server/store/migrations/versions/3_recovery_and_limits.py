"""Keep what recovery, bounded work, limited tokens and sites' notices need."""

import hashlib
import time
from typing import Any

import sqlalchemy as sa
from alembic import op

from rifl.wire.documents import Envelope

revision = "3"
down_revision = "2"

SLOWEST_LANE = "2"


def upgrade() -> None:
    _add("coordinator", "epoch", sa.Text(), "")
    op.add_column("coordinator", sa.Column("checked_at", sa.Double()))
    op.add_column("assignments", sa.Column("deferred", sa.Boolean()))
    for table, name in [
        ("assignments", "notice"),
        ("assignments", "mark"),
        ("studies", "result"),
        ("studies", "closure"),
        ("results", "claim"),
        ("tokens", "studies"),
        ("coordinator", "announcement"),
    ]:
        op.add_column(table, sa.Column(name, sa.Text()))
    _add("members", "awaited", sa.Boolean(), sa.false())
    _add("members", "disputes", sa.Boolean(), sa.false())
    _add("results", "lane", sa.Integer(), SLOWEST_LANE)
    _add("results", "asked_by", sa.Text(), "")
    _add("results", "started_at", sa.Double(), "0")
    op.create_index("results_by_asker", "results", ["asked_by", "started_at"])
    _add("studies", "series", sa.Text(), "")
    op.execute("UPDATE studies SET series = hash")
    op.create_index("studies_by_series", "studies", ["series"])
    # Existing tokens keep all that they could do, for a year.
    _add("tokens", "expires_at", sa.Double(), str(int(time.time()) + 365 * 86400))
    _add("tokens", "answers", sa.Boolean(), sa.true())
    op.create_table(
        "promises",
        sa.Column("study", sa.Text(), sa.ForeignKey("studies.id"), primary_key=True),
        sa.Column("site", sa.Text(), sa.ForeignKey("sites.name"), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("round", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("digest", sa.Text(), primary_key=True),
    )
    _fill_in_digests(op.get_bind())


def _add(table: str, name: str, kind: Any, default: Any) -> None:
    op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))


def _fill_in_digests(connection: sa.Connection) -> None:
    """Row by row, since together they may not fit in memory."""
    answered = sa.text("SELECT study, round, site FROM assignments WHERE answer IS NOT NULL")
    this = "WHERE study = :study AND round = :round AND site = :site"
    for key in map(dict, connection.execute(answered).mappings().all()):
        answer = connection.scalar(sa.text(f"SELECT answer FROM assignments {this}"), key)
        mark = Envelope.model_validate_json(answer).mark
        connection.execute(sa.text(f"UPDATE assignments SET mark = :mark {this}"), key | {"mark": mark})
    for study in connection.scalars(sa.text("SELECT id FROM studies WHERE state = 'published'")).all():
        query = sa.text("SELECT payload FROM results WHERE study = :id AND label = ''")
        digest = hashlib.sha256(connection.scalar(query, {"id": study}).encode()).hexdigest()
        connection.execute(
            sa.text("UPDATE studies SET result = :digest WHERE id = :id"), {"id": study, "digest": digest}
        )
