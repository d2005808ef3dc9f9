"""Work in progress that a later run can resume, and clearing what none came back for."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from causpref_service.home import Home

STALE_SECONDS = 7 * 24 * 3600


@contextmanager
def resumable(folder: Path) -> Iterator[Path | None]:
    """Kept if the block is interrupted. None if another training with the same options is using it."""
    folder.parent.mkdir(exist_ok=True)
    try:
        lock = _lock(folder).acquire(blocking=False)
    except Timeout:
        lock = None
    if lock is None:
        yield None
        return
    with lock:
        yield folder
        shutil.rmtree(folder, ignore_errors=True)


def clear_abandoned(home: Home) -> None:
    """Remove interrupted trainings, evaluations and half-written checkpoints, once they are a week old."""
    for folder in filter(_is_stale, home.scratch.glob("train-*/")):
        with suppress(Timeout), _lock(folder).acquire(blocking=False):
            shutil.rmtree(folder, ignore_errors=True)
    drafts = [*home.models.glob(".*/"), *home.cache.glob(".*/")]
    for folder in filter(_is_stale, [*home.scratch.glob("evaluate-*/"), *drafts]):
        shutil.rmtree(folder, ignore_errors=True)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def _is_stale(folder: Path) -> bool:
    try:
        # A copied checkpoint keeps its source's time of modification.
        changed = folder.stat().st_ctime if folder.name.startswith(".") else folder.stat().st_mtime
    except FileNotFoundError:
        return False
    return changed < time.time() - STALE_SECONDS
