"""Registered versions: their folders in the home, promotion, rollback and pruning."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref.checkpoint import verify
from causpref.errors import CheckpointError
from causpref.files import atomic_write, move
from causpref_service.errors import ConflictError, UnavailableError
from causpref_service.home import Home
from causpref_service.storage import experiments, versions
from causpref_service.storage.state import advance
from causpref_service.storage.versions import Version


class Gate(TypedDict):
    passed: bool
    reason: str


class VersionInfo(TypedDict):
    version: str
    live: bool
    created_at: str
    source: str
    gate: Gate | None
    settings: dict[str, Any]
    metrics: dict[str, Any]


class Listing(TypedDict):
    live: str | None
    previous: str | None  # what a rollback returns to
    promotion_held: bool
    models: list[VersionInfo]


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def list_versions(home: Home) -> Listing:
    with home.database.reading() as connection:
        live, previous, *_ = [*versions.lineage(connection), None, None]
        return {
            "live": None if live is None else str(live),
            "previous": None if previous is None else str(previous),
            "promotion_held": versions.promotion_held(connection),
            "models": [_describe(version, live) for version in versions.all_versions(connection)],
        }


def _describe(version: Version, live: int | None) -> VersionInfo:
    gate = Gate(passed=bool(version.gate_passed), reason=version.gate_reason) if version.gate_reason else None
    return {
        "version": version.name,
        "live": version.id == live,
        "created_at": iso_time(version.created_at),
        "source": version.source,
        "gate": gate,
        "settings": version.settings,
        "metrics": version.metrics,
    }


@contextmanager
def staging(home: Home) -> Iterator[Path]:
    """A path to write a checkpoint to, on the same file system as its final place."""
    home.models.mkdir(exist_ok=True)
    suffix = secrets.token_hex(4)
    try:
        yield home.models / f".{suffix}"
    except UnavailableError:
        raise  # the commit may have happened although its answer was lost
    except Exception:
        for unregistered in home.models.glob(f"*-{suffix}"):
            shutil.rmtree(unregistered, ignore_errors=True)
        raise
    finally:
        shutil.rmtree(home.models / f".{suffix}", ignore_errors=True)


def register(connection: Connection, staged: Path, **fields: object) -> Version:
    """Move a staged checkpoint into place. Its files are on disk before the row can commit."""
    advance(connection, "registry")
    version = versions.add_version(connection, staged.name.lstrip("."), **fields)
    move(staged, staged.with_name(version.folder))
    return version


def copy_checkpoint(source: Path, target: Path) -> None:
    with atomic_write(target) as draft:
        shutil.copytree(source, draft, copy_function=shutil.copyfile)
        for folder in filter(Path.is_dir, (draft, *draft.rglob("*"))):
            folder.chmod(folder.stat().st_mode | 0o700)  # a read-only source must not make it unprunable
        verify(draft)


def promote(home: Home, name: str) -> Version:
    """Make a version live, whatever the gate said. It ends any experiment and any hold on promotion."""
    with home.database.reading() as connection:
        check_intact(home, versions.find_version(connection, name))
    with home.database.writing() as connection:
        advance(connection, "registry")
        version = versions.find_version(connection, name)
        versions.make_live(connection, version)
        versions.hold_promotion(connection, False)
        experiments.end_experiment(connection, "promotion")
    home.redis.announce_change()
    return version


def rollback(home: Home, leaving: str | None = None) -> Version:
    """Return to the previously live version, and hold automatic promotion. `leaving` must still be live."""
    with home.database.writing() as connection:
        advance(connection, "registry")
        lineage = versions.lineage(connection)
        if lineage and leaving not in (None, str(lineage[0])):
            raise ConflictError(
                f"Version {leaving} is not live, so nothing has changed. Version {lineage[0]} is: "
                "check whether it needs rolling back too."
            )
        if len(lineage) < 2:
            raise ConflictError(
                "No earlier version was live, so there is none to return to. Promote one by name."
            )
        previous = versions.find_version(connection, str(lineage[1]))
        check_intact(home, previous)
        versions.withdraw(connection, lineage[0])
        versions.hold_promotion(connection, True)
        experiments.end_experiment(connection, "rollback")
    home.redis.announce_change()
    return previous


def lift_hold(home: Home) -> None:
    """Let jobs promote their models again. The live version stays."""
    with home.database.writing() as connection:
        advance(connection, "registry")
        versions.hold_promotion(connection, False)


def prune(home: Home) -> None:
    """Keep the newest `keep_versions`, the live one, the one that a rollback returns to, and one on trial."""
    with home.database.writing(patient=True) as connection:
        advance(connection, "registry")
        needed = versions.lineage(connection)[:2]
        if experiment := experiments.running_experiment(connection):
            needed.append(experiment.treatment)
        old = [
            v for v in versions.all_versions(connection)[home.settings.keep_versions :] if v.id not in needed
        ]
        versions.remove_versions(connection, [version.id for version in old])
    for version in old:
        shutil.rmtree(home.models / version.folder, ignore_errors=True)


def check_intact(home: Home, version: Version) -> None:
    try:
        verify(home.models / version.folder)
    except CheckpointError as error:
        raise ConflictError(
            f"Version {version.name} cannot be served, so nothing has changed. {error}"
        ) from None
