"""Read the export of a tracker, Segment or GA4, in which a row is a message with any number of products."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from causpref.data.cleaning import category_key
from causpref.data.tracking import Message, identity, message_from_ga4, track_events
from causpref_training.tables.cells import any_as_text
from causpref_training.tables.frames import value_text
from causpref_training.tables.jsonlines import DECODER
from causpref_training.tables.names import aliased, matching
from causpref_training.tables.objects import with_objects_spread
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import Finding
from causpref_training.tables.settings import EventSettings

_TEXT_FIELDS = ("user_id", "item_id", "event", "event_id", "timestamp", "basket_id", "recommendation_id")
_NUMBER_FIELDS = ("rating", "value", "slot")
_OBJECTS = ("properties", "items", "ecommerce", "event_params")
_OTHER_MESSAGES = {"identify", "alias", "page", "screen", "group"}


@dataclass(frozen=True)
class _Tracker:
    name: str
    item_column: str  # what the report calls the item's id
    as_message: Callable[[Message], Message]


def _message_from_segment(row: Message) -> Message:
    """An export of nothing but `track` messages may leave out their type."""
    return {**row, "type": category_key(str(row.get("type", "track")))}


_SEGMENT = _Tracker("Segment", "properties.product_id", _message_from_segment)
_GA4 = _Tracker("GA4", "items.item_id", message_from_ga4)


@dataclass
class TrackerReader:
    """Turns a tracker's chunks into events, as the tracking API would. Other chunks have objects spread."""

    settings: EventSettings
    wanted: Collection[str]  # the columns that the settings or earlier imports know by name
    is_tracker: bool = False
    users: dict[str, str] = field(default_factory=dict)  # by anonymous id, from `identify` and `alias`

    def __call__(self, chunk: RawTable) -> RawTable:
        tracker = self._tracker(chunk)
        if tracker is None:
            return with_objects_spread(chunk, self.wanted, wanted=self.wanted)
        origin = chunk.origin
        if not self.is_tracker:
            origin.id_names["item_id"].append(tracker.item_column)
            origin.note(
                "tracker", f"It is read as an export of {tracker.name}, with an event for each product"
            )
        self.is_tracker = True
        found = [self._events(tracker.as_message(row)) for row in _rows(chunk)]
        counts = pl.Series([len(events) for events in found], dtype=pl.Int64)
        remedy = origin.setting('item_id = "NAME"')
        message = f"that name no user or no product. If the item's id is elsewhere, {remedy}."
        chunk.set_aside(Finding("no_product", message), counts == 0)
        events = [event for events in found for event in events]
        columns = {
            name: pl.Series([value_text(event.get(name)) for event in events], dtype=pl.String)
            for name in _TEXT_FIELDS
        }
        for name in _NUMBER_FIELDS:
            columns[name] = pl.Series([event.get(name) for event in events], dtype=pl.Float64)
        columns[tracker.item_column] = columns.pop("item_id")
        repeated = self._wanted_columns(chunk).repeated(counts)
        return repeated.with_columns(repeated.columns | columns)

    def with_visitors_merged(self, table: RawTable) -> RawTable:
        if not self.users or "user_id" not in table.columns:
            return table
        return table.with_columns(table.columns | {"user_id": table.columns["user_id"].replace(self.users)})

    def _tracker(self, chunk: RawTable) -> _Tracker | None:
        header = list(chunk.columns)
        if (tracker := _recognised(chunk)) is None:
            return None
        if self.settings.exported or matching("item_id", header) or aliased("item_id", header):
            return None
        return tracker if self.settings.item_id in (None, tracker.item_column) else None

    def _events(self, message: Message) -> list[dict[str, Any]]:
        user_id, anonymous_id = identity(message)
        if user_id and anonymous_id and message["type"] in ("identify", "alias"):
            self.users.setdefault(anonymous_id, user_id)
        return track_events(message)

    def _wanted_columns(self, chunk: RawTable) -> RawTable:
        """Such as `context.device.type`, where the settings make it context."""
        spread = with_objects_spread(chunk, self.wanted, wanted=self.wanted) if self.wanted else chunk
        return spread.with_columns(
            {name: cells for name, cells in spread.columns.items() if matching(name, self.wanted)}
        )


def _recognised(chunk: RawTable) -> _Tracker | None:
    names = set(chunk.columns)
    if {"event_name", "user_pseudo_id", "items"} <= names:
        return _GA4
    if "properties" in names:
        is_segment = "messageId" in names or "anonymousId" in names or {"type", "userId"} <= names
    elif {"type", "messageId"} <= names:  # a chunk may hold only messages that have no properties
        is_segment = set(any_as_text(chunk.columns["type"])) <= _OTHER_MESSAGES
    else:
        is_segment = False
    return _SEGMENT if is_segment else None


def _rows(chunk: RawTable) -> Iterator[dict[str, Any]]:
    for row in pl.DataFrame(chunk.columns).iter_rows(named=True):
        for name in _OBJECTS:
            if isinstance(text := row.get(name), str):
                try:
                    row[name] = DECODER.decode(text)
                except (ValueError, RecursionError):
                    row[name] = None
        yield {name: value for name, value in row.items() if value is not None}
