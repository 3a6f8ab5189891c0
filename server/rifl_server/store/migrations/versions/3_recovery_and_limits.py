"""Keep what recovery, bounded work, limited tokens and sites' notices need."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("assignments", sa.Column("notice", sa.Text()))
