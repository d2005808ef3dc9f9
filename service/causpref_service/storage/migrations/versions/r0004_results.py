"""Conversions, experiments, and the id under which a merged user's events were sent."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("events", sa.Column("merged_from", sa.Text))
    merged = sa.text("merged_from IS NOT NULL")
    op.create_index("events_merged", "events", ["merged_from"], sqlite_where=merged, postgresql_where=merged)
    op.create_table(
        "list_counts",
        *_list_group(),
        sa.Column("writer", sa.Text, primary_key=True),
        sa.Column("served", sa.BigInteger, nullable=False),
        sa.Column("converted", sa.BigInteger, nullable=False),
    )
    op.create_table("converted_lists", *_list_group(), sa.Column("serial", sa.Text, primary_key=True))
    op.create_table(
        "experiments",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("control", sa.BigInteger, nullable=False),
        sa.Column("treatment", sa.BigInteger, nullable=False),
        sa.Column("share", sa.Double, nullable=False),
        sa.Column("salt", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("stopped_at", sa.Double),
        sa.Column("stopped_by", sa.Text),
        sa.Column("totals", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "experiment_users",
        sa.Column("experiment", sa.BigInteger, primary_key=True),
        sa.Column("draw", sa.BigInteger, primary_key=True),
        sa.Column("treated", sa.Boolean, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("converted", sa.Boolean, nullable=False),
    )
    op.create_index("experiment_users_by_user", "experiment_users", ["user_id"])
    facts = sa.table("facts", sa.column("name", sa.Text), sa.column("value", sa.JSON))
    op.bulk_insert(facts, [{"name": "signing_key", "value": secrets.token_hex(32)}])


def _list_group() -> list[sa.Column[int] | sa.Column[str]]:
    return [
        sa.Column("day", sa.Integer, primary_key=True),
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("placement", sa.Text, primary_key=True),
    ]
