"""A table as it was found: its cells, where each row stood, and the account of what became of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from causpref.errors import DataError
from causpref.locations import Location
from causpref_training.tables.cells import any_as_text
from causpref_training.tables.names import ALIASES, name_key
from causpref_training.tables.report import EXAMPLES, Finding, TableReport, quoted
from causpref_training.tables.settings import SETTINGS_FILE, FileSettings

LINES_A_PART = 2**40  # in a folder of parts, line n of part p has the number p * LINES_A_PART + n


@dataclass(frozen=True)
class SqlQuery:
    url: str = field(repr=False)
    text: str
    base: Location  # where a SQLite file with a relative path is looked for


@dataclass
class Origin:
    """One source of rows, and what has been learned about it so far. Its chunks share it."""

    source: Any  # a Location, an SqlQuery, or a Polars or pandas frame
    settings: FileSettings
    section: str  # of causpref.toml
    id_names: dict[str, list[str | None]]  # for each id field: its column in the settings, then likely names
    unit: str = "row"  # or "line", in a text file
    separator: str | None = None  # of a delimited file
    settled: dict[str, str] = field(default_factory=dict)  # a column's decimal mark or date order
    declared: dict[str, str] = field(default_factory=dict)  # RecBole's type for each column
    parts: list["Origin"] = field(default_factory=list)  # of a folder, those read so far
    copy: Path | None = None  # of a remote file, while it is read

    def __post_init__(self) -> None:
        if isinstance(self.source, Location):
            self.name = str(self.source)
        else:
            self.name = f"the {self.section} {'query' if isinstance(self.source, SqlQuery) else 'frame'}"
        self.report = TableReport(self.section, self.name)

    @property
    def header_keys(self) -> frozenset[str]:
        """The names that mark a row as the header."""
        named = {name_key(name) for names in self.id_names.values() for name in names if name}
        return frozenset(named.union({"id"}, *(ALIASES[field] for field in self.id_names)))

    @property
    def path(self) -> Path:
        return self.copy or Path(self.source)

    def position(self, line: int) -> tuple[str, str]:
        """The file that a row is from, and words such as `line 7`."""
        origin = self.parts[line // LINES_A_PART] if self.parts else self
        return origin.name, f"{origin.unit} {line % LINES_A_PART}"

    def setting(self, line: str, column: str | None = None) -> str:
        """The words that tell a user where to put `line`."""
        section = self.section
        if column is not None:
            key = column if re.fullmatch(r"[A-Za-z0-9_-]+", column) else f'"{column}"'
            section = f"{section.partition('.')[0]}.columns.{key}"
        return f"set {line} under [{section}] in {SETTINGS_FILE}"

    def warn(self, code: str, message: str, column: str | None = None, examples: Sequence[str] = ()) -> None:
        add_finding(self.report.warnings, Finding(code, message, None, list(examples), column))

    def note(self, code: str, message: str, column: str | None = None, examples: Sequence[str] = ()) -> None:
        add_finding(self.report.notes, Finding(code, message, None, list(examples), column))


@dataclass(frozen=True)
class RawTable:
    """Columns are held in a dict, where a name such as `*` cannot be taken for a pattern."""

    origin: Origin
    columns: dict[str, pl.Series]
    lines: pl.Series

    def __len__(self) -> int:
        return len(self.lines)

    def with_columns(self, columns: dict[str, pl.Series]) -> Self:
        """The same rows with only these columns."""
        return replace(self, columns={name: cells.alias(name) for name, cells in columns.items()})

    def gather(self, rows: pl.Series) -> Self:
        columns = {name: cells.gather(rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines.gather(rows))

    def repeated(self, counts: pl.Series) -> Self:
        """Each row so many times. The further copies count as rows read."""
        self.origin.report.rows_read += int((counts.cast(pl.Int64) - 1).clip(0).sum())
        return self.gather(pl.Series(np.repeat(np.arange(len(self)), counts.to_numpy())))

    def warn(self, finding: Finding, rows: pl.Series, shown: pl.Series | None = None) -> None:
        self._record(self.origin.report.warnings, finding, rows, shown)

    def note(self, finding: Finding, rows: pl.Series, shown: pl.Series | None = None) -> None:
        self._record(self.origin.report.notes, finding, rows, shown)

    def set_aside(self, finding: Finding, rows: pl.Series, shown: pl.Series | None = None) -> Self:
        """The table without `rows`, which the report accounts for."""
        self._record(self.origin.report.set_aside, finding, rows, shown)
        return self.gather((~rows.fill_null(False)).arg_true()) if rows.any() else self

    def _record(
        self, findings: list[Finding], finding: Finding, rows: pl.Series, shown: pl.Series | None
    ) -> None:
        """Add `finding`, with the count and examples of `rows`, unless there are none."""
        examples = [
            self._example(row) + ("" if shown is None else f": {quoted(shown[row])}")
            for row in rows.arg_true().head(EXAMPLES)
        ]
        if examples:
            add_finding(findings, replace(finding, count=int(rows.sum()), examples=examples))

    def _example(self, row: int) -> str:
        file, line = self.origin.position(self.lines[row])
        return f"{file.removeprefix(f'{self.origin.name}/')}, {line}" if self.origin.parts else line

    def single(self, cells: pl.Series, remedy: str = "Give each row one value.") -> pl.Series:
        """`cells`, unless they are lists."""
        if not cells.dtype.is_nested():
            return cells
        if cells.count():
            raise self.error(cells.is_not_null(), cells, f"is a list. {remedy}")
        return pl.Series(cells.name, dtype=pl.String).clear(len(cells))

    def error(self, rows: pl.Series, cells: pl.Series, problem: str) -> DataError:
        """About the first of `rows`; `problem` continues a sentence that begins with the cell."""
        row = rows.arg_true()[0]
        file, line = self.origin.position(self.lines[row])
        where = f"{file}, {line}, column {quoted(cells.name)}"
        return DataError(f"{where}: {quoted(cells[row : row + 1].to_list()[0])} {problem}")


def add_finding(findings: list[Finding], finding: Finding) -> None:
    """Append `finding`, or merge it with the same one from an earlier chunk."""
    for earlier in findings:
        if (earlier.code, earlier.column, earlier.message) == (finding.code, finding.column, finding.message):
            if finding.count is not None:
                earlier.count = (earlier.count or 0) + finding.count
            earlier.examples = (earlier.examples + finding.examples)[:EXAMPLES]
            return
    findings.append(finding)


def numbered(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, dtype=pl.Int64, eager=True)


def concatenated(chunks: Sequence[RawTable]) -> RawTable:
    """One table from a source's chunks, of which some may lack a column or give it another type."""
    kinds: dict[str, set[pl.DataType]] = {}
    for chunk in chunks:
        for name, cells in chunk.columns.items():
            kinds.setdefault(name, set()).add(cells.dtype)
    frames = [
        pl.DataFrame(
            {
                name: cells if len(kinds[name]) == 1 else any_as_text(cells)
                for name, cells in chunk.columns.items()
            }
        )
        for chunk in chunks
    ]
    rows = pl.concat(frames, how="diagonal", rechunk=True)
    return RawTable(chunks[0].origin, rows.to_dict(), pl.concat([chunk.lines for chunk in chunks]))
