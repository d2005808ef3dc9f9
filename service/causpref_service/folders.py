"""Write a folder whole or not at all."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from causpref.errors import DataError


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yields a path to create and fill, which then becomes `target`. Nothing is ever overwritten."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise DataError(f"{target} exists and is not an empty folder. Name a new one, or remove it first.")
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    existing = target.exists()  # perhaps a mount point or the working folder, which cannot be replaced
    partial = (target if existing else target.parent) / f".partial-{secrets.token_hex(4)}"
    try:
        yield partial
        if existing:
            for path in list(partial.iterdir()):
                path.rename(target / path.name)
        else:
            partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
