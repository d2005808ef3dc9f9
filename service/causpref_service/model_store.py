"""The file system that `models_url` names, through fsspec. It holds a folder of files for each key.

No message quotes the URL or a driver's own text, since either may hold credentials.
"""

import math
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from pydantic import SecretStr

from causpref.checkpoint import MANIFEST
from causpref.errors import DataError
from causpref_service.errors import ModelStoreError

TIMEOUT_SECONDS = 15.0  # for a call, with the driver's own retries
SLOWEST_BYTES_PER_SECOND = 500_000  # a transfer has this much longer
PAUSE_SECONDS = 1.0  # calls fail at once after a failure, so that ten in a row do not wait ten times

S3 = ("s3", "s3a")
S3_LOGIN = re.compile(r"(?P<scheme>\w+://)(?P<key>[^:/]*):(?P<secret>.*)@(?P<place>.*)")
S3_PLACE = re.compile(r"\w+://[\w.-]+(/[^?]*)?")


class ModelStore:
    """Connects at the first call. Every method blocks, and raises `ModelStoreError` if the store fails it."""

    def __init__(self, url: SecretStr) -> None:
        self._url, self._options = _locate(url.get_secret_value())
        self._failed_at = -math.inf
        self._reason = ""

    def check_writable(self) -> None:
        with self._trying("write to") as (driver, root):
            probe = f"{root}/.probe-{secrets.token_hex(8)}"
            _call(driver._pipe_file, probe, b"")
            _call(driver._rm_file, probe)

    def upload(self, folder: Path, key: str) -> None:
        """The manifest goes last, so a copy without one is unfinished."""
        files = sorted(filter(Path.is_file, folder.iterdir()), key=lambda file: file.name == MANIFEST)
        with self._trying("write to") as (driver, root):
            for file in files:
                _call(driver._put_file, str(file), f"{root}/{key}/{file.name}", size=file.stat().st_size)

    def download(self, key: str, folder: Path) -> bool:
        """False if the store has no finished copy."""
        with self._trying("copy from") as (driver, root), suppress(FileNotFoundError):
            entries = _call(driver._ls, f"{root}/{key}", detail=True)
            sizes = {PurePosixPath(e["name"]).name: e["size"] for e in entries if e["type"] == "file"}
            if MANIFEST in sizes:
                for name, size in sizes.items():
                    _call(driver._get_file, f"{root}/{key}/{name}", str(folder / name), size=size)
                return True
        return False

    def delete(self, key: str) -> None:
        with self._trying("delete from") as (driver, root), suppress(FileNotFoundError):
            _call(driver._rm, f"{root}/{key}", recursive=True)

    @contextmanager
    def _trying(self, action: str) -> Iterator[tuple[Any, str]]:
        if time.monotonic() < self._failed_at + PAUSE_SECONDS:
            raise ModelStoreError(action, self._reason)
        try:
            yield self._connection
        except Exception as error:  # each driver has exceptions of its own
            self._failed_at = time.monotonic()
            self._reason = _describe(error)
            raise ModelStoreError(action, self._reason) from None

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        """fsspec's asynchronous interface, whose methods begin with `_` and can be given up, and the root."""
        from fsspec import url_to_fs
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

        driver, root = url_to_fs(self._url, use_listings_cache=False, **self._options)
        return driver if driver.async_impl else AsyncFileSystemWrapper(driver), root.rstrip("/")


def _call(method: Callable[..., Any], *arguments: object, size: int = 0, **options: object) -> Any:
    from fsspec.asyn import get_loop, sync

    seconds = TIMEOUT_SECONDS + size / SLOWEST_BYTES_PER_SECOND
    return sync(get_loop(), method, *arguments, timeout=seconds, **options)


def _locate(url: str) -> tuple[str, dict[str, object]]:
    """The URL and the options to give its driver, which must be installed."""
    from fsspec import get_filesystem_class
    from fsspec.core import split_protocol

    protocol = split_protocol(url)[0] or "file"
    try:
        get_filesystem_class(protocol)
    except ImportError as error:
        remedy = "Install it: pip install 'causpref[s3]'" if protocol in S3 else error
        raise DataError(f"models_url needs a driver for {protocol}://. {remedy}.") from None
    except ValueError:
        raise DataError(
            f"models_url begins with {protocol}://, which fsspec does not know. Write s3://bucket/path, say."
        ) from None
    if protocol not in S3:
        return url, {"auto_mkdir": True} if protocol in ("file", "local") else {}
    options: dict[str, object] = {}
    if login := S3_LOGIN.fullmatch(url):
        url = login["scheme"] + login["place"]
        options = {n: unquote(login[n]) for n in ("key", "secret")}
    if not S3_PLACE.fullmatch(url):
        raise DataError(
            "Write models_url as s3://bucket/path, with no host and no query. "
            "AWS_ENDPOINT_URL names a server other than Amazon's."
        )
    return url, options


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, PermissionError):
        return "it refused access"
    if isinstance(error, FileNotFoundError):
        return "there is no such bucket or folder"
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else type(error).__name__
