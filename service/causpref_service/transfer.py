"""Checkpoints into the registry from another machine, out again, and up to the model store."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from causpref import Recommender
from causpref.checkpoint import Checkpoint, verify
from causpref.data.dataset import Dataset
from causpref.errors import CheckpointError, DataError
from causpref.files import new_folder
from causpref_service import checkpoints, registry
from causpref_service.home import Home
from causpref_service.storage import versions
from causpref_service.storage.bulk import write_frame
from causpref_service.storage.catalogue_sync import reconcile
from causpref_service.storage.tables import differences
from causpref_service.storage.versions import Version
from causpref_service.storage.watermark import last_event_id


@dataclass(frozen=True)
class Added:
    version: Version
    promoted: bool
    unknown_items: int


@dataclass(frozen=True)
class Uploaded:
    uploaded: list[str]
    present: list[str]
    missing: list[str]  # whole neither in the store nor on this machine


def add_checkpoint(home: Home, source: Path) -> Added:
    """Register a copy. It goes live only if nothing else is."""
    verify(source)
    with checkpoints.staging(home, partial(registry.copy_checkpoint, source)) as staged:
        model = Recommender(Checkpoint.load(staged), "added")
        with home.database.writing(patient=True) as connection:
            reconciled = reconcile(connection, _catalogue_of(model))
            version = registry.register(
                home,
                connection,
                staged,
                source="added",
                revision=reconciled.revision,
                last_event=last_event_id(connection),  # it may have been trained on an export of them
                user_features=model.pipeline.schema.request_names,
                settings=model.settings | {"min_rating": model.rule.min_rating},
                metrics=model.metrics,
            )
            write_frame(
                connection, differences, reconciled.disputed.to_frame().with_columns(version=version.id)
            )
            if first := not versions.lineage(connection):
                versions.make_live(connection, version)
    home.redis.announce_change()
    registry.prune(home)
    return Added(version, first, reconciled.unknown)


def export_checkpoint(home: Home, name: str, target: Path) -> None:
    with home.database.reading() as connection:
        version = versions.find_version(connection, name)

    def copy(source: Path) -> None:
        verify(source)
        with new_folder(target) as draft:
            registry.copy_checkpoint(source, draft)

    checkpoints.read_checkpoint(home, version, copy)


def upload_checkpoints(home: Home) -> Uploaded:
    """Give the model store a whole copy of every version that this machine has one of."""
    if home.model_store is None:
        raise DataError("There is no model store to upload to. Set CAUSPREF_MODELS_URL to s3://bucket/path.")
    with home.database.reading() as connection:
        registered = versions.all_versions(connection)
    result = Uploaded([], [], [])
    for version in registered:
        try:
            uploaded = checkpoints.share_checkpoint(home, home.model_store, version)
        except CheckpointError:
            result.missing.append(version.name)
        else:
            (result.uploaded if uploaded else result.present).append(version.name)
    return result


def _catalogue_of(model: Recommender) -> Dataset:
    nobody = pl.DataFrame(schema={"user_id": pl.String})
    nothing = pl.DataFrame(schema={"user_id": pl.String, "item_id": pl.String})
    return Dataset(nobody, model.items(), nothing, model.user_columns, model.item_columns, model.rule)
