"""A trained model and its folder. docs/checkpoint.md describes the format."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from causpref.arrays import Floats, Weights, as_stored
from causpref.data.cleaning import CLEANING_VERSION
from causpref.data.columns import Column
from causpref.data.dataset import PositiveRule
from causpref.data.schema import Schema
from causpref.errors import CheckpointError
from causpref.explain.graph import Graph
from causpref.files import atomic_write
from causpref.retrieval.index import IndexPlan

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
_REQUIRED = ("schema.json", "graph.json", "weights.safetensors", "items.safetensors", "items.parquet")
_INDEXES = ("main", "niche")
_REMEDY = "Copy the folder again from where it was trained, or train again."


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    created_at: str
    user_columns: tuple[Column, ...]
    item_columns: tuple[Column, ...]
    rule: PositiveRule
    settings: dict[str, Any]
    metrics: dict[str, Any]
    index: IndexPlan
    checksums: dict[str, str] = {}  # SHA-256 of every other file, and of the fields above

    def digest(self) -> str:
        """Names the model: equal for equal files, whenever they were written."""
        files = {name: checksum for name, checksum in self.checksums.items() if name != MANIFEST}
        return hashlib.sha256(orjson.dumps(files, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]


@dataclass(frozen=True)
class Checkpoint:
    manifest: Manifest
    schema: Schema
    graph: Graph
    weights: Weights
    items: pl.DataFrame  # in the order of their ids
    item_arrays: Weights  # features, vectors and evidence: a row for each item
    indexes: Mapping[str, bytes | Path] = field(default_factory=dict)  # as FAISS writes them; no flat ones

    def with_index(self, plan: IndexPlan, indexes: Mapping[str, bytes]) -> "Checkpoint":
        return replace(self, manifest=self.manifest.model_copy(update={"index": plan}), indexes=indexes)

    def without_index(self) -> "Checkpoint":
        """It scores every item for every list, and so never loads FAISS."""
        return self.with_index(IndexPlan(), {})

    def save(self, path: Path) -> None:
        """Write the folder whole or not at all. Only an empty folder or a checkpoint is replaced."""
        path = path.resolve()
        check_destination(path)
        try:
            with atomic_write(path) as draft:
                self._write(draft)
        except (OSError, SafetensorError, RuntimeError, pl.exceptions.PolarsError) as error:
            raise CheckpointError(
                f"Cannot write {path}: {error}. Free some space or choose another folder."
            ) from None

    def _write(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "schema.json").write_text(self.schema.model_dump_json(), encoding="utf-8")
        (folder / "graph.json").write_text(self.graph.model_dump_json(indent=1), encoding="utf-8")
        weights = {name: as_stored(array) for name, array in self.weights.items()}
        save_file(weights, folder / "weights.safetensors")
        item_arrays = {
            name: np.ascontiguousarray(array, np.float32) for name, array in self.item_arrays.items()
        }
        save_file(item_arrays, folder / "items.safetensors")
        self.items.write_parquet(folder / "items.parquet")
        for name, index in self.indexes.items():
            (folder / f"{name}.faiss").write_bytes(index if isinstance(index, bytes) else index.read_bytes())
        document = self.manifest.model_dump(mode="json", exclude={"checksums"})
        checksums = {file.name: _sha256(file) for file in sorted(folder.iterdir())}
        document["checksums"] = checksums | {MANIFEST: _manifest_checksum(document)}
        (folder / MANIFEST).write_bytes(orjson.dumps(document, option=orjson.OPT_INDENT_2))
        for file in folder.iterdir():
            file.chmod(folder.stat().st_mode & 0o666)  # safetensors makes its files private

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        manifest = verify(path)
        try:
            schema = Schema.model_validate_json((path / "schema.json").read_bytes())
            if schema.cleaning_version > CLEANING_VERSION:
                raise CheckpointError(f"{path} was written by a newer CausPref. Upgrade this one to load it.")
            stored = _INDEXES if manifest.index.type == "ivf" else ()
            return cls(
                manifest,
                schema,
                Graph.model_validate_json((path / "graph.json").read_bytes()),
                load_file(path / "weights.safetensors"),
                pl.read_parquet(path / "items.parquet", glob=False),
                _map_arrays(path / "items.safetensors"),
                {name: path / f"{name}.faiss" for name in stored},
            )
        except (OSError, ValueError, RuntimeError, SafetensorError, pl.exceptions.PolarsError) as error:
            raise CheckpointError(f"The checkpoint {path} cannot be read: {error}. {_REMEDY}") from None


def check_destination(path: Path) -> None:
    """Refuse a path where saving would destroy something that is not a checkpoint."""
    ours = {MANIFEST, *_REQUIRED, *(f"{name}.faiss" for name in _INDEXES)}
    if path.exists():
        names = {file.name for file in path.iterdir()} if path.is_dir() else None
        if names is None or (names and not ({MANIFEST, "weights.safetensors"} <= names <= ours)):
            raise CheckpointError(f"{path} exists and is not a checkpoint. Choose a new or an empty folder.")


def verify(path: str | Path) -> Manifest:
    """The manifest of a checkpoint that is whole and that this release can read."""
    path = Path(path)
    manifest = _read_manifest(path)
    needed = [*_REQUIRED, *(f"{name}.faiss" for name in _INDEXES if manifest.index.type == "ivf")]
    for name in needed:
        try:
            if _sha256(path / name) != manifest.checksums.get(name):
                raise CheckpointError(f"{path / name} is damaged: its checksum does not match. {_REMEDY}")
        except OSError as error:
            raise CheckpointError(f"{path / name} cannot be read ({error.strerror}). {_REMEDY}") from None
    return manifest


def _read_manifest(path: Path) -> Manifest:
    file = path / MANIFEST
    try:
        document = orjson.loads(file.read_bytes())
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise CheckpointError(
                f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade CausPref to load it."
            )
        if document["checksums"][MANIFEST] != _manifest_checksum(document):
            raise CheckpointError(f"{file} is damaged: its checksum does not match. {_REMEDY}")
        return Manifest.model_validate(document)
    except OSError as error:
        raise CheckpointError(
            f"{path} is not a checkpoint: {MANIFEST} cannot be read ({error.strerror}). "
            "Name a folder written by `causpref train --out` or `causpref models export`."
        ) from None
    except (orjson.JSONDecodeError, KeyError, TypeError, ValidationError):
        raise CheckpointError(f"{file} is damaged: it is not a checkpoint's manifest. {_REMEDY}") from None


def _manifest_checksum(document: Mapping[str, Any]) -> str:
    fields = {name: value for name, value in document.items() if name != "checksums"}
    return hashlib.sha256(orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _map_arrays(file: Path) -> dict[str, Floats]:
    """Map a float32 safetensors file into memory, so that workers share it. The library's loader copies."""
    mapped = np.memmap(file, np.uint8, "r").view(np.ndarray)
    start = 8 + int(mapped[:8].view("<u8")[0])
    header = orjson.loads(mapped[8:start].tobytes())
    body = mapped[start:]
    header.pop("__metadata__", None)
    return {
        name: body[slice(*at["data_offsets"])].view("<f4").reshape(at["shape"]) for name, at in header.items()
    }
