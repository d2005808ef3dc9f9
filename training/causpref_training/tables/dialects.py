"""Work out a delimited file's separator and header from its first lines."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from causpref.errors import DataError
from causpref_training.tables.headers import Row, header_index, note_preamble
from causpref_training.tables.limits import MAX_CELL, MAX_COLUMNS
from causpref_training.tables.names import name_key
from causpref_training.tables.raw import Origin

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = {
    ",": "commas",
    ";": "semicolons",
    "\t": "tabs",
    "|": "bars",
    "::": "double colons",
    " ": "spaces",
}
_STAND_IN = "\x1f"  # for `::`, as the parser takes one character


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: bool
    header: Row = ()
    header_lines: int = 0  # lines up to the end of the header
    padded: bool = False  # a space follows each separator

    def reader(self, lines: Iterable[str], *, strict: bool) -> "Reader":
        is_doubled = self.separator == "::"
        return csv.reader(
            (line.replace("::", _STAND_IN) for line in lines) if is_doubled else lines,
            delimiter=_STAND_IN if is_doubled else self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quotes and not is_doubled else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )


def sniff(origin: Origin, lines: Sequence[str]) -> Dialect:
    settings = origin.settings
    if not settings.header and not any(line.strip() for line in lines):
        raise DataError(f"{origin.name} is empty. It needs a header line, then a row a line.")
    announced = re.fullmatch(r'"?sep=([\t!#-~])"?\s*', lines[0]) if lines else None  # Excel's hint
    stated = settings.separator or (announced and announced[1])
    marks = [stated] if stated else [mark for mark in SEPARATORS if mark != " "]
    trials = [_trial(origin, Dialect(mark, settings.quotes), lines) for mark in marks]
    _, dialect, above = max(trials, key=lambda trial: trial[0])
    if not stated and len(dialect.header) == 1 and not (settings.header or settings.exported):
        (has_id, *_, regularity, width), spaced, preamble = _trial(
            origin, Dialect(" ", settings.quotes), lines
        )
        if (
            has_id
            and regularity > 0.9
            and width > 1
            and "id" not in map(name_key, filter(None, spaced.header))
        ):
            dialect, above = spaced, preamble  # a last resort, as names and values hold spaces too
    if len(dialect.header) > MAX_COLUMNS:  # a spreadsheet may end each row in thousands of separators
        named = max((index for index, name in enumerate(dialect.header) if name), default=0)
        dialect = replace(dialect, header=dialect.header[: named + 1])
    note_preamble(origin, above, dialect.header_lines)
    line = lines[dialect.header_lines - 1] if lines else ""
    if dialect.separator != " " and 0 < line.count(dialect.separator) == line.count(f"{dialect.separator} "):
        dialect = replace(dialect, padded=not settings.exported)
    if dialect.padded and not settings.header:
        dialect = replace(dialect, header=next(dialect.reader([line], strict=False)))
    return dialect


def _trial(
    origin: Origin, dialect: Dialect, lines: Sequence[str]
) -> tuple[tuple[float, ...], Dialect, Sequence[Row]]:
    """How well a separator explains the lines, the dialect that it implies, and the rows above the header."""
    records = list(_records(dialect, lines))
    rows = [row for row, _ in records]
    if header := origin.settings.header:
        fitting = sum(len(row) == len(header) for row in rows)
        return (fitting, max(map(len, rows), default=0)), replace(dialect, header=header), ()
    if not rows and "\r" in lines[0].rstrip():  # only in an export, whose line endings are not translated
        raise DataError(
            f"{origin.name} has a carriage return inside its first line. "
            "Save it with Unix or Windows line endings."
        )
    if not rows:
        raise DataError(f"{origin.name} starts with a cell of more than {MAX_CELL:,} characters, the limit.")
    index, has_id = (0, True) if origin.settings.exported else header_index(rows, origin.header_keys)
    header_row = rows[index]
    body = [row for row in rows[index:] if row]
    regularity = sum(len(row) == len(header_row) for row in body) / max(len(body), 1)
    score = (has_id, len(header_row) > 1 and not index, len(header_row) > 1, regularity, len(header_row))
    if not has_id:
        score = (has_id, False, *score[2:])
    return score, replace(dialect, header=header_row, header_lines=records[index][1]), rows[:index]


def _records(dialect: Dialect, lines: Sequence[str]) -> Iterator[tuple[list[str], int]]:
    """Each row with the number of its last line, as far as they can be read."""
    reader = dialect.reader(lines, strict=False)
    try:
        for row in reader:
            yield row, reader.line_num
    except csv.Error:
        return  # reading the body says what is wrong, and where
