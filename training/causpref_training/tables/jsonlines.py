"""JSON Lines, or one JSON array of objects, bare or inside an object.

Every value is read as its text, so big integers stay whole.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import orjson
import polars as pl

from causpref.errors import DataError
from causpref_training.tables.headers import named_columns
from causpref_training.tables.limits import MAX_WHOLE, check_density, check_size
from causpref_training.tables.names import matching, name_key
from causpref_training.tables.raw import Origin, RawTable, numbered
from causpref_training.tables.report import quoted
from causpref_training.tables.text import BLOCK, count_blank_line, next_lines, open_text

_MAX_DEPTH = 3
_MESSAGE_KEYS = frozenset({"event", "eventname", "anonymousid"})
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
        is_whole = start.startswith("[") or (not origin.settings.exported and _is_one_object(start))
        origin.report.form += ", a JSON array" if is_whole else ", JSON Lines"
        yield from _whole(origin, stream) if is_whole else _lines(origin, stream)


def _is_one_object(start: str) -> bool:
    """In JSON Lines, a second object begins on the second line."""
    first, _, rest = start.partition("\n")
    return first.startswith("{") and (
        first.rstrip().endswith(("[", ":")) or rest.lstrip()[:1] in ('"', "", "]", "}")
    )


def _without_rows(origin: Origin) -> RawTable:
    """An exported table that was empty. JSON Lines has no header, so the settings name its columns."""
    names = [*origin.id_names, *getattr(origin.settings, "columns", ())]
    return RawTable(origin, {name: pl.Series(name, dtype=pl.String) for name in names}, numbered(1, 0))


def _whole(origin: Origin, stream: TextIO) -> Iterator[RawTable]:
    pieces: list[str] = []
    while piece := stream.read(BLOCK):
        pieces.append(piece)
        check_size(origin.name, len(pieces) * BLOCK, origin.path.stat().st_size, MAX_WHOLE)
    text = "".join(pieces)
    records = _decoded(origin, text, 1)
    if isinstance(records, dict):
        records = _unwrapped(origin, records, is_one_line="\n" not in text.strip())
    origin.unit = "row"
    yield _table(origin, records, numbered(1, len(records)))


def _unwrapped(origin: Origin, document: dict[str, Any], *, is_one_line: bool) -> list[Any]:
    """The one array of objects in `document`. A line that has an id, or a message's keys, is a row itself."""
    arrays = dict(_arrays_of_objects(document, ""))
    is_row = not (origin.header_keys | _MESSAGE_KEYS).isdisjoint(map(name_key, document))
    if not arrays or (is_one_line and is_row):
        return [document]
    names = list(arrays) if len(arrays) == 1 else matching(origin.section, arrays)
    if len(names) != 1:
        raise DataError(
            f"{origin.name} has several arrays: {', '.join(map(quoted, list(arrays)[:5]))}. "
            f"Save the table's as a file of its own, or call it {origin.section}."
        )
    origin.note("wrapped_json", f"The rows are those under {quoted(names[0])}")
    return arrays[names[0]]


def _arrays_of_objects(document: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield prefix + key, value
        elif isinstance(value, dict) and prefix.count(".") < _MAX_DEPTH:
            yield from _arrays_of_objects(value, f"{prefix}{key}.")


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
