"""Write a table as CSV, Parquet or JSON Lines: a frame at a time, and all or nothing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson
import polars as pl

from causpref.errors import DataError
from causpref.files import atomic_write
from causpref_training.tables.formulas import escape_formulas


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """The format follows the suffix. In a CSV no text runs as a formula, and a list is `a|b`."""
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise DataError(f"Cannot tell the format of {path}. End its name in .csv, .parquet or .jsonl.")
    with output_file(path) as draft:
        write(frames, draft)


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """An atomic write whose failure is a DataError."""
    try:
        if path.exists() and not path.is_file():
            raise DataError(f"{path} exists and is not a file. Choose another name.")
        with atomic_write(path) as draft:
            yield draft
    except (OSError, pl.exceptions.ComputeError) as error:  # the second is how Parquet reports a full disk
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise DataError(
            f"Cannot write {path}: {reason}. Check the folder's permissions and free space."
        ) from error


def _write_csv(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            names = escape_formulas(pl.Series(frame.columns, dtype=pl.String))
            safe = pl.DataFrame(
                [_flat(cells.alias("cells")).alias(name) for name, cells in zip(names, frame, strict=True)]
            )
            # Quoted text stays one cell even where the spreadsheet splits at semicolons.
            safe.write_csv(file, include_header=index == 0, quote_style="non_numeric")


def _write_json_lines(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for frame in frames:
            frame.write_ndjson(file)


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    parts = []
    for index, frame in enumerate(frames):
        part = path.with_name(f"part-{index}")
        frame.write_parquet(part, compression="lz4")
        parts.append(pl.scan_parquet(part, glob=False))
    pl.concat(parts or [pl.LazyFrame()], how="vertical_relaxed").sink_parquet(path)


def _flat(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.List(pl.String):
        cells = _joined(cells)
    elif cells.dtype.is_nested():
        cells = _as_json(cells)
    return (
        escape_formulas(cells.cast(pl.String))
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum)
        else cells
    )


def _joined(lists: pl.Series) -> pl.Series:
    """`a|b`, or a JSON array where that would not read back: a value holds `|`, or it looks like an array."""
    joined = lists.list.join("|")
    has_bars = joined.str.count_matches("|", literal=True) >= lists.list.len().clip(1)
    rows = (has_bars | joined.str.contains(r"^\s*[\[{]")).arg_true()
    return joined.scatter(rows, _as_json(lists.gather(rows))) if len(rows) else joined


def _as_json(cells: pl.Series) -> pl.Series:
    texts = [
        None if value is None else orjson.dumps(value, default=str).decode() for value in cells.to_list()
    ]
    return pl.Series(texts, dtype=pl.String)


_WRITERS: dict[str, Callable[[Iterable[pl.DataFrame], Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
