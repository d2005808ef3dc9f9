"""Read the tables people have into a `Dataset`, and write tables out again."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from causpref.columns import DTYPES, Column
from causpref.dataset import EVENT_DTYPES, Dataset
from causpref.errors import DataError


@dataclass(frozen=True)
class Sources:
    folder: Path | None = None
    users: Any = None
    items: Any = None
    interactions: Any = None


@dataclass(frozen=True)
class Report:
    rows: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}


@dataclass(frozen=True)
class Reading:
    dataset: Dataset
    report: Report
    listed_users: pl.Series
    listed_items: pl.Series
    declared_users: frozenset[str] = frozenset()
    declared_items: frozenset[str] = frozenset()


def _load(sources: Sources, name: str) -> pl.DataFrame | None:
    source = getattr(sources, name)
    if source is None and sources.folder is not None:
        source = next(iter(sorted(sources.folder.glob(f"{name}.*"))), None)
    if isinstance(source, str | Path):
        path = Path(source)
        source = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, infer_schema=False)
    if source is None:
        return None
    frame = source if isinstance(source, pl.DataFrame) else pl.from_pandas(source)
    return frame.with_columns(pl.col(pl.List(pl.String)).list.join("|")).cast(pl.String)


def _infer(values: pl.Series, environment: str | None) -> Column:
    if values.name in ("title", "name"):
        return Column(name=values.name, type="category", role="label")
    if values.name != environment and values.cast(pl.Float64, strict=False).count() == values.count():
        return Column(name=values.name, type="number")
    return Column(name=values.name, type="list" if values.str.contains(r"\|").any() else "category")


def _typed(frame: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    return frame.with_columns(
        frame[c.name].str.split("|") if c.type == "list" else frame[c.name].cast(DTYPES[c.type])
        for c in columns
        if c.name in frame.columns
    )


def read_dataset(
    sources: Sources,
    *,
    user_columns: Sequence[Column] = (),
    item_columns: Sequence[Column] = (),
    environment: str | None = None,
    partial: bool = False,
) -> Reading:
    events = _load(sources, "interactions")
    if events is None:
        if not partial:
            raise DataError("There is no interactions file. Name one with --interactions.")
        events = pl.DataFrame(schema={"user_id": pl.String, "item_id": pl.String})
    events = events.select(events[n].cast(t) for n, t in EVENT_DTYPES.items() if n in events.columns)
    if order := [name for name in ("timestamp", "position") if name in events.columns]:
        events = events.sort(order, maintain_order=True)
    frames, columns, listed = [], [], []
    for name, key, remembered in (("users", "user_id", user_columns), ("items", "item_id", item_columns)):
        frame = _load(sources, name)
        frame = pl.DataFrame(schema={key: pl.String}) if frame is None else frame
        known = {column.name: column for column in remembered}
        columns.append(tuple(known.get(s.name) or _infer(s, environment) for s in frame.drop(key)))
        listed.append(frame[key])
        unknown = events.select(key).unique(maintain_order=True).join(frame, on=key, how="anti")
        frames.append(pl.concat([_typed(frame, columns[-1]), unknown], how="diagonal"))
    dataset = Dataset(frames[0], frames[1], events, columns[0], columns[1])
    return Reading(dataset, Report({"interactions": events.height}), listed[0], listed[1])


def read_profiles(path: Path, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
    yield from _typed(pl.read_csv(path, infer_schema=False), columns).iter_slices(10_000)


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> None:
    frame = pl.concat(frames)
    if path.suffix == ".parquet":
        frame.write_parquet(path)
    elif path.suffix == ".jsonl":
        frame.write_ndjson(path)
    else:
        frame.with_columns(pl.col(pl.List(pl.String)).list.join("|")).write_csv(path)
