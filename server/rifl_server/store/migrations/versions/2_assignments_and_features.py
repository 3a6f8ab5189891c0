"""Name the assignments as such."""

from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.drop_index("seats_by_state")
    op.rename_table("seats", "assignments")
    op.create_index("assignments_by_state", "assignments", ["state", "study"])
