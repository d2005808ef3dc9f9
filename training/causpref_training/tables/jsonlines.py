"""JSON Lines, or one JSON array of objects. Every value is read as its text, so big integers stay whole."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import orjson
import polars as pl

from causpref.errors import DataError
from causpref_training.tables.headers import named_columns
from causpref_training.tables.limits import MAX_WHOLE, check_density, check_size
from causpref_training.tables.raw import Origin, RawTable, numbered
from causpref_training.tables.text import BLOCK, count_blank_line, next_lines, open_text

DECODER = json.JSONDecoder(
    parse_int=str, parse_float=lambda text: text.removesuffix(".0"), parse_constant=lambda _: None
)


def read_json(origin: Origin) -> Iterator[RawTable]:
    with open_text(origin) as stream:
        start = stream.read(BLOCK).lstrip()
        stream.seek(0)
        if not start and origin.settings.exported:
            yield _without_rows(origin)
        elif not start:
            raise DataError(f"{origin.name} is empty. It needs one JSON object a line.")
        is_array = start.startswith("[")
        origin.report.form += ", a JSON array" if is_array else ", JSON Lines"
        yield from _array(origin, stream) if is_array else _lines(origin, stream)


def _without_rows(origin: Origin) -> RawTable:
    """An exported table that was empty. JSON Lines has no header, so the settings name its columns."""
    names = [*origin.id_names, *getattr(origin.settings, "columns", ())]
    return RawTable(origin, {name: pl.Series(name, dtype=pl.String) for name in names}, numbered(1, 0))


def _array(origin: Origin, stream: TextIO) -> Iterator[RawTable]:
    pieces: list[str] = []
    while piece := stream.read(BLOCK):
        pieces.append(piece)
        check_size(origin.name, len(pieces) * BLOCK, origin.path.stat().st_size, MAX_WHOLE)
    records = _decoded(origin, "".join(pieces), 1)
    origin.unit = "row"
    yield _table(origin, records, numbered(1, len(records)))


def _lines(origin: Origin, stream: TextIO) -> Iterator[RawTable]:
    number = 0
    while text := next_lines(origin, stream):
        records = []
        numbers = []
        first = number + 1
        for number, line in enumerate(text.split("\n")[:-1], first):
            if line.strip():
                records.append(_decoded(origin, line, number))
                numbers.append(number)
            else:
                count_blank_line(origin, number)
        yield _table(origin, records, pl.Series(numbers, dtype=pl.Int64))


def _decoded(origin: Origin, text: str, line: int) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = line + error.lineno - 1
        problem = f"{error.msg.removesuffix(' at')} at character {error.colno}"
    except RecursionError:
        problem = "it is nested too deeply"
    raise DataError(f"{origin.name}, line {line}: not valid JSON ({problem}). Write one object a line.")


def _table(origin: Origin, records: Sequence[Any], lines: pl.Series) -> RawTable:
    keys: dict[str, Any] = {}
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise DataError(
                f"{origin.name}, {origin.unit} {lines[row]}: this is not a JSON object. "
                'Write each row as {"name": value, …}.'
            )
        keys |= record
    check_density(origin.name, len(records), len(keys), sum(map(len, records)))
    try:
        cells = [
            pl.Series([cell_text(record.get(key)) for record in records], dtype=pl.String) for key in keys
        ]
        return RawTable(origin, named_columns(origin, list(keys), cells), lines)
    except (UnicodeError, TypeError):
        raise DataError(
            f"{origin.name} has half of a surrogate pair, such as \\ud83d, or values nested too deeply, "
            f"between {origin.unit}s {lines[0]} and {lines[-1]}. Write plain values in valid Unicode."
        ) from None


def cell_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()
