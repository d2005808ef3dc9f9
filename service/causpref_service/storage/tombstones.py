"""The file beside an export's tables that keeps hidden items hidden and erased users erased."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, select

from causpref.errors import DataError
from causpref.locations import Location
from causpref_service.storage.tables import erasures, items

FILE_NAME = "withheld.causpref"


class Tombstones(BaseModel):
    format: Literal[1] = 1
    items: dict[str, Literal["hidden", "absent", "deleted"]] = {}
    erasures: list[str] = []  # SHA-256 digests of ids


def stored_tombstones(connection: Connection) -> Tombstones:
    withdrawn = select(items.c.item_id, items.c.withdrawn).where(items.c.withdrawn.is_not(None))
    return Tombstones(
        items=dict(connection.execute(withdrawn.order_by(items.c.item_id)).all()),
        erasures=sorted(connection.scalars(select(erasures.c.digest))),
    )


def write_tombstones(tombstones: Tombstones, folder: Path) -> None:
    if tombstones.items or tombstones.erasures:
        (folder / FILE_NAME).write_text(tombstones.model_dump_json(indent=1), encoding="utf-8")


def read_tombstones(folder: Location | None) -> Tombstones:
    if folder is None or not (folder / FILE_NAME).is_file():
        return Tombstones()
    try:
        return Tombstones.model_validate_json((folder / FILE_NAME).read_bytes())
    except ValidationError:
        raise DataError(
            f"{folder / FILE_NAME} is damaged, or from a newer CausPref. Export again, or upgrade."
        ) from None
