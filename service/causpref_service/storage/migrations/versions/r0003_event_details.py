"""Events' weights, baskets and context; reading events by time; and summaries of long histories."""

import sqlalchemy as sa
from alembic import op

from causpref_service.storage.database import now

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name, kind in (("weight", sa.Double), ("basket_id", sa.Text), ("context", sa.Text)):
        op.add_column("events", sa.Column(name, kind))
    op.add_column("events", sa.Column("future_timestamp", sa.Double))
    op.drop_index("events_by_user", "events")
    op.create_index("events_by_user", "events", ["user_id", "id"])
    op.create_index("events_by_time", "events", ["timestamp"])
    redate = sa.text(
        "UPDATE events SET future_timestamp = timestamp, timestamp = :now WHERE timestamp > :now"
    )
    op.execute(redate.bindparams(now=now(op.get_bind())))
    op.create_table(
        "history_summaries",
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("last_event", sa.BigInteger, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
    )
    op.execute("INSERT INTO counters (name, value) VALUES ('rewrites', 0)")
