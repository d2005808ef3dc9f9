"""Each finished fit's result, kept on disk so that a stopped study continues where it was."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from causpref.data.dataset import Dataset
from causpref.files import atomic_write

FORMAT = 2

Entry = TypeVar("Entry", bound=BaseModel)


@dataclass(frozen=True)
class Journal(Generic[Entry]):
    folder: Path | None
    entry_type: type[Entry]

    def read(self, key: str) -> Entry | None:
        """None if the fit was never finished, or its file is damaged."""
        if self.folder is None:
            return None
        try:
            return self.entry_type.model_validate_json((self.folder / f"{key}.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def write(self, key: str, entry: Entry) -> None:
        if self.folder is not None:
            with atomic_write(self.folder / f"{key}.json") as draft:
                draft.write_text(entry.model_dump_json(), encoding="utf-8")


def key_of(*parts: object) -> str:
    """A name for exactly these things in this release."""
    return hashlib.sha256(repr((FORMAT, version("causpref"), parts)).encode()).hexdigest()[:24]


def fingerprint(dataset: Dataset) -> str:
    digest = hashlib.sha256(repr((dataset.user_columns, dataset.item_columns, dataset.rule)).encode())
    for table in (dataset.users, dataset.items, dataset.events):
        for part in table.iter_slices(100_000):
            digest.update(part.write_ndjson().encode())
    return digest.hexdigest()
