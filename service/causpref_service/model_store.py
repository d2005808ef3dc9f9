"""The file system that `models_url` names, through fsspec. It holds a folder of files for each key.

No message quotes the URL or a driver's own text, since either may hold credentials.
"""

import math
import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pydantic import SecretStr

from causpref.checkpoint import MANIFEST
from causpref.errors import DataError
from causpref.locations import failure_reason, split_s3_login
from causpref_service.errors import ModelStoreError

TIMEOUT_SECONDS = 15.0  # for a call, with the driver's own retries
SLOWEST_BYTES_PER_SECOND = 500_000  # a transfer has this much longer
PAUSE_SECONDS = 1.0  # calls fail at once after a failure, so that ten in a row do not wait ten times

S3 = ("s3", "s3a")
S3_LOCATION = re.compile(r"\w+://[\w.-]+(/[^?]*)?")

T = TypeVar("T")


class ModelStore:
    """Connects at the first call. Every method blocks, and raises `ModelStoreError` if the store fails it."""

    def __init__(self, url: SecretStr) -> None:
        self._url, self._options = _locate(url.get_secret_value())
        self._connection: _Connection | None = None
        self._failed_at = -math.inf
        self._reason = ""

    def check_writable(self) -> None:
        self._run("write to", _Connection.write_probe)

    def upload(self, folder: Path, key: str) -> None:
        """The manifest goes last, so a copy without one is unfinished."""
        files = sorted(filter(Path.is_file, folder.iterdir()), key=lambda file: file.name == MANIFEST)
        self._run("write to", lambda connection: connection.upload(files, key))

    def download(self, key: str, folder: Path) -> bool:
        """False if the store has no finished copy."""
        return self._run("copy from", lambda connection: connection.download(key, folder))

    def delete(self, key: str) -> None:
        self._run("delete from", lambda connection: connection.delete(key))

    def _run(self, action: str, operation: Callable[["_Connection"], T]) -> T:
        """A driver reads its credentials once, so a connection is kept only for as long as it works."""
        if time.monotonic() < self._failed_at + PAUSE_SECONDS:
            raise ModelStoreError(action, self._reason)
        try:
            if (kept := self._connection) is not None:
                with suppress(PermissionError):  # the credentials may have been replaced since
                    return operation(kept)
            fresh = self._connection = _Connection(self._url, self._options)
            return operation(fresh)
        except Exception as error:  # each driver has exceptions of its own
            self._connection = None
            self._failed_at = time.monotonic()
            self._reason = failure_reason(error)
            raise ModelStoreError(action, self._reason) from None


class _Connection:
    """Uses fsspec's asynchronous methods, whose names begin with `_`, because they can be given a timeout."""

    def __init__(self, url: str, options: Mapping[str, object]) -> None:
        from fsspec import url_to_fs
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

        driver, root = url_to_fs(url, use_listings_cache=False, skip_instance_cache=True, **options)
        self._driver = driver if driver.async_impl else AsyncFileSystemWrapper(driver)
        self._root = root.rstrip("/")

    def write_probe(self) -> None:
        probe = f"{self._root}/.probe-{secrets.token_hex(8)}"
        _call(self._driver._pipe_file, probe, b"")
        _call(self._driver._rm_file, probe)

    def upload(self, files: Sequence[Path], key: str) -> None:
        for file in files:
            target = f"{self._root}/{key}/{file.name}"
            _call(self._driver._put_file, str(file), target, size=file.stat().st_size)

    def download(self, key: str, folder: Path) -> bool:
        sizes = self._file_sizes(key)
        if MANIFEST not in sizes:
            return False
        try:
            for name, size in sizes.items():
                _call(self._driver._get_file, f"{self._root}/{key}/{name}", str(folder / name), size=size)
        except FileNotFoundError:  # it was deleted meanwhile
            return False
        return True

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            _call(self._driver._rm, f"{self._root}/{key}", recursive=True)
        if self._file_sizes(key):  # s3fs does not report the files that the server refuses to delete
            raise PermissionError

    def _file_sizes(self, key: str) -> dict[str, int]:
        """By name. A missing folder has no files, and a missing bucket raises `FileNotFoundError`."""
        entries = _call(self._driver._find, f"{self._root}/{key}", detail=True)
        return {PurePosixPath(path).name: entry["size"] for path, entry in entries.items()}


def _call(method: Callable[..., Any], *arguments: object, size: int = 0, **options: object) -> Any:
    from fsspec.asyn import get_loop, sync

    seconds = TIMEOUT_SECONDS + size / SLOWEST_BYTES_PER_SECOND
    return sync(get_loop(), method, *arguments, timeout=seconds, **options)


def _locate(url: str) -> tuple[str, Mapping[str, object]]:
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
    url, login = split_s3_login(url)
    if not S3_LOCATION.fullmatch(url):
        raise DataError(
            "Write models_url as s3://bucket/path, with no host and no query. "
            "AWS_ENDPOINT_URL names a server other than Amazon's."
        )
    return url, login
