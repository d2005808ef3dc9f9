"""The schema. A change here needs a migration; a test holds the two together."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()
Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers only an INTEGER key by itself

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

# Small JSON documents: the columns of users, items and context, the rule for positive events, the hold on
# promotion, the key that signs recommendation ids, and a mark for each erased user who has returned.
facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

# `features` is JSON kept as text: bulk loads write it directly, and JSONB cannot hold a NUL.
items = Table(
    "items",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("features", Text, nullable=False),
    Column("withdrawn", Text),  # null while it may be recommended; otherwise hidden, absent or deleted
    Column("revision", BigInteger, nullable=False),
    Column("posted", Text),  # JSON, with a key for each value that a request has set; imports read it
    Index("items_by_revision", "revision"),
    Index(
        "items_withdrawn",
        "withdrawn",
        sqlite_where=text("withdrawn IS NOT NULL"),
        postgresql_where=text("withdrawn IS NOT NULL"),
    ),
)

users = Table(
    "users",
    metadata,
    Column("user_id", Text, primary_key=True),
    Column("features", Text, nullable=False),
    Column(
        "stamp", BigInteger, nullable=False
    ),  # validates caches: random, and new with each write but feedback
)

erasures = Table("erasures", metadata, Column("digest", Text, primary_key=True))

events = Table(
    "events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("user_id", Text, nullable=False),
    Column("item_id", Text, nullable=False),
    Column("timestamp", Double),
    Column("position", Double),
    Column("rating", Double),
    Column("event", Text),
    Column("event_id", Text),
    Column("weight", Double),
    Column("basket_id", Text),
    Column("context", Text),  # JSON, as `features` is
    Column("future_timestamp", Double),  # as given, if that was yet to come; `timestamp` is then its arrival
    Column("merged_from", Text),  # the user id that it was sent under, if a merge has changed that
    Column("slot", Integer),
    Column("value", Double),
    Column("recommendation_id", Text),
    Index("events_by_user", "user_id", "id"),
    Index("events_by_time", "timestamp"),
    Index(
        "events_merged",
        "merged_from",
        sqlite_where=text("merged_from IS NOT NULL"),
        postgresql_where=text("merged_from IS NOT NULL"),
    ),
    Index(
        "events_once",
        "event_id",
        unique=True,
        sqlite_where=text("event_id IS NOT NULL"),
        postgresql_where=text("event_id IS NOT NULL"),
    ),
    sqlite_autoincrement=True,
)

# For a user with many events, what requests read in place of those up to `last_event`. It can be made again.
history_summaries = Table(
    "history_summaries",
    metadata,
    Column("user_id", Text, primary_key=True),
    Column("last_event", BigInteger, nullable=False),
    Column("summary", Text, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("folder", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("source", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),  # of the catalogue that the checkpoint holds
    Column("last_event", BigInteger, nullable=False),  # it has seen no event with a higher id
    Column("user_features", JSON, nullable=False),
    Column("settings", JSON, nullable=False),
    Column("metrics", JSON, nullable=False),
    Column("gate_passed", Boolean),
    Column("gate_reason", Text),
    sqlite_autoincrement=True,
)

# The items on which a checkpoint from elsewhere disagreed with the database when it was added.
differences = Table(
    "differences",
    metadata,
    Column("version", BigInteger, primary_key=True),
    Column("item_id", Text, primary_key=True),
)

# A stack: the last row is live, and a rollback pops it.
promotions = Table(
    "promotions",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("version", BigInteger, nullable=False),
    sqlite_autoincrement=True,
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("status", Text, nullable=False),
    Column("request", JSON, nullable=False),
    Column("slot", BigInteger),  # the scheduled time, for a job that the schedule made
    Column("stage", Text),
    Column("progress", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("lease", Text),
    Column("lease_expires_at", Double),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("outcome", JSON),
    Column("error", Text),
    Index("jobs_by_slot", "slot", unique=True),
    sqlite_autoincrement=True,
)

# Each serving process's counts of the values that requests gave, for one model in one period.
drift_counts = Table(
    "drift_counts",
    metadata,
    Column("model", Text, primary_key=True),
    Column("period", BigInteger, primary_key=True),
    Column("writer", Text, primary_key=True),
    Column("counts", JSON, nullable=False),
)

# Each serving process's running total of lists. The writer "" holds the value that they are credited with,
# and the conversions that can grow no more.
list_counts = Table(
    "list_counts",
    metadata,
    Column("day", Integer, primary_key=True),  # since 1970, in UTC
    Column("version", Text, primary_key=True),
    Column("placement", Text, primary_key=True),  # "" if the request named none
    Column("writer", Text, primary_key=True),
    Column("served", BigInteger, nullable=False),
    Column("converted", BigInteger, nullable=False),
    Column("value", Double, nullable=False, server_default="0"),
)

# Kept while a list's id is valid, so that it converts once.
converted_lists = Table(
    "converted_lists",
    metadata,
    Column("day", Integer, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("placement", Text, primary_key=True),
    Column("serial", Text, primary_key=True),
)

experiments = Table(
    "experiments",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("control", BigInteger, nullable=False),
    Column("treatment", BigInteger, nullable=False),
    Column("share", Double, nullable=False),
    Column("salt", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("stopped_at", Double),
    Column("stopped_by", Text),
    Column("totals", Text),  # JSON: the arms' counts, once its rows in `experiment_users` are gone
    Column("kind", Text, nullable=False, server_default="version"),  # or placement, or holdout
    Column("placement", Text),
    Column("settings", Text),  # JSON: the placement's, for the treated users
    Column("rule", Text),  # JSON: which events are positive, by the model that was live at the start
    sqlite_autoincrement=True,
)

experiment_users = Table(
    "experiment_users",
    metadata,
    Column("experiment", BigInteger, primary_key=True),
    Column("draw", BigInteger, primary_key=True),  # the salted hash of the id that the lists were served to
    Column("treated", Boolean, nullable=False),
    Column("user_id", Text, nullable=False),  # whose erasure removes the row; a merge changes it
    Column("converted", Boolean, nullable=False),
    Column("first_list_at", Double),
    Index("experiment_users_by_user", "user_id"),
)

placements = Table(
    "placements",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", Text, nullable=False),  # JSON: `defaults` and `rules`
    Column("updated_at", Double, nullable=False),
)
