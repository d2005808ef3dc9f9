"""Decide which file, folder or query is which table, and which `causpref.toml` applies."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from causpref.errors import DataError, suggestion
from causpref.locations import Location, RemotePath, as_location, local_copy
from causpref_training.tables.names import matching
from causpref_training.tables.parts import TABLE_SUFFIXES, entries_of, holds_one_export, parts_of
from causpref_training.tables.raw import SqlQuery
from causpref_training.tables.settings import (
    KINDS,
    SETTINGS_FILE,
    DataSettings,
    FileSettings,
    Kind,
    load_settings,
)
from causpref_training.tables.workbooks import sheet_names

S = TypeVar("S", bound=FileSettings)

_STEMS: dict[Kind, tuple[str, ...]] = {  # the first that is found wins
    "users": ("users", "user", "customers"),
    "items": ("items", "item", "products", "movies", "catalogue", "catalog"),
    "interactions": ("interactions", "interaction", "events", "ratings", "sequences"),
}
_ENDINGS: dict[Kind, tuple[str, ...]] = {  # RecBole's and MovieLens' names
    "users": (".user",),
    "items": (".item",),
    "interactions": (".inter", "u.data"),
}


@dataclass(frozen=True)
class Sources:
    """Where the tables are. Each of the three is a path, a URL, a Polars or pandas frame, or None.

    `folder` is a path or a URL. It may also name a settings file, or the interactions themselves.
    """

    folder: str | Location | None = None
    users: Any = None
    items: Any = None
    interactions: Any = None


@dataclass(frozen=True)
class Located:
    tables: dict[Kind, Any]  # a Location, an SqlQuery or a frame for each table that there is
    settings: DataSettings
    settings_path: Location | None
    base: Location  # what the file names in the settings are relative to
    folder: Location | None  # the data folder, if one was given

    def named_in(self, settings: FileSettings) -> Location | SqlQuery | None:
        """The source that a section of the settings gives."""
        if settings.url is not None and settings.query is not None:
            return SqlQuery(settings.url, settings.query, self.base)
        if settings.file is None:
            return None
        return existing(as_location(settings.file, self.base), f" It is named in {self.settings_path}.")

    def fitting(self, settings: S, source: object) -> S:
        """`settings`, less what they say about the form of a file other than `source`."""
        if settings.file is None:
            return settings
        is_named = (
            isinstance(source, Location)
            and source.resolve() == as_location(settings.file, self.base).resolve()
        )
        return settings if is_named else settings.for_another_file()


def locate(sources: Sources) -> Located:
    data = None if sources.folder is None else existing(as_location(sources.folder))
    folder = data if data is not None and data.is_dir() else None
    path = data if data is not None and folder is None and data.suffix.lower() == ".toml" else None
    follows_settings = folder is not None or path is not None
    given = {kind: source for kind in KINDS if (source := getattr(sources, kind)) is not None}
    if data is not None and not follows_settings:
        given = _tables_in_file(data) | given
    tables = {kind: _resolved(source, folder) for kind, source in given.items()}
    files = [source for source in reversed(tables.values()) if isinstance(source, Location)]
    path = path or _settings_path(folder, files)
    base = folder or (path.parent if path else Path())
    located = Located(tables, load_settings(path) if path else DataSettings(), path, base, folder)
    is_borrowed = folder is not None and path is not None and path.parent != folder
    for kind in KINDS if follows_settings else ():
        settings: FileSettings = getattr(located.settings, kind)
        # The working directory's settings may describe a folder's files, but not put others in their place.
        is_elsewhere = settings.query is not None or "://" in (settings.file or "")
        named = None if kind in tables or (is_borrowed and is_elsewhere) else located.named_in(settings)
        if kind not in tables and (found := named or (folder and _found(folder, kind))):
            tables[kind] = found
    if folder is not None and not tables and holds_one_export(folder):
        tables["interactions"] = folder
    return located


def existing(path: Location, context: str = "") -> Location:
    if _exists(path):
        return path
    hint = ""
    if isinstance(path, Path):
        if os.path.exists(path):  # noqa: PTH110
            raise DataError(f"{path} is not a regular file. Save the table to a file, and name that.")
        if os.path.isdir(path.parent):  # noqa: PTH112
            hint = suggestion(path.name, [entry.name for entry in entries_of(path.parent)])
    remedy = "Check the path." if isinstance(path, Path) else "Check the URL, and that its server answers."
    raise DataError(f"{path} does not exist.{context} {hint if hint.startswith('Did') else remedy}")


def table_files(folder: Location) -> list[str]:
    """The names in `folder` that look like tables."""
    endings = (*TABLE_SUFFIXES, *(ending for endings in _ENDINGS.values() for ending in endings))
    visible = (entry.name for entry in entries_of(folder) if not entry.name.startswith((".", "~$")))
    return [name for name in visible if name.lower().removesuffix(".gz").endswith(endings)]


def _exists(path: Location) -> bool:
    """As a file or a folder. The tests of `os.path` never raise, unlike those of pathlib."""
    if isinstance(path, RemotePath):
        return path.is_file() or path.is_dir()
    return os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113


def _tables_in_file(path: Location) -> dict[Kind, Any]:
    """A workbook may hold the three tables as sheets; any other single file is the interactions."""
    sheets = []
    if path.suffix.lower() == ".xlsx":
        with local_copy(path) as copy:
            sheets = sheet_names(copy, str(path))
    return {kind: path for kind in KINDS if matching(kind, sheets)} or {"interactions": path}


def _resolved(source: Any, folder: Location | None) -> Any:
    """A relative name is looked for in the working directory, and then in the data folder."""
    if not isinstance(source, str | os.PathLike | RemotePath):
        return source
    path = as_location(source)
    if folder is not None and not _exists(path) and _exists(inside := as_location(source, folder)):
        return inside
    return existing(path)


def _settings_path(folder: Location | None, files: list[Location]) -> Location | None:
    """In the data folder, or else beside the files, or else in the working directory."""
    if folder is None and not files:
        return None
    if folder is not None and _exists(folder / SETTINGS_FILE):
        return folder / SETTINGS_FILE
    for file in files if folder is None else ():
        with suppress(DataError):  # credentials may reach one file and nothing beside it
            if _exists(file.parent / SETTINGS_FILE):
                return file.parent / SETTINGS_FILE
    return Path(SETTINGS_FILE) if _exists(Path(SETTINGS_FILE)) else None


def _found(folder: Location, kind: Kind) -> Location | None:
    """A file with one of the table's usual names, or else a folder of parts with such a name."""
    names = {name: name.lower().removesuffix(".gz") for name in table_files(folder)}
    groups = [[name for name, plain in names.items() if Path(plain).stem == stem] for stem in _STEMS[kind]]
    groups.append([name for name, plain in names.items() if plain.endswith(_ENDINGS[kind])])
    found = next(filter(None, groups), [])
    if len(found) > 1:
        raise DataError(f"{folder} has {' and '.join(found)}. Remove one, or choose with --{kind}.")
    if found:
        return existing(folder / found[0])
    entries = {entry.name.lower(): entry for entry in entries_of(folder)}
    named = (entries[stem] for stem in _STEMS[kind] if stem in entries)
    return next((entry for entry in named if entry.is_dir() and parts_of(entry)), None)
