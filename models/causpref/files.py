"""Atomic writes: a file or a folder appears whole and flushed to disk, or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from causpref.errors import DataError

_PARTIAL = ".partial-"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a path to create, as a file or a folder, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _draft(path.parent) as draft:
        yield draft
        _flush_tree(draft)
        if draft.is_dir() and path.is_dir():
            _replace_folder(draft, path)
        else:
            move(draft, path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """As `atomic_write` for a folder that must overwrite nothing."""
    for parent in (path, path.resolve().parent):
        _clear_abandoned_drafts(parent)
    if not path.exists():
        with atomic_write(path.resolve()) as draft:
            yield draft
    elif path.is_dir() and all(entry.name.startswith(_PARTIAL) for entry in path.iterdir()):
        with _draft(path) as draft:  # perhaps a mount point or the working folder, which cannot be replaced
            yield draft
            _flush_tree(draft)
            for entry in list(draft.iterdir()):
                move(entry, path / entry.name)
    else:
        raise DataError(f"{path} exists and is not an empty folder. Name a new one, or remove it first.")


def move(source: Path, target: Path) -> None:
    """Rename, and wait until the new name is on disk."""
    source.replace(target)
    _flush(target.parent)


@contextmanager
def _draft(parent: Path) -> Iterator[Path]:
    with TemporaryDirectory(prefix=_PARTIAL, dir=parent) as scratch, FileLock(Path(scratch, "lock")):
        yield Path(scratch).resolve() / "draft"


def _clear_abandoned_drafts(parent: Path) -> None:
    """A draft whose lock is free was left by a process that was killed."""
    for draft in parent.glob(f"{_PARTIAL}*/draft"):
        with suppress(Timeout, OSError), FileLock(draft.with_name("lock"), timeout=0):
            shutil.rmtree(draft.parent)


def _replace_folder(draft: Path, path: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside, and back on a failure."""
    old = path.rename(path.with_name(f"{draft.parent.name}.old"))
    try:
        move(draft, path)
    except BaseException:
        old.rename(path)
        raise
    shutil.rmtree(old)


def _flush_tree(path: Path) -> None:
    for entry in (*path.rglob("*"), path):
        _flush(entry)


def _flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
