"""Read users, items and interactions into one `Dataset`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from causpref.data.columns import Column
from causpref.data.dataset import Dataset, PositiveRule
from causpref.errors import DataError
from causpref_training.tables.consistency import add_totals, unknown_ids
from causpref_training.tables.discovery import Located, Sources, locate, table_files
from causpref_training.tables.entities import Entities, check_described, no_entities, read_rows, typed
from causpref_training.tables.events import in_time_order, read_events
from causpref_training.tables.features import ColumnSpec, column_specs, with_environment
from causpref_training.tables.names import header_keys
from causpref_training.tables.raw import Origin, RawTable, numbered
from causpref_training.tables.report import Finding, Report, TableReport, quoted
from causpref_training.tables.settings import ColumnSettings, EntitySettings, FileSettings, Kind
from causpref_training.tables.side_tables import with_list

_ID_FIELDS: dict[Kind, str] = {"users": "user_id", "items": "item_id"}


@dataclass(frozen=True)
class Reading:
    dataset: Dataset
    report: Report
    listed_users: pl.Series  # the ids that had a row in a users file; the rest came from events alone
    listed_items: pl.Series
    declared_users: frozenset[str] = frozenset()  # the columns whose type or role the user set
    declared_items: frozenset[str] = frozenset()


def read_dataset(
    sources: Sources,
    *,
    user_columns: Sequence[Column] = (),
    item_columns: Sequence[Column] = (),
    environment: str | None = None,
    partial: bool = False,
) -> Reading:
    """Read and check the tables. Raises DataError, naming the file, line, column and remedy.

    `user_columns` and `item_columns` are remembered from earlier imports, and hold unless `causpref.toml`
    overrides them. `environment` is a user column to read as a category. With `partial`, the tables add to
    earlier ones, so any of them may be absent.
    """
    located = locate(sources)
    _check_present(sources, located, partial=partial)
    reader = _Reader(located, Report(str(located.settings_path) if located.settings_path else None), partial)
    events = reader.events()
    users, listed_users = reader.entities("users", events, user_columns, environment)
    items, listed_items = reader.entities("items", events, item_columns, None)
    rule = PositiveRule(
        min_rating=located.settings.min_rating, positive_events=located.settings.positive_events
    )
    dataset = Dataset(users.frame, items.frame, in_time_order(events), users.columns, items.columns, rule)
    report = reader.report
    report.tables.sort(key=lambda table: table.table == "interactions")
    report.warnings += _unread_files(sources, located, report)
    add_totals(report, dataset, partial=partial)
    return Reading(dataset, report, listed_users, listed_items, users.declared, items.declared)


@dataclass(frozen=True)
class _Side:
    """The users' side or the items'."""

    kind: Kind
    field: str
    settings: EntitySettings
    remembered: Sequence[Column]
    partner: str | None  # the id column's name among the events

    @property
    def id_names(self) -> list[str | None]:
        return [self.settings.id, self.partner]


@dataclass(frozen=True)
class _Reader:
    located: Located
    report: Report
    partial: bool

    def events(self) -> RawTable | None:
        if (source := self.located.tables.get("interactions")) is None:
            return None
        everything = self.located.settings
        settings = self.located.fitting(everything.interactions, source)
        likely = {"user_id": everything.users.id, "item_id": everything.items.id}
        keys = header_keys(list(likely), [settings.user_id, settings.item_id, *likely.values()])
        events = read_events(self._origin("interactions", source, settings, keys), settings, likely)
        if not len(events) and not self.partial and not settings.exported:
            report = events.origin.report
            reasons = "".join(f" Set aside: {finding}" for finding in report.set_aside)
            raise DataError(
                f"{report.source} has no events. Each needs a row with a user_id and an item_id.{reasons}"
            )
        return events

    def entities(
        self, kind: Kind, events: RawTable | None, remembered: Sequence[Column], environment: str | None
    ) -> tuple[Entities, pl.Series]:
        """The users or the items, and which of them a file lists."""
        field, source = _ID_FIELDS[kind], self.located.tables.get(kind)
        settings: EntitySettings = self.located.fitting(getattr(self.located.settings, kind), source)
        partner = None if events is None else events.origin.report.fields[field]
        side = _Side(kind, field, settings, remembered, partner)
        listed, file = self._listed(side, source, environment)
        entities = listed if events is None else listed.including(unknown_ids(events, listed.ids, file))
        is_listed = numbered(0, len(entities.ids)) < len(listed.ids)
        for name in settings.lists if source is not None or not self.partial else ():
            entities = self._with_list(side, entities, name)
            is_listed |= entities.frame[name].is_not_null()
        return entities, entities.ids.filter(is_listed)

    def _listed(self, side: _Side, source: object, environment: str | None) -> tuple[Entities, str | None]:
        """What the users or items file holds, and its name."""
        known = [column.name for column in side.remembered]
        if source is None:
            if environment and environment not in known:
                raise DataError(
                    f"The environment {quoted(environment)} must be a user column. Add a users table."
                )
            return no_entities(side.field), None
        origin = self._origin(side.kind, source, side.settings, header_keys([side.field], side.id_names))
        table, ids = read_rows(origin, side.field, side.settings, side.partner)
        check_described(table, side.settings, known, partial=self.partial)
        specs = column_specs(table, list(table.columns), side.settings.columns, side.remembered)
        if environment and (environment not in known or any(spec.name == environment for spec in specs)):
            specs = with_environment(specs, environment, origin.name)
        return typed(table, ids, specs), origin.name

    def _with_list(self, side: _Side, entities: Entities, name: str) -> Entities:
        file = side.settings.lists[name]
        keys = header_keys([side.field], [file.id, *side.id_names])
        origin = self._origin(f"{side.kind}.lists.{name}", self.located.file(file.file), file, keys)
        described = side.settings.columns.get(name, ColumnSettings()).model_copy(update={"type": "list"})
        earlier = next((column for column in side.remembered if column.name == name), None)
        return with_list(entities, origin, file, ColumnSpec(name, name, described, earlier), side.id_names)

    def _origin(self, table: str, source: object, settings: FileSettings, keys: frozenset[str]) -> Origin:
        report = TableReport(table, str(source) if isinstance(source, Path) else f"the {table} frame")
        self.report.tables.append(report)
        return Origin(source, settings, report, keys)


def _check_present(sources: Sources, located: Located, *, partial: bool) -> None:
    if "interactions" in located.tables or (partial and located.tables):
        return
    folder = sources.folder
    if folder is None or not Path(folder).is_dir():
        raise DataError(
            "There is no interactions table. Give a data folder, or name the file with --interactions."
        )
    files = table_files(Path(folder))
    found = f"it has {', '.join(files[:12])}" if files else "it has no table at all"
    raise DataError(
        f"{folder} has no interactions file, such as interactions.csv with the columns user_id and item_id; "
        f"{found}. Name yours with --interactions, and the others with --users and --items."
    )


def _unread_files(sources: Sources, located: Located, report: Report) -> list[Finding]:
    """A table may be missing only because its file has an unexpected name."""
    absent = [kind for kind in _ID_FIELDS if kind not in located.tables]
    if not absent or sources.folder is None or not Path(sources.folder).is_dir():
        return []
    read = {Path(table.source).name for table in report.tables}
    if not (unread := [name for name in table_files(Path(sources.folder)) if name not in read]):
        return []
    flags = " or ".join(f"--{kind}" for kind in absent)
    return [
        Finding(
            "unread_files",
            f"Some files are not read. To read one, name it with {flags}.",
            examples=unread[:5],
        )
    ]
