"""Read users, items and interactions into one `Dataset`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from causpref.data.columns import Column
from causpref.data.dataset import Dataset, PositiveRule
from causpref.errors import DataError
from causpref.locations import Location
from causpref_training.tables.consistency import (
    add_totals,
    unknown_ids,
    warn_of_changed_ids,
    warn_of_other_events,
)
from causpref_training.tables.context import check_context
from causpref_training.tables.discovery import Located, Sources, locate, table_files
from causpref_training.tables.entities import Entities, read_entities
from causpref_training.tables.events import in_time_order, read_events
from causpref_training.tables.features import ColumnSpec
from causpref_training.tables.raw import Origin, RawTable, numbered
from causpref_training.tables.report import Report, quoted
from causpref_training.tables.settings import ColumnSettings, EntitySettings, Kind
from causpref_training.tables.side_tables import with_list
from causpref_training.tables.unread import unread_files

_ID_FIELDS: dict[Kind, str] = {"users": "user_id", "items": "item_id"}


@dataclass(frozen=True)
class Reading:
    dataset: Dataset
    report: Report
    listed_users: pl.Series  # the ids that had a row in a users file; the rest came from events alone
    listed_items: pl.Series
    declared_users: frozenset[str] = frozenset()  # the columns whose type or role the user set
    declared_items: frozenset[str] = frozenset()
    hidden: dict[str, bool] = field(default_factory=dict)  # the items that the file hides, or shows
    folder: Location | None = None  # the data folder, if one was given
    settings_path: Location | None = None
    is_export: bool = False  # whether `causpref export` wrote the folder

    def without_hidden(self) -> Dataset:
        """For a model without a database: less the hidden items, and unlisted ids that nobody chose."""
        dataset = self.dataset
        hidden = pl.Series(
            [item_id for item_id, is_hidden in self.hidden.items() if is_hidden], dtype=pl.String
        )
        unlisted = dataset.events.filter(~pl.col("item_id").is_in(self.listed_items.implode()))
        left_out = pl.concat([hidden, dataset.rule.resolved(dataset.events).weightless_items(unlisted)])
        if left_out.is_empty():
            return dataset
        is_kept = ~pl.col("item_id").is_in(left_out.implode())
        return replace(dataset, items=dataset.items.filter(is_kept), events=dataset.events.filter(is_kept))


def read_dataset(
    sources: Sources,
    *,
    user_columns: Sequence[Column] = (),
    item_columns: Sequence[Column] = (),
    context_columns: Sequence[Column] = (),
    environment: str | None = None,
    partial: bool = False,
    share: tuple[int, int] = (0, 1),
) -> Reading:
    """Read and check the tables. Raises DataError, naming the file, line, column and remedy.

    The three lists of columns are remembered from earlier imports, and hold unless `causpref.toml`
    overrides them. `environment` is a user column to read as a category. With `partial`, the tables add to
    earlier ones, so any of them may be absent. `share` (n, count) keeps the events of the nth of so many
    shares of the users.
    """
    located = locate(sources)
    _check_present(located, partial=partial)
    reader = _Reader(located, Report(str(located.settings_path) if located.settings_path else None), partial)
    events, context = reader.events(context_columns, share)
    users, listed_users = reader.entities("users", events, user_columns, environment)
    items, listed_items = reader.entities("items", events, item_columns, None)
    rule = PositiveRule(
        min_rating=located.settings.min_rating,
        positive_events=located.settings.positive_events,
        event_weights=located.settings.events or None,
    )
    dataset = Dataset(
        users.frame, items.frame, in_time_order(events), users.columns, items.columns, rule, context
    )
    if events is not None and "items" in located.tables:
        warn_of_other_events(events, listed_items, rule)
    check_context(dataset, user_columns)
    report = reader.report
    report.tables.sort(key=lambda table: table.table == "interactions")
    if located.folder is not None and located.tables.get("interactions") is not located.folder:
        absent: dict[str, str] = {
            kind: name for kind, name in _ID_FIELDS.items() if kind not in located.tables
        }
        report.warnings += unread_files(located.folder, absent, report)
    add_totals(report, dataset, partial=partial)
    flags = zip(items.ids, () if items.hidden is None else items.hidden, strict=False)
    hidden = {item_id: flag for item_id, flag in flags if flag is not None}
    return Reading(
        dataset,
        report,
        listed_users,
        listed_items,
        users.declared,
        items.declared,
        hidden,
        located.folder,
        located.settings_path,
        located.settings.interactions.exported is not None,
    )


@dataclass(frozen=True)
class _Reader:
    located: Located
    report: Report
    partial: bool

    def events(
        self, remembered: Sequence[Column], share: tuple[int, int]
    ) -> tuple[RawTable | None, tuple[Column, ...]]:
        if (source := self.located.tables.get("interactions")) is None:
            return None, ()
        everything = self.located.settings
        settings = self.located.fitting(everything.interactions, source)
        id_names = {
            "user_id": [settings.user_id, everything.users.id],
            "item_id": [settings.item_id, everything.items.id],
        }
        origin = self._reported(Origin(source, settings, "interactions", id_names))
        events, context = read_events(origin, settings, remembered, partial=self.partial, share=share)
        if not len(events) and not self.partial and not settings.exported:
            report = events.origin.report
            reasons = "".join(f" Set aside: {finding}" for finding in report.set_aside)
            raise DataError(
                f"{report.source} has no events. Each needs a row with a user_id and an item_id.{reasons}"
            )
        return events, context

    def entities(
        self, kind: Kind, events: RawTable | None, remembered: Sequence[Column], environment: str | None
    ) -> tuple[Entities, pl.Series]:
        """The users or the items, and which of them a file lists."""
        field = _ID_FIELDS[kind]
        source = self.located.tables.get(kind)
        settings: EntitySettings = self.located.fitting(getattr(self.located.settings, kind), source)
        partner = None if events is None else events.origin.report.fields[field]
        id_names = [settings.id, partner, "id"]
        listed = Entities(pl.DataFrame(schema={field: pl.String}))
        file = None
        if source is not None:
            origin = self._reported(Origin(source, settings, kind, {field: id_names}))
            listed = read_entities(origin, settings, remembered, environment, partial=self.partial)
            file = origin.name
            if events is None:  # otherwise the ids are checked in the events, and against them
                warn_of_changed_ids(origin, listed.ids)
        elif environment and all(column.name != environment for column in remembered):
            raise DataError(
                f"The environment {quoted(environment)} must be a user column. Add a users table."
            )
        entities = listed if events is None else listed.including(unknown_ids(events, listed.ids, file))
        is_listed = numbered(0, len(entities.ids)) < len(listed.ids)
        for name, side in settings.lists.items() if source is not None or not self.partial else ():
            section = f"{kind}.lists.{name}"
            origin = self._reported(
                Origin(self.located.named_in(side), side, section, {field: [side.id, *id_names]})
            )
            described = settings.columns.get(name, ColumnSettings()).model_copy(update={"type": "list"})
            earlier = next((column for column in remembered if column.name == name), None)
            entities = with_list(entities, origin, side, ColumnSpec(name, name, described, earlier))
            is_listed |= entities.frame[name].is_not_null()
        return entities, entities.ids.filter(is_listed)

    def _reported(self, origin: Origin) -> Origin:
        self.report.tables.append(origin.report)
        return origin


def _check_present(located: Located, *, partial: bool) -> None:
    if "interactions" in located.tables or (partial and located.tables):
        return
    folder = located.folder
    if folder is None:
        raise DataError(
            "There is no interactions table. Give a data folder, or name the file with --interactions."
        )
    files = table_files(folder)
    found = f"it has {', '.join(files[:12])}" if files else "it has no table at all"
    raise DataError(
        f"{folder} has no interactions file, such as interactions.csv with the columns user_id and item_id; "
        f"{found}. Name yours with --interactions, and the others with --users and --items."
    )
