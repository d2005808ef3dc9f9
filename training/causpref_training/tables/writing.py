"""Write a table as CSV, Parquet or JSON Lines: a frame at a time, and all or nothing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from causpref.errors import DataError
from causpref.files import atomic_write, new_folder
from causpref.locations import Location, RemotePath, as_location
from causpref_training.tables.cells import any_as_text
from causpref_training.tables.formulas import escape_formulas


def write_table(frames: Iterable[pl.DataFrame], path: str | Location) -> None:
    """The format follows the suffix. In a CSV no text runs as a formula, and a list is `a|b`."""
    path = as_location(path)
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise DataError(f"Cannot tell the format of {path}. End its name in .csv, .parquet or .jsonl.")
    with output_file(path) as draft:
        write(frames, draft)


@contextmanager
def output_file(path: Location) -> Iterator[Path]:
    """An atomic write whose failure is a DataError. A remote file is uploaded once it is whole."""
    try:
        if isinstance(path, RemotePath):
            with TemporaryDirectory(prefix="causpref-") as folder:
                yield Path(folder, "draft")
                path.upload(Path(folder, "draft"))
            return
        if path.exists() and not path.is_file():
            raise DataError(f"{path} exists and is not a file. Choose another name.")
        with atomic_write(path) as draft:
            yield draft
    except (OSError, pl.exceptions.ComputeError) as error:  # the second is how Parquet reports a full disk
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise DataError(
            f"Cannot write {path}: {reason}. Check the folder's permissions and free space."
        ) from error


@contextmanager
def output_folder(path: Location) -> Iterator[Path]:
    """A folder to create and fill, which overwrites nothing. A remote one is uploaded once it is whole."""
    if isinstance(path, Path):
        with new_folder(path) as draft:
            yield draft
        return
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise DataError(f"{path} exists and is not an empty folder. Name a new one, or remove it first.")
    with TemporaryDirectory(prefix="causpref-") as folder:
        draft = Path(folder, "draft")
        yield draft
        # The settings name every table. They go before the tables, so that half an upload cannot be imported.
        for file in sorted(draft.iterdir(), key=lambda file: file.suffix in _WRITERS):
            (path / file.name).upload(file)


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
        cells = any_as_text(cells)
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
    return joined.scatter(rows, any_as_text(lists.gather(rows))) if len(rows) else joined


_WRITERS: dict[str, Callable[[Iterable[pl.DataFrame], Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
