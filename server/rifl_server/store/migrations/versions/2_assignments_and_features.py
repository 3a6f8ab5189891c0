"""Name the assignments as such, and keep the features that sites have and that studies require."""

import sqlalchemy as sa
from alembic import op

from rifl.study.features import required
from rifl.wire import feature_list
from rifl.wire.messages import Plan

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.drop_index("seats_by_state")
    op.rename_table("seats", "assignments")
    op.create_index("assignments_by_state", "assignments", ["state", "study"])
    for table in ("sites", "studies"):
        op.add_column(table, sa.Column("features", sa.Text(), nullable=False, server_default=""))
    connection = op.get_bind()
    for study_id in connection.scalars(sa.text("SELECT id FROM studies")).all():
        payload = connection.scalar(sa.text("SELECT payload FROM plans WHERE study = :id"), {"id": study_id})
        features = feature_list.join(required(Plan.read(payload).study))
        connection.execute(
            sa.text("UPDATE studies SET features = :features WHERE id = :id"),
            {"id": study_id, "features": features},
        )
