"""An event's slot, value and list; and which of an item's values a request has set."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("events", sa.Column("slot", sa.Integer))
    op.add_column("events", sa.Column("value", sa.Double))
    op.add_column("events", sa.Column("recommendation_id", sa.Text))
    op.add_column("items", sa.Column("posted", sa.Text))
