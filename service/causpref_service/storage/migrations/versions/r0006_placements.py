"""Placements, the money that lists are credited with, and experiments on placements and holdouts."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "placements",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("settings", sa.Text, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
    )
    op.add_column("list_counts", sa.Column("value", sa.Double, nullable=False, server_default="0"))
    op.add_column("experiments", sa.Column("kind", sa.Text, nullable=False, server_default="version"))
    for name in ("placement", "settings", "rule"):
        op.add_column("experiments", sa.Column(name, sa.Text))
    op.add_column("experiment_users", sa.Column("first_list_at", sa.Double))
    # The time of these users' first lists was not kept. The start is the same for both arms.
    op.execute(
        "UPDATE experiment_users SET first_list_at = "
        "(SELECT started_at FROM experiments WHERE experiments.id = experiment_users.experiment)"
    )
