"""Decide which file is which table, and which `causpref.toml` applies."""

# ruff: noqa: PTH110, PTH111, PTH112, PTH113

import os  # its path tests never raise, unlike those of pathlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from causpref.errors import DataError, suggestion
from causpref_training.tables.names import matching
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

_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".xlsx")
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
    """Where the tables are. Each of the three is a path, a Polars or pandas frame, or None."""

    folder: Path | None = None
    users: Any = None
    items: Any = None
    interactions: Any = None


@dataclass(frozen=True)
class Located:
    tables: dict[Kind, Any]  # a Path or a frame for each table that there is
    settings: DataSettings
    settings_path: Path | None
    base: Path  # what the file names in the settings are relative to

    def file(self, name: str) -> Path:
        return existing(self.base / name, f" It is named in {self.settings_path}.")

    def fitting(self, settings: S, source: object) -> S:
        """`settings`, less what they say about the form of a file other than `source`."""
        if settings.file is None:
            return settings
        is_named = isinstance(source, Path) and source.resolve() == (self.base / settings.file).resolve()
        return settings if is_named else settings.for_another_file()


def locate(sources: Sources) -> Located:
    folder = None if sources.folder is None else existing(Path(sources.folder))
    given = {kind: source for kind in KINDS if (source := getattr(sources, kind)) is not None}
    if folder is not None and not folder.is_dir():
        given = _tables_in_file(folder) | given
        folder = None
    tables = {kind: _resolved(source, folder) for kind, source in given.items()}
    path = _settings_path(
        folder, [source for source in reversed(tables.values()) if isinstance(source, Path)]
    )
    base = folder or (path.parent if path else Path())
    located = Located(tables, load_settings(path) if path else DataSettings(), path, base)
    for kind in KINDS:
        if folder is not None and kind not in tables:
            name = getattr(located.settings, kind).file
            if (found := located.file(name) if name else _found(folder, kind)) is not None:
                tables[kind] = found
    return located


def existing(path: Path, context: str = "") -> Path:
    path = Path(os.path.expanduser(path))
    if os.path.isfile(path) or os.path.isdir(path):
        return path
    if os.path.exists(path):
        raise DataError(f"{path} is not a regular file. Save the table to a file, and name that.")
    is_listed = os.path.isdir(path.parent)
    hint = suggestion(path.name, _names(path.parent)) if is_listed else ""
    raise DataError(
        f"{path} does not exist.{context} {hint if hint.startswith('Did') else 'Check the path.'}"
    )


def table_files(folder: Path) -> list[str]:
    """The names in `folder` that look like tables."""
    endings = (*_SUFFIXES, *(ending for endings in _ENDINGS.values() for ending in endings))
    visible = (name for name in _names(folder) if not name.startswith((".", "~$")))
    return [name for name in visible if name.lower().removesuffix(".gz").endswith(endings)]


def _names(folder: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from None


def _tables_in_file(path: Path) -> dict[Kind, Any]:
    """A workbook may hold the three tables as sheets; any other single file is the interactions."""
    sheets = sheet_names(path) if path.suffix.lower() == ".xlsx" else []
    return {kind: path for kind in KINDS if matching(kind, sheets)} or {"interactions": path}


def _resolved(source: Any, folder: Path | None) -> Any:
    if not isinstance(source, str | os.PathLike):
        return source
    is_inside = folder is not None and not os.path.exists(source) and os.path.exists(folder / source)
    path = existing(folder / source if folder and is_inside else Path(source))
    if path.is_dir() and not any(path.rglob("*.parquet")):
        raise DataError(f"{path} is a folder. Name a file in it, or give the folder as DATA.")
    return path


def _settings_path(folder: Path | None, files: list[Path]) -> Path | None:
    """In the data folder, or else beside the files, or else in the working directory."""
    places = [folder] if folder else [file.parent for file in files]
    candidates = (place / SETTINGS_FILE for place in ([*places, Path()] if places else []))
    return next((path for path in candidates if os.path.isfile(path)), None)


def _found(folder: Path, kind: Kind) -> Path | None:
    names = {name: name.lower().removesuffix(".gz") for name in table_files(folder)}
    groups = [[name for name, plain in names.items() if Path(plain).stem == stem] for stem in _STEMS[kind]]
    groups.append([name for name, plain in names.items() if plain.endswith(_ENDINGS[kind])])
    found = next(filter(None, groups), [])
    if len(found) > 1:
        raise DataError(f"{folder} has {' and '.join(found)}. Remove one, or choose with --{kind}.")
    return existing(folder / found[0]) if found else None
