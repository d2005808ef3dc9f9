"""Where a file or a folder is: on this machine, or behind a URL that fsspec opens.

A URL may hold a password or a signed query. Messages show it without those, and never quote a driver.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, Self
from urllib.parse import quote, unquote

from causpref.errors import DataError

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_LOGIN = re.compile(r"(?<=://)([^/:]*:.*|[^/]*)@", re.DOTALL)
_S3_LOGIN = re.compile(r"(?P<scheme>s3a?://)(?P<key>[^:/]*):(?P<secret>.*)@(?P<rest>.*)")


@dataclass(frozen=True)
class RemotePath:
    """The part of `pathlib.Path` that the readers use. A failure of the store raises DataError."""

    shown: str
    path: str = field(repr=False)  # as the driver takes it
    driver: Any = field(repr=False, compare=False)
    kind: str | None = field(default=None, repr=False, compare=False)  # if a listing has told

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> Self:
        if name == ".":
            return self
        name = name.removeprefix("./").rstrip("/")
        return replace(self, shown=f"{self.shown}/{name}", path=f"{self.path}/{name}", kind=None)

    @property
    def name(self) -> str:
        return self.path.partition("?")[0].rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        path = self.path.partition("?")[0].rpartition("/")[0]
        return replace(self, shown=self.shown.removesuffix(f"/{self.name}"), path=path, kind=None)

    def resolve(self) -> Self:
        return self

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def is_file(self) -> bool:
        return self._kind() == "file"

    def iterdir(self) -> Iterator[Self]:
        with self._trying("list"):
            entries = self.driver.ls(self.path, detail=True)
        for entry in entries:
            name = entry["name"].strip("/").removeprefix(self.path.strip("/")).lstrip("/")
            if name and "/" not in name and "?" not in name:
                yield replace(self / name, kind="directory" if entry["type"] == "directory" else "file")

    def read_bytes(self) -> bytes:
        with self._trying("read"):
            return bytes(self.driver.cat_file(self.path))

    def download(self, target: Path) -> None:
        with self._trying("read"):
            self.driver.get_file(self.path, str(target))

    def upload(self, source: Path) -> None:
        with self._trying("write"):
            if "s3" not in self.driver.protocol:  # there, this would create a mistyped bucket
                self.driver.makedirs(self.parent.path, exist_ok=True)
            self.driver.put_file(str(source), self.path)

    def _kind(self) -> str | None:
        """None if nothing is there. A web server shows a folder as a page of links."""
        if self.kind is not None:
            return self.kind
        with self._trying("read"):
            try:
                entry = self.driver.info(self.path)
            except FileNotFoundError:
                return None
        return "directory" if entry["type"] == "directory" or entry.get("mimetype") == "text/html" else "file"

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each driver has exceptions of its own
            raise _failure(action, self.shown, error) from None


Location = Path | RemotePath


def as_location(written: str | os.PathLike[str] | RemotePath, base: Location | None = None) -> Location:
    """A path or a URL, as a user wrote it. A relative path starts at `base`."""
    if isinstance(written, RemotePath):
        return written
    text = with_variables(written) if isinstance(written, str) else os.fspath(written)
    if _URL.match(text):
        return _opened(text, without_secrets(str(written)).rstrip("/"))
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises for an unknown user)
    return path if base is None or path.is_absolute() else base / path.as_posix()


def with_variables(text: str) -> str:
    """With each `${NAME}` taken from the environment. In a URL's login it is escaped, as a password needs."""
    login = _LOGIN.search(text)

    def value(variable: re.Match[str]) -> str:
        if (found := os.environ.get(variable[1])) is None:
            raise DataError(
                f"A source needs the environment variable {variable[1]}, which is not set. Set it."
            )
        is_in_login = login is not None and login.start() <= variable.start() < login.end()
        return quote(found, safe=":") if is_in_login else found

    return _VARIABLE.sub(value, text)


def without_secrets(location: str | Location) -> str:
    """A URL without its login and its query. A path stays as it is."""
    text = str(location)
    return _LOGIN.sub("", text).partition("?")[0] if "://" in text else text


@contextmanager
def local_copy(location: Location) -> Iterator[Path]:
    """The file itself, or a temporary copy with the same name."""
    if isinstance(location, Path):
        yield location
        return
    with TemporaryDirectory(prefix="causpref-") as folder:
        copy = Path(folder, location.name.lstrip(".") or "table")
        location.download(copy)
        yield copy


def split_s3_login(url: str) -> tuple[str, dict[str, str]]:
    """An S3 URL without its `key:secret@`, and those two as the driver's options."""
    if (login := _S3_LOGIN.fullmatch(url)) is None:
        return url, {}
    return login["scheme"] + login["rest"], {name: unquote(login[name]) for name in ("key", "secret")}


def failure_reason(error: Exception) -> str:
    """Why a store failed, without the driver's own text."""
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, PermissionError):
        return "it refused access"
    if isinstance(error, FileNotFoundError):
        return "there is no such bucket or folder"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    kind = type(error).__name__
    return "no credentials were found" if kind == "NoCredentialsError" else kind


def _opened(url: str, shown: str) -> Location:
    from fsspec import available_protocols, url_to_fs

    scheme = url.partition(":")[0]
    if scheme == "file":
        return Path(url.removeprefix("file://"))
    if scheme not in available_protocols():
        raise DataError(
            f"fsspec does not know {scheme}://. Write a URL such as s3://bucket/path. "
            "A database goes in causpref.toml, as a table's `url` and `query`."
        )
    url, options = split_s3_login(url)
    try:
        driver, path = url_to_fs(url, use_listings_cache=False, skip_instance_cache=True, **options)
    except ImportError as error:
        remedy = "pip install 'causpref[s3]'" if scheme in ("s3", "s3a") else error
        raise DataError(f"{scheme}:// needs a driver: {remedy}.") from None
    except Exception as error:
        raise _failure("open", shown, error) from None
    return RemotePath(shown, path.rstrip("/"), driver)


def _failure(action: str, shown: str, error: Exception) -> DataError:
    reason = failure_reason(error)
    return DataError(f"Cannot {action} {shown}: {reason}. Check the URL, the credentials and the network.")
