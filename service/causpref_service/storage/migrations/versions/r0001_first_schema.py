"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_state()
    _create_data()
    _create_registry()
    _create_jobs()


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _key(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True)


def _create_numbered(name: str, *columns: sa.Column[Any]) -> None:
    serial = _key("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"))
    op.create_table(name, serial, *columns, sqlite_autoincrement=True)


def _index_present(name: str, table: str, column: str, *, unique: bool) -> None:
    present = sa.text(f"{column} IS NOT NULL")
    op.create_index(name, table, [column], unique=unique, sqlite_where=present, postgresql_where=present)


def _create_state() -> None:
    counters = op.create_table("counters", _key("name"), _required("value", sa.BigInteger))
    op.bulk_insert(counters, [{"name": name, "value": 0} for name in ("data", "imports", "registry")])
    op.create_table("facts", _key("name"), _required("value", sa.JSON))


def _create_data() -> None:
    op.create_table(
        "items",
        _key("item_id"),
        _required("features", sa.Text),
        sa.Column("withdrawn", sa.Text),
        _required("revision", sa.BigInteger),
    )
    op.create_index("items_by_revision", "items", ["revision"])
    _index_present("items_withdrawn", "items", "withdrawn", unique=False)
    op.create_table(
        "users", _key("user_id"), _required("features", sa.Text), _required("stamp", sa.BigInteger)
    )
    op.create_table("erasures", _key("digest"))
    _create_numbered(
        "events",
        _required("user_id", sa.Text),
        _required("item_id", sa.Text),
        sa.Column("timestamp", sa.Double),
        sa.Column("position", sa.Double),
        sa.Column("rating", sa.Double),
        sa.Column("event", sa.Text),
        sa.Column("event_id", sa.Text),
    )
    op.create_index("events_by_user", "events", ["user_id"])
    _index_present("events_once", "events", "event_id", unique=True)


def _create_registry() -> None:
    _create_numbered(
        "versions",
        _required("folder", sa.Text),
        _required("created_at", sa.Double),
        _required("source", sa.Text),
        _required("revision", sa.BigInteger),
        _required("last_event", sa.BigInteger),
        _required("user_features", sa.JSON),
        _required("settings", sa.JSON),
        _required("metrics", sa.JSON),
        sa.Column("gate_passed", sa.Boolean),
        sa.Column("gate_reason", sa.Text),
    )
    op.create_table("differences", _key("version", sa.BigInteger), _key("item_id"))
    _create_numbered("promotions", _required("version", sa.BigInteger))


def _create_jobs() -> None:
    _create_numbered(
        "jobs",
        _required("status", sa.Text),
        _required("request", sa.JSON),
        sa.Column("slot", sa.BigInteger),
        sa.Column("stage", sa.Text),
        _required("progress", sa.Double),
        _required("attempts", sa.Integer),
        sa.Column("lease", sa.Text),
        sa.Column("lease_expires_at", sa.Double),
        _required("created_at", sa.Double),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.Column("outcome", sa.JSON),
        sa.Column("error", sa.Text),
    )
    op.create_index("jobs_by_slot", "jobs", ["slot"], unique=True)
