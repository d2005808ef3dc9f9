"""Counts of recent requests' values, for drift."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "drift_counts",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("period", sa.BigInteger, primary_key=True),
        sa.Column("writer", sa.Text, primary_key=True),
        sa.Column("counts", sa.JSON, nullable=False),
    )
