"""Where versions' checkpoints are kept: in the home, or in the model store with copies in the home's cache.

A checkpoint is whole in its place before its version's row commits. Only `keep` and `release` run in a
transaction, and neither calls the store.
"""

import logging
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from sqlalchemy import Connection

from causpref.checkpoint import verify
from causpref.errors import CheckpointError
from causpref.files import move
from causpref_service.errors import UnavailableError
from causpref_service.home import Home
from causpref_service.model_store import ModelStore
from causpref_service.storage.orphans import due_orphans, forget_orphans, note_orphans
from causpref_service.storage.versions import Version, all_versions

UPLOAD_GRACE_SECONDS = 7 * 24 * 3600  # after which an upload that was never registered is deleted
REPAIR = "`causpref models upload` copies it there from a machine that has it whole."

T = TypeVar("T")
log = logging.getLogger(__name__)


def read_checkpoint(home: Home, version: Version, read: Callable[[Path], T]) -> T:
    """`read` is given the version's folder, and must verify it. A copy that it rejects is fetched again."""
    own = home.models / version.folder
    cached = home.cache / version.folder
    if home.model_store is None:
        if not own.exists():
            raise CheckpointError(
                f"{own} is missing. Restore it, or set models_url if the checkpoints are in a model store."
            )
        return read(own)
    for folder in (own, cached):
        with suppress(CheckpointError):
            return read(folder)
    with _cache_lock(home):
        if not _is_intact(cached):  # or another process has fetched it meanwhile
            _fetch(home, home.model_store, version)
    return read(cached)


def share_checkpoint(home: Home, store: ModelStore, version: Version) -> bool:
    """Verify the store's copy, which other machines will get. True if it had to be uploaded from this one."""
    with _cache_lock(home):
        try:
            _fetch(home, store, version)
        except CheckpointError:
            here = (folder / version.folder for folder in (home.models, home.cache))
            if (intact := next(filter(_is_intact, here), None)) is None:
                raise
            store.upload(intact, _key(version))
            _fetch(home, store, version)
            return True
    return False


@contextmanager
def staging(home: Home, write: Callable[[Path], None]) -> Iterator[Path]:
    """A new checkpoint, written beside its final place and uploaded. The block registers it."""
    place = home.models if home.model_store is None else home.cache
    key = secrets.token_hex(8)
    place.mkdir(exist_ok=True)
    staged = place / f".{key}"
    try:
        write(staged)
        if home.model_store is not None:
            with home.database.writing(patient=True) as connection:
                note_orphans(connection, [key], UPLOAD_GRACE_SECONDS)
            home.model_store.upload(staged, key)
        yield staged
    except UnavailableError:
        raise  # the commit may have happened although its answer was lost
    except Exception:
        for unregistered in place.glob(f"*-{key}"):
            shutil.rmtree(unregistered, ignore_errors=True)
        if home.model_store is not None:
            _delete_from_store(home, home.model_store, [key])
        raise
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def keep(home: Home, connection: Connection, staged: Path, version: Version) -> None:
    """Make a staged checkpoint the version's, in the transaction that adds the version."""
    move(staged, staged.with_name(version.folder))
    if home.model_store is not None:
        forget_orphans(connection, [_key(version)])


def release(home: Home, connection: Connection, removed: Sequence[Version]) -> None:
    """In the transaction that removes versions, so that the store's copies go even if it is down now."""
    if home.model_store is not None:
        note_orphans(connection, [_key(version) for version in removed])


def delete_released(home: Home, removed: Sequence[Version]) -> None:
    for version in removed:
        shutil.rmtree(home.models / version.folder, ignore_errors=True)
    if home.model_store is not None:
        with _cache_lock(home):
            _prune_cache(home)
        with home.database.reading() as connection:
            keys = due_orphans(connection)
        _delete_from_store(home, home.model_store, keys)


def _delete_from_store(home: Home, store: ModelStore, keys: Sequence[str]) -> None:
    try:
        for key in keys:
            store.delete(key)
            with home.database.writing(patient=True) as connection:
                forget_orphans(connection, [key])
    except UnavailableError as error:
        log.warning("An unused checkpoint stays in the store until a later pruning", extra={"reason": error})


def _fetch(home: Home, store: ModelStore, version: Version) -> None:
    """Under the cache's lock. A download takes the version's name only once it is verified."""
    _prune_cache(home)
    draft = home.cache / ".download"
    cached = home.cache / version.folder
    shutil.rmtree(draft, ignore_errors=True)  # a killed process's
    draft.mkdir()
    try:
        if not store.download(_key(version), draft):
            raise CheckpointError(f"Version {version.name} is not in the model store. {REPAIR}")
        try:
            verify(draft)
        except CheckpointError as error:
            cause = str(error).replace(str(draft), _key(version))
            raise CheckpointError(f"In the model store, {cause} {REPAIR}") from None
        if not _is_intact(cached):  # a whole one stays, since another process may be reading it
            shutil.rmtree(cached, ignore_errors=True)
            move(draft, cached)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _prune_cache(home: Home) -> None:
    """A copy numbered above every version stays: its row may be about to commit."""
    with home.database.reading() as connection:
        registered = {version.folder: version.id for version in all_versions(connection)}
    for folder in home.cache.glob("*-*/"):
        number = folder.name.partition("-")[0]
        if (
            folder.name not in registered
            and number.isdecimal()
            and int(number) <= max(registered.values(), default=0)
        ):
            shutil.rmtree(folder, ignore_errors=True)


def _cache_lock(home: Home) -> FileLock:
    """The processes of one machine take turns, so that one downloads and the others find its copy."""
    home.cache.mkdir(exist_ok=True)
    return FileLock(home.cache / ".lock")


def _is_intact(folder: Path) -> bool:
    try:
        verify(folder)
    except CheckpointError:
        return False
    return True


def _key(version: Version) -> str:
    """The random part of its folder's name: a checkpoint is uploaded before it has a number."""
    return version.folder.partition("-")[2]
