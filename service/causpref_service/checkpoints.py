"""Where versions' checkpoints are kept: in the home, or in the model store with copies in the home's cache.

A checkpoint is stored completely before its version's row commits. Only `keep` and `release` run in a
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
    """Call `read` on the version's files. It must verify them. A copy that it rejects is fetched again."""
    local = home.models / version.folder
    cached = home.cache / version.folder
    if home.model_store is None:
        if not local.exists():
            raise CheckpointError(
                f"{local} is missing. Restore it, or set models_url if the checkpoints are in a model store."
            )
        return read(local)
    for folder in (local, cached):
        with suppress(CheckpointError):
            return read(folder)
    with cache_lock(home):
        if not _is_intact(cached):  # or another process has fetched it meanwhile
            _fetch(home, home.model_store, version)
    return read(cached)


def share_checkpoint(home: Home, store: ModelStore, version: Version) -> bool:
    """Verify the store's copy, which other machines will get. True if it had to be uploaded from this one."""
    with cache_lock(home):
        try:
            _fetch(home, store, version)
        except CheckpointError:
            copies = [home.models / version.folder, home.cache / version.folder]
            intact = next(filter(_is_intact, copies), None)
            if intact is None:
                raise
            store.upload(intact, _key(version))
            _fetch(home, store, version)
            return True
    return False


@contextmanager
def staging(home: Home, write: Callable[[Path], None]) -> Iterator[Path]:
    """A new checkpoint, written under a temporary name and uploaded. The block registers it."""
    parent = home.models if home.model_store is None else home.cache
    key = secrets.token_hex(8)
    parent.mkdir(exist_ok=True)
    staged = parent / f".{key}"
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
        for unregistered in parent.glob(f"*-{key}"):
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
    """Note the store's copies for deletion, in the transaction that removes their versions."""
    if home.model_store is not None:
        note_orphans(connection, [_key(version) for version in removed])


def delete_released(home: Home, removed: Sequence[Version]) -> None:
    for version in removed:
        shutil.rmtree(home.models / version.folder, ignore_errors=True)
    if home.model_store is not None:
        with cache_lock(home):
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
    """Download and verify a version, then move it into the cache. The caller holds the cache's lock."""
    _prune_cache(home)
    draft = home.cache / ".download"
    cached = home.cache / version.folder
    shutil.rmtree(draft, ignore_errors=True)  # left by a process that was killed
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
    """Delete removed versions. One numbered above every version stays: it may be about to commit."""
    with home.database.reading() as connection:
        registered = {version.folder: version.id for version in all_versions(connection)}
    newest = max(registered.values(), default=0)
    for folder in home.cache.glob("*-*/"):
        number = folder.name.partition("-")[0]
        if folder.name not in registered and number.isdecimal() and int(number) <= newest:
            shutil.rmtree(folder, ignore_errors=True)


def cache_lock(home: Home) -> FileLock:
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
