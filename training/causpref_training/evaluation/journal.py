"""Each finished fit's result, kept on disk so that a stopped study continues where it was."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel, ValidationError

from causpref.data.dataset import Dataset
from causpref.files import atomic_write
from causpref.responses import GraphReply

FORMAT = 1


class FitResult(BaseModel):
    """One fit of one model, on one split."""

    validation: float  # NDCG; all that tuning may look at
    users: list[int]
    ndcg: list[float]  # for each of `users`
    recall: list[float]
    coverage: float
    graph: GraphReply | None


@dataclass(frozen=True)
class Journal:
    folder: Path | None

    def read(self, key: str) -> FitResult | None:
        """None if the fit was never finished, or its file is damaged."""
        if self.folder is None:
            return None
        try:
            return FitResult.model_validate_json((self.folder / f"{key}.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def write(self, key: str, outcome: FitResult) -> None:
        if self.folder is not None:
            with atomic_write(self.folder / f"{key}.json") as draft:
                draft.write_text(outcome.model_dump_json(), encoding="utf-8")


def key_of(*parts: object) -> str:
    """A name for exactly these things in this release."""
    return hashlib.sha256(repr((FORMAT, version("causpref"), parts)).encode()).hexdigest()[:24]


def fingerprint(dataset: Dataset) -> str:
    digest = hashlib.sha256(repr((dataset.user_columns, dataset.item_columns, dataset.rule)).encode())
    for table in (dataset.users, dataset.items, dataset.events):
        for part in table.iter_slices(100_000):
            digest.update(part.write_ndjson().encode())
    return digest.hexdigest()
