"""What was done with every row and column."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from causpref.data.columns import Column
from causpref.errors import printable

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
        return printable(f"{subject}{count}{fact.removesuffix('.')}{examples}. {remedy}".rstrip())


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


@dataclass(frozen=True)
class EventName:
    name: str
    count: int
    weight: float


@dataclass
class Report:
    """Print it with Rich for everything, or print `summary()`."""

    settings: str | None = None  # the causpref.toml that was followed
    tables: list[TableReport] = field(default_factory=list)
    rule: str = ""
    events: list[EventName] = field(default_factory=list)  # the commonest
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of the rating and the weight
    totals: dict[str, int] = field(default_factory=dict)
    warnings: list[Finding] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"tables": [table.to_dict() for table in self.tables]}

    def cautions(self) -> list[str]:
        """The rows set aside and the warnings, as plain lines."""
        lines = []
        for table in self.tables:
            lines += [f"Set aside in {table.table}: {finding}" for finding in table.set_aside]
            lines += [f"Warning about {table.table}: {finding}" for finding in table.warnings]
        return lines + [f"Warning: {finding}" for finding in self.warnings]

    def summary(self) -> Group:
        """For each file its counts, its columns in brief, and whatever deserves attention."""
        lines = [_line(f"Following {self.settings}")] if self.settings else []
        for table in self.tables:
            lines.append(_line(f"{table.table}: {table.source}: {table.tally}"))
            lines += [_line(text, indent=2) for text in (_fields(table), *_roles(table.columns))]
            lines += _attention(table)
        return Group(*lines, *self._events(), *_warnings(self.warnings, indent=0))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        if self.settings:
            yield from (_line(f"Following {self.settings}"), "")
        for table in self.tables:
            yield from (*_details(table), "")
        yield from self._events()
        yield _line(f"Rule: {self.rule}.")
        yield from _warnings(self.warnings, indent=0)

    def _events(self) -> Iterator[RenderableType]:
        nouns = (name.replace("_", " ").removesuffix("s") for name in self.totals)
        yield _line(", ".join(map(counted, self.totals.values(), nouns)))
        for event in self.events:
            yield _line(f"{event.name}: {counted(event.count, 'event')}, weight {event.weight:g}", indent=2)
        for name, (lowest, highest) in self.ranges.items():
            yield _line(f"{name.capitalize()}s run from {lowest:g} to {highest:g}", indent=2)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """A user's value, short enough for a message, with its control characters spelled out."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:58]}…{text[-1]}"


def _details(table: TableReport) -> Iterator[RenderableType]:
    yield _line(f"{table.table}: {table.source}", style="bold")
    yield _line(f"{table.form}: {table.tally}", indent=2)
    yield _line(_fields(table), indent=2)
    if table.columns:
        yield Padding.indent(_grid(table.columns), 2)
    yield from _attention(table)


def _fields(table: TableReport) -> str:
    pairs = table.fields.items()
    return ", ".join(name if name == source else f"{name} from {quoted(source)}" for name, source in pairs)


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
    notes = [_line(f"Note: {note}", indent=2) for note in table.notes]
    set_aside = [_line(f"Set aside: {finding}", indent=2) for finding in table.set_aside]
    return [*notes, *set_aside, *_warnings(table.warnings, indent=2)]


def _warnings(warnings: Sequence[Finding], indent: int) -> list[RenderableType]:
    return [_line(f"Warning: {warning}", indent=indent, style="yellow") for warning in warnings]


def _line(text: str, indent: int = 0, style: str = "") -> RenderableType:
    """Text that neither Rich nor the terminal will interpret."""
    return Text(" " * indent + printable(text), style=style)
