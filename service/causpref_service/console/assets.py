"""The files under `static/`, as replies."""

import base64
import gzip
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import Response

FOLDER = Path(__file__).with_name("static")
MEDIA_TYPES = {  # not from `mimetypes`, which on Windows may call a script plain text
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
IMPORT_MAP = re.compile(rb'<script type="importmap">(.*?)</script>', re.DOTALL)
POLICY = (
    "default-src 'none'; script-src 'self'{}; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
NO_HTML_FROM_TEXT = "; require-trusted-types-for 'script'; trusted-types 'none'"


@dataclass(frozen=True)
class Asset:
    packed: bytes
    media_type: str
    headers: dict[str, str]

    def reply(self, asked: Headers) -> Response:
        if self.headers["ETag"] in asked.get("if-none-match", ""):
            return Response(status_code=304, headers=self.headers)
        if "gzip" in asked.get("accept-encoding", ""):
            return Response(self.packed, 200, self.headers | {"Content-Encoding": "gzip"}, self.media_type)
        return Response(gzip.decompress(self.packed), 200, self.headers, self.media_type)


class Assets:
    """A name is looked up among the files that exist, and never joined to a path."""

    def __init__(self) -> None:
        files = {
            path.relative_to(FOLDER).as_posix().removesuffix(".gz"): path for path in FOLDER.rglob("*.*")
        }
        self._files = {name: path for name, path in files.items() if Path(name).suffix in MEDIA_TYPES}
        self._loaded: dict[str, Asset] = {}

    def find(self, name: str) -> Asset | None:
        if name in self._files and name not in self._loaded:
            self._loaded[name] = _load(name, self._files[name])
        return self._loaded.get(name)


def _load(name: str, path: Path) -> Asset:
    content = path.read_bytes()
    headers = {
        "ETag": f'W/"{hashlib.sha256(content).hexdigest()[:20]}"',
        "Cache-Control": "no-cache",
        "Vary": "Accept-Encoding",
        "Referrer-Policy": "no-referrer",
        "Content-Security-Policy": _policy(content if name == "index.html" else None),
    }
    packed = content if path.suffix == ".gz" else gzip.compress(content, 6)
    return Asset(packed, MEDIA_TYPES[Path(name).suffix], headers)


def _policy(console: bytes | None) -> str:
    """The console's import map is its one inline script. Swagger UI makes HTML from Markdown; it may not."""
    if console is None:
        return POLICY.format("")
    # As browsers read it.
    scripts = (script.replace(b"\r\n", b"\n") for script in IMPORT_MAP.findall(console))
    digests = (base64.b64encode(hashlib.sha256(script).digest()).decode() for script in scripts)
    return POLICY.format("".join(f" 'sha256-{digest}'" for digest in digests)) + NO_HTML_FROM_TEXT
