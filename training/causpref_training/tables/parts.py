"""A folder of parts: which of its files hold the table's rows, and what their folders say of those rows."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from causpref.errors import DataError
from causpref.locations import Location
from causpref_training.tables.limits import MAX_PART_DEPTH, MAX_PARTS

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".xlsx")

_DESCRIPTIONS = re.compile(r"(.*manifest|readme|license|metadata|schema)(\.\w+)?")
_SERIAL = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{16,}|\d+")  # a number, a date or a UUID


class Part(NamedTuple):
    file: Location
    folders: tuple[str, ...]  # between the table's folder and the file

    @property
    def partition(self) -> dict[str, str | None]:
        """What folders such as `event=view` say of the rows in them. The values stay text."""
        pairs = (unquote(folder).split("=", 1) for folder in self.folders if "=" in unquote(folder))
        return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def entries_of(folder: Location) -> list[Location]:
    try:
        return sorted(folder.iterdir(), key=lambda entry: entry.name)
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from None


def parts_of(folder: Location) -> list[Part]:
    """In the order of their names, where `part-2` comes before `part-10`."""
    parts = []
    for part in _walk(folder, ()):
        parts.append(part)
        if len(parts) > MAX_PARTS:
            raise DataError(
                f"{folder} has more than {MAX_PARTS:,} parts, the limit. Name a folder inside it."
            )
    return sorted(parts, key=_natural_order)


def holds_one_export(folder: Location) -> bool:
    """Whether the files' names differ only in numbers and partitions, as the parts of one table do."""
    shapes = set()
    for part in _walk(folder, ()):
        names = [folder.partition("=")[0] for folder in part.folders]
        path = "/".join([*names, part.file.name.lower().partition(".")[0]])
        shapes.add(_SERIAL.sub("", path))
        if len(shapes) > 1 or not (part.partition or _SERIAL.search(path)):
            return False
    return bool(shapes)


def _walk(folder: Location, above: tuple[str, ...]) -> Iterator[Part]:
    """Without what writers leave beside the parts, such as `_SUCCESS`, `.crc` files and a manifest."""
    if len(above) > MAX_PART_DEPTH:
        raise DataError(f"{folder} is more than {MAX_PART_DEPTH} folders deep, the limit. Move its parts up.")
    for entry in entries_of(folder):
        name = entry.name.lower().removesuffix(".gz")
        if name.startswith((".", "~$", "_")) and "=" not in name:
            continue
        suffix = PurePosixPath(name).suffix
        is_numbered = not suffix.strip(".0123456789") and any(map(str.isdigit, name))  # such as part-00000
        if entry.is_dir():
            yield from _walk(entry, (*above, entry.name))
        elif (suffix in TABLE_SUFFIXES or is_numbered) and not _DESCRIPTIONS.fullmatch(name):
            yield Part(entry, above)


def _natural_order(part: Part) -> list[str]:
    return [
        re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in (*part.folders, part.file.name)
    ]
