"""Registered versions: registration, promotion, rollback and pruning."""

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
from causpref.files import atomic_write
from causpref_service import checkpoints
from causpref_service.errors import ConflictError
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
        lineage = versions.lineage(connection)
        live = lineage[0] if lineage else None
        previous = lineage[1] if len(lineage) > 1 else None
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


def register(home: Home, connection: Connection, staged: Path, **fields: object) -> Version:
    """Add a version for a checkpoint from `checkpoints.staging`."""
    advance(connection, "registry")
    version = versions.add_version(connection, staged.name.lstrip("."), **fields)
    checkpoints.keep(home, connection, staged, version)
    return version


def copy_checkpoint(source: Path, target: Path) -> None:
    with atomic_write(target) as draft:
        shutil.copytree(source, draft, copy_function=shutil.copyfile)
        for folder in filter(Path.is_dir, (draft, *draft.rglob("*"))):
            folder.chmod(folder.stat().st_mode | 0o700)  # a read-only source must not make it unprunable
        verify(draft)


def promote(home: Home, name: str) -> Version:
    """Make a version live, whatever the gate said. It ends any experiment and any hold on promotion."""
    check_servable(home, name)
    with home.database.writing() as connection:
        advance(connection, "registry")
        version = versions.find_version(connection, name)
        versions.make_live(connection, version)
        versions.hold_promotion(connection, False)
        experiments.end_experiment(connection, "promotion")
    home.redis.announce_change()
    return version


def rollback(home: Home, leaving: str | None = None) -> Version:
    """Return to the previously live version, and hold automatic promotion. `leaving` must still be live.

    A copy on this machine is enough, so that an outage of the model store does not stand in the way.
    """
    while True:
        with home.database.reading() as connection:
            live, previous = _live_and_previous(connection, leaving)
        with _refusing(previous):
            checkpoints.read_checkpoint(home, previous, verify)
        with home.database.writing() as connection:
            advance(connection, "registry")
            if _live_and_previous(connection, leaving) != (live, previous):
                continue  # another change came first, so another checkpoint needs verifying
            versions.withdraw(connection, live)
            versions.hold_promotion(connection, True)
            experiments.end_experiment(connection, "rollback")
        home.redis.announce_change()
        return previous


def _live_and_previous(connection: Connection, leaving: str | None) -> tuple[int, Version]:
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
    return lineage[0], versions.find_version(connection, str(lineage[1]))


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
        beyond_limit = versions.all_versions(connection)[home.settings.keep_versions :]
        old = [version for version in beyond_limit if version.id not in needed]
        versions.remove_versions(connection, [version.id for version in old])
        checkpoints.release(home, connection, old)
    checkpoints.delete_released(home, old)


def check_servable(home: Home, name: str) -> None:
    """Verify the copy that every replica can get. It may take long, so call it outside any transaction."""
    with home.database.reading() as connection:
        version = versions.find_version(connection, name)
    with _refusing(version):
        if home.model_store is None:
            checkpoints.read_checkpoint(home, version, verify)
        else:
            checkpoints.share_checkpoint(home, home.model_store, version)


@contextmanager
def _refusing(version: Version) -> Iterator[None]:
    try:
        yield
    except CheckpointError as error:
        raise ConflictError(
            f"Version {version.name} cannot be served, so nothing has changed. {error}"
        ) from None
