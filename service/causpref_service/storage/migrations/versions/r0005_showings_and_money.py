"""Where an event's item was shown, the money that it stands for, and the list that led to it."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("events", sa.Column("slot", sa.Integer))
    op.add_column("events", sa.Column("value", sa.Double))
    op.add_column("events", sa.Column("recommendation_id", sa.Text))
