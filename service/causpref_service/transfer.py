"""Checkpoints into the registry from another machine, and out again."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from causpref import Recommender
from causpref.checkpoint import verify
from causpref.data.dataset import Dataset
from causpref.files import new_folder
from causpref_service import registry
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


def add_checkpoint(home: Home, source: Path) -> Added:
    """Register a copy. It goes live only if nothing else is."""
    verify(source)
    with registry.staging(home) as staged:
        registry.copy_checkpoint(source, staged)
        model = Recommender.load(staged)
        with home.database.writing(patient=True) as connection:
            reconciled = reconcile(connection, _catalogue_of(model))
            version = registry.register(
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
        source = home.models / versions.find_version(connection, name).folder
    verify(source)
    with new_folder(target) as partial:
        registry.copy_checkpoint(source, partial)


def _catalogue_of(model: Recommender) -> Dataset:
    nobody = pl.DataFrame(schema={"user_id": pl.String})
    nothing = pl.DataFrame(schema={"user_id": pl.String, "item_id": pl.String})
    return Dataset(nobody, model.items(), nothing, model.user_columns, model.item_columns, model.rule)
