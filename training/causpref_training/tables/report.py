"""What was done with every row and column."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from causpref.data.columns import Column

EXAMPLES = 3


@dataclass
class Finding:
    """Something that was noticed. `code` is for programs; `count` is in rows, where that makes sense."""

    code: str
    message: str
    count: int | None = None
    examples: list[str] = field(default_factory=list)
    column: str | None = None

    def __str__(self) -> str:
        subject = f"{self.column}: " if self.column else ""
        count = "" if self.count is None else f"{counted(self.count, 'row')} "
        examples = f" ({'; '.join(self.examples)})" if self.examples else ""
        fact, _, remedy = self.message.partition(". ")
        return f"{subject}{count}{fact.removesuffix('.')}{examples}. {remedy}".rstrip()


@dataclass(frozen=True)
class ColumnReport:
    column: Column
    source: str  # its name in the file
    reason: str  # why it has its type and role
    missing: int
    values: str  # their range, or the value_counts

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"column": self.column.name} | self.column.model_dump(exclude={"name"})


@dataclass
class TableReport:
    """One file. `rows_read` counts everything below the header: the rows kept and those set aside."""

    table: str  # its section in causpref.toml
    source: str
    form: str = ""
    rows_read: int = 0
    rows_kept: int = 0
    fields: dict[str, str] = field(default_factory=dict)  # the file's names for user_id, rating, ...
    columns: list[ColumnReport] = field(default_factory=list)
    set_aside: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        columns = [column.to_dict() for column in self.columns]
        return {"rows_set_aside": self.rows_set_aside} | asdict(self) | {"columns": columns}

    @property
    def rows_set_aside(self) -> int:
        return sum(finding.count or 0 for finding in self.set_aside)

    @property
    def tally(self) -> str:
        read = counted(self.rows_read, "row")
        return f"{read} read, {self.rows_kept:,} kept, {self.rows_set_aside:,} set aside"


@dataclass
class Report:
    """Print it with Rich for everything, or print `summary()`."""

    settings: str | None = None  # the causpref.toml that was followed
    tables: list[TableReport] = field(default_factory=list)
    rule: str = ""
    totals: dict[str, int] = field(default_factory=dict)
    warnings: list[Finding] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"tables": [table.to_dict() for table in self.tables]}

    def summary(self) -> Group:
        """For each file its counts, its columns in brief, and whatever deserves attention."""
        lines = [_line(f"Following {self.settings}")] if self.settings else []
        for table in self.tables:
            lines.append(_line(f"{table.table}: {table.source}: {table.tally}"))
            lines += [_line(text, indent=2) for text in _roles(table.columns)]
            lines += _attention(table)
        return Group(*lines, *_warnings(self.warnings, indent=0))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        if self.settings:
            yield from (_line(f"Following {self.settings}"), "")
        for table in self.tables:
            yield from (*_details(table), "")
        nouns = (name.replace("_", " ").removesuffix("s") for name in self.totals)
        yield _line(", ".join(map(counted, self.totals.values(), nouns)))
        yield _line(f"Rule: {self.rule}.")
        yield from _warnings(self.warnings, indent=0)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """A user's value, short enough for a message, with its control characters spelled out."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:58]}…{text[-1]}"


def _details(table: TableReport) -> Iterator[RenderableType]:
    yield _line(f"{table.table}: {table.source}", style="bold")
    yield _line(f"{table.form}: {table.tally}", indent=2)
    named = (
        name if name == source else f"{name} from {quoted(source)}" for name, source in table.fields.items()
    )
    yield _line(", ".join(named), indent=2)
    if table.columns:
        yield Padding.indent(_grid(table.columns), 2)
    yield from (_line(f"Note: {note}", indent=2) for note in table.notes)
    yield from _attention(table)


def _grid(columns: Sequence[ColumnReport]) -> Table:
    grid = Table(box=None, pad_edge=False)
    for heading in ("column", "type", "role", "missing", "values", "why"):
        grid.add_column(heading, justify="right" if heading == "missing" else "left", overflow="fold")
    for entry in columns:
        column = entry.column
        cells = (column.name, column.type, column.role, f"{entry.missing:,}", entry.values, entry.reason)
        grid.add_row(*map(_line, cells), style="dim" if column.role == "ignore" else None)
    return grid


def _roles(columns: Sequence[ColumnReport]) -> Iterator[str]:
    for role in ("feature", "filter", "label", "ignore"):
        names = [
            f"{entry.column.name} ({entry.reason if role == 'ignore' else entry.column.type})"
            for entry in columns
            if entry.column.role == role
        ]
        if names:
            yield f"{role}: {', '.join(names)}"


def _attention(table: TableReport) -> list[RenderableType]:
    set_aside = [_line(f"Set aside: {finding}", indent=2) for finding in table.set_aside]
    return [*set_aside, *_warnings(table.warnings, indent=2)]


def _warnings(warnings: Sequence[Finding], indent: int) -> list[RenderableType]:
    return [_line(f"Warning: {warning}", indent=indent, style="yellow") for warning in warnings]


def _line(text: str, indent: int = 0, style: str = "") -> RenderableType:
    """Text that neither Rich nor the terminal will interpret."""
    shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
    return Text(" " * indent + shown, style=style)
