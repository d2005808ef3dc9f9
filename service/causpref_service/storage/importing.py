"""An import: compare whole frames with what is stored, and write only what differs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl
from sqlalchemy import Connection, select, update

from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref_service.storage import features
from causpref_service.storage.bulk import read_frame, read_matching, write_frame
from causpref_service.storage.database import Lock, in_batches, take_lock
from causpref_service.storage.erasure import purge
from causpref_service.storage.event_log import compare_events, complete_events, redated, write_events
from causpref_service.storage.incoming import Incoming, check_related, merge_columns, strangers
from causpref_service.storage.items import ABSENT, DELETED, HIDDEN
from causpref_service.storage.posted_values import Settled, settle_posted_values
from causpref_service.storage.state import advance, amend_rule, read_columns, read_rule
from causpref_service.storage.tables import erasures, events, items, users
from causpref_service.storage.users import digest, erased_among, new_stamp, returned_digests


@dataclass(frozen=True)
class Imported:
    users_added: int
    users_changed: int
    users_erased: int  # in the files, but erased before, and so left out with their events
    items_added: int
    items_changed: int
    items_hidden: int
    items_deleted: int  # in the files, but deleted before, and so left out
    events_added: int
    events_known: int
    future_timestamps: int  # among the events added; they now bear the time of the import
    posted_kept: int = 0  # item values that a request set and the source contradicts
    posted_replaced: int = 0
    posted_examples: tuple[str, ...] = ()

    def describe(self) -> str:
        lines = [
            f"Users: {self.users_added:,} added, {self.users_changed:,} changed.",
            f"Items: {self.items_added:,} added, {self.items_changed:,} changed, "
            f"{self.items_hidden:,} hidden.",
            f"Events: {self.events_added:,} added, {self.events_known:,} stored already.",
        ]
        if self.posted_kept or self.posted_replaced:
            lines.append(
                f"Posted item values that differ from the source's: {self.posted_kept:,} kept, "
                f"{self.posted_replaced:,} replaced ({'; '.join(self.posted_examples)})."
            )
        if self.future_timestamps:
            lines.append(
                f"Events dated in the future, which now bear the time of this import: "
                f"{self.future_timestamps:,}. Check the file's time zone and dates."
            )
        if self.users_erased:
            lines.append(
                f"Left out {self.users_erased:,} erased users and their events. POST /users brings one back."
            )
        if self.items_deleted:
            lines.append(f"Left out {self.items_deleted:,} deleted items. POST /items brings one back.")
        return "\n".join(lines)


class _ItemCounts(NamedTuple):
    added: int
    changed: int
    deleted: int
    posted: Settled


def import_data(
    connection: Connection, incoming: Incoming, *, replace_items: bool = False, keep_posted: bool = False
) -> Imported:
    """With `keep_posted`, as in a refresh, item values that requests have set outrank the source's."""
    revision = advance(connection, "data")
    advance(connection, "imports")
    take_lock(connection, Lock.IMPORT)
    _adopt_erasures(connection, incoming.tombstones.erasures)
    erased = erased_among(connection, incoming.dataset.users["user_id"])
    dataset = _naming(_without(incoming.dataset, erased), list(incoming.tombstones.items))
    known_users = read_matching(connection, select(*users.c[:2]), users.c.user_id, dataset.users["user_id"])
    known_items = read_matching(connection, select(*items.c[:3]), items.c.item_id, dataset.items["item_id"])
    fresh, completed = compare_events(connection, dataset, known_users["user_id"])
    if fresh.height >= dataset.events.height / 2:  # files that mostly repeat stored events are ours
        _check_belongs(connection, dataset, known_users, known_items, replace_items)
    users_added, users_changed = _import_users(connection, dataset, known_users, incoming.listed_users)
    amend_rule(connection, dataset.rule)
    item_counts = _import_items(connection, incoming, dataset, known_items, revision, keep_posted)
    hidden = _hide_absent(connection, incoming.listed_items, revision) if replace_items else 0
    merge_columns(connection, "context", dataset.context_columns)
    fresh, future = redated(fresh)
    written = write_events(connection, fresh)
    complete_events(connection, completed)
    posted = item_counts.posted
    return Imported(
        users_added=users_added,
        users_changed=users_changed,
        users_erased=len(erased),
        items_added=item_counts.added,
        items_changed=item_counts.changed,
        items_hidden=hidden,
        items_deleted=item_counts.deleted,
        events_added=written,
        events_known=dataset.events.height - written,
        future_timestamps=future,
        posted_kept=len(posted.kept),
        posted_replaced=len(posted.replaced),
        posted_examples=tuple(
            f"{name[:60]!r} of {item_id[:60]!r} {outcome}"
            for outcome, values in (("kept", posted.kept), ("replaced", posted.replaced))
            for item_id, name in values[:3]
        ),
    )


def _adopt_erasures(connection: Connection, digests: Sequence[str]) -> None:
    """Users erased where an export came from are erased here too, unless they have since returned here."""
    wanted = set(digests) - returned_digests(connection)
    if write_frame(connection, erasures, pl.Series("digest", sorted(wanted), pl.String).to_frame()):
        take_lock(connection, Lock.ERASURE)
        stored = read_frame(connection, select(users.c.user_id))["user_id"]
        for some in in_batches([user_id for user_id in stored if digest(user_id) in wanted]):
            purge(connection, some)


def _without(dataset: Dataset, erased: set[str]) -> Dataset:
    if not erased:
        return dataset
    kept = ~pl.col("user_id").is_in(list(erased))
    return replace(dataset, users=dataset.users.filter(kept), events=dataset.events.filter(kept))


def _naming(dataset: Dataset, withdrawn: Sequence[str]) -> Dataset:
    """A deleted item without events is in none of an export's tables, and must stay deleted too."""
    ids = pl.Series("item_id", withdrawn, pl.String)
    missing = ids.filter(~ids.is_in(dataset.items["item_id"].implode()))
    if missing.is_empty():
        return dataset
    return replace(dataset, items=pl.concat([dataset.items, missing.to_frame()], how="diagonal"))


def _check_belongs(
    connection: Connection, dataset: Dataset, people: pl.DataFrame, things: pl.DataFrame, replacing: bool
) -> None:
    if connection.scalar(select(items.c.item_id).limit(1)) is None:
        return
    item_columns = read_columns(connection, "item")
    user_columns = read_columns(connection, "user")
    check_related(item_columns, things, dataset, replacing=replacing)
    shared = {c.name for c in item_columns} & {c.name for c in dataset.item_columns}
    shared |= {c.name for c in user_columns} & {c.name for c in dataset.user_columns}
    has_events = connection.scalar(select(events.c.id).limit(1)) is not None
    if has_events and dataset.events.height and people.is_empty() and things.is_empty() and not shared:
        raise strangers()


def _merged(
    rows: pl.DataFrame, known: pl.DataFrame, listed: pl.Series, columns: Sequence[Column]
) -> pl.DataFrame:
    """For each row: its id, its `features` after the import, and whether it is `new`, `changed`, `listed`.

    The file's columns overwrite, an empty cell clears, and the other columns stay as they are.
    """
    key = known.columns[0]
    state = rows[key].to_frame().join(known, on=key, how="left", maintain_order="left")
    is_listed = rows[key].is_in(listed.implode())
    before = features.decode_all(state["features"], columns)
    after = [
        features.choose(is_listed, rows.get_column(old.name), old) if old.name in rows.columns else old
        for old in before
    ]
    return state.with_columns(
        new=state["features"].is_null(),
        changed=features.differ(before, after, rows.height),
        listed=is_listed,
        features=features.encode_all(after, rows.height),
    )


def _import_users(
    connection: Connection, dataset: Dataset, known: pl.DataFrame, listed: pl.Series
) -> tuple[int, int]:
    columns = merge_columns(connection, "user", dataset.user_columns)
    rows = _merged(dataset.users, known, listed, columns).filter(pl.col("new") | pl.col("changed"))
    written = rows.select("user_id", "features", stamp=pl.lit(new_stamp())).sort("user_id")
    write_frame(connection, users, written, replace=("features", "stamp"))
    added = int(rows["new"].sum())
    return added, rows.height - added


def _import_items(
    connection: Connection,
    incoming: Incoming,
    dataset: Dataset,
    known: pl.DataFrame,
    revision: int,
    keep_posted: bool,
) -> _ItemCounts:
    ignored = {column.name for column in read_columns(connection, "item") if column.role == "ignore"}
    columns = merge_columns(connection, "item", dataset.item_columns)
    if any(column.name in ignored and column.role != "ignore" for column in columns):
        connection.execute(update(items).values(revision=revision))  # no checkpoint need have its values
    rows = _merged(dataset.items, known, incoming.listed_items, columns)
    rows = _without_weightless(connection, rows, incoming)
    hidden = dict.fromkeys(incoming.shown_items, False) | {
        item_id: True for item_id, state in incoming.tombstones.items.items() if state == HIDDEN
    }
    names = {column.name for column in dataset.item_columns}
    listed = rows.filter("listed").select("item_id", "features")
    posted = settle_posted_values(connection, listed, names, hidden, keep_posted=keep_posted)
    item_id = pl.col("item_id")
    rows = rows.with_columns(
        features=item_id.replace_strict(posted.features, default=pl.col("features"), return_dtype=pl.String),
        changed=pl.col("changed") & ~item_id.is_in(posted.unchanged),
    )
    was = pl.col("withdrawn")
    stated = item_id.replace_strict(incoming.tombstones.items, default=None, return_dtype=pl.String)
    is_shown = was.eq_missing(HIDDEN) & item_id.is_in(list(incoming.shown_items))
    is_back = was.eq_missing(ABSENT) & pl.col("listed")
    by_source = pl.coalesce(stated, pl.when(is_back | is_shown).then(None).otherwise(was))
    now = pl.when(item_id.is_in(posted.keep_visibility)).then(was).otherwise(by_source)
    deleted = rows.filter(was.eq_missing(DELETED) & pl.col("listed")).height
    rows = rows.filter(was.ne_missing(DELETED), pl.col("new") | pl.col("changed") | was.ne_missing(now))
    written = rows.select("item_id", "features", withdrawn=now, revision=pl.lit(revision)).sort("item_id")
    write_frame(connection, items, written, replace=("features", "withdrawn", "revision"))
    added = int(rows["new"].sum())
    return _ItemCounts(added, rows.height - added, deleted, posted)


def _without_weightless(connection: Connection, rows: pl.DataFrame, incoming: Incoming) -> pl.DataFrame:
    """An id that no items file lists joins the catalogue only with an event that weighs something."""
    is_candidate = (
        pl.col("new") & ~pl.col("listed") & ~pl.col("item_id").is_in(list(incoming.tombstones.items))
    )
    unlisted = rows.filter(is_candidate)["item_id"]
    their_events = incoming.dataset.events.filter(pl.col("item_id").is_in(unlisted.implode()))
    weightless = read_rule(connection).with_usual_defaults().weightless_items(their_events)
    return rows.filter(~pl.col("item_id").is_in(weightless.implode()))


def _hide_absent(connection: Connection, listed: pl.Series, revision: int) -> int:
    if listed.is_empty():
        raise DataError(
            "--replace items needs an items file with rows: without one it would hide every item."
        )
    shown = read_frame(connection, select(items.c.item_id).where(items.c.withdrawn.is_(None)))
    absent = shown.filter(~pl.col("item_id").is_in(listed.implode())).with_columns(
        features=pl.lit(features.EMPTY), withdrawn=pl.lit(ABSENT), revision=pl.lit(revision)
    )
    return write_frame(connection, items, absent, replace=("withdrawn", "revision"))
