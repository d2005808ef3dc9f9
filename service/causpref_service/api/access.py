"""Who may ask: keys, and for a server without keys, only programs on this machine."""

import base64
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Mapping
from typing import Literal

from causpref.errors import DataError
from causpref_service.api.problems import Problem
from causpref_service.settings import Settings

Headers = Mapping[bytes, bytes]
Caller = Literal["api", "admin", "anonymous"]

PUBLIC_PATHS = frozenset({"/", "/docs", "/openapi.json", "/health/live", "/health/ready", "/favicon.ico"})
PUBLIC_PREFIX = "/static/"
TRACKING_KINDS = ("batch", "track", "identify", "alias", "page", "screen", "group")  # of Segment's API
TRACKING_PATHS = frozenset(f"/v1/{kind}" for kind in TRACKING_KINDS)
API_PATHS = TRACKING_PATHS | {
    "/recommend",
    "/explain",
    "/similar",
    "/feedback",
    "/graph",
    "/schema",
    "/metrics",
}
API_ROUTES = frozenset(
    {("POST", "/users/merge"), ("GET", "/items"), ("HEAD", "/items")}
)  # these methods only
LOOPBACK_HOST = re.compile(rb"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
JSON_TYPE = re.compile(rb"application/([\w.-]+\+)?json\s*(;.*)?", re.IGNORECASE)


def is_public(path: str) -> bool:
    """Whatever neither this nor `takes_api_key` names needs the admin key, so a route starts closed."""
    return path in PUBLIC_PATHS or path.startswith(PUBLIC_PREFIX)


def takes_api_key(method: str, path: str) -> bool:
    return path in API_PATHS or (method, path) in API_ROUTES


class Access:
    def __init__(self, settings: Settings) -> None:
        keys = settings.key("api_key"), settings.key("admin_key")
        self._api, self._admin = (_digest(key.encode()) if key else None for key in keys)
        self.keyless = self._api is None and self._admin is None
        self._trusted_host = b"localhost"  # the last one that passed, since it is nearly always the same
        if self.keyless and not _is_loopback(settings.host):
            raise DataError(
                f"With no keys set, the server listens on loopback only, not on {settings.host}. "
                "Set CAUSPREF_API_KEY and CAUSPREF_ADMIN_KEY, or leave out --host."
            )

    def admit(self, method: str, path: str, headers: Headers) -> Caller | None:
        """Who is asking, or None on a public path."""
        if self.keyless:
            if headers.get(b"host") != self._trusted_host:
                self._check_host(headers.get(b"host", b""))
            if b"origin" in headers:
                _check_origin(headers)
        if path not in API_PATHS and is_public(path):
            return None
        return "anonymous" if self.keyless else self._identify(method, path, headers)

    def awaits_key_in_body(self, path: str, headers: Headers) -> bool:
        return path in TRACKING_PATHS and not self.keyless and not _offered_key(path, headers)

    def may_read_model(self, headers: Headers) -> bool:
        """For a public path that says more to those whom `/schema` would answer."""
        try:
            return self.admit("GET", "/schema", headers) is not None
        except Problem:
            return False

    def _check_host(self, host: bytes) -> None:
        """A web page can point a name of its own at 127.0.0.1, but cannot forge Host."""
        if not LOOPBACK_HOST.fullmatch(host):
            detail = (
                "With no keys set, the Host must be localhost or 127.0.0.1. Set keys to use another name."
            )
            raise Problem(403, "forbidden", detail, "Host")
        self._trusted_host = host

    def _identify(self, method: str, path: str, headers: Headers) -> Caller:
        offered = _digest(_offered_key(path, headers))
        is_admin = self._admin is not None and hmac.compare_digest(offered, self._admin)
        is_api = self._api is not None and hmac.compare_digest(offered, self._api)
        if is_admin:
            return "admin"
        if is_api and takes_api_key(method, path):
            return "api"
        if is_api:
            detail = "This needs the admin key. Send the server's CAUSPREF_ADMIN_KEY instead of the API key."
            raise Problem(403, "forbidden", detail, "X-API-Key")
        detail = "The key is missing or wrong. Send it in X-API-Key, or as a bearer token."
        raise Problem(401, "unauthorized", detail, "X-API-Key", {"WWW-Authenticate": "Bearer"})


def check_content_type(content_type: bytes | None, body: bytes) -> None:
    """A page on another site can post a form or plain text without asking first, but not JSON."""
    if (content_type is not None or body) and not JSON_TYPE.fullmatch(content_type or b""):
        detail = "The body must be JSON, and say so. Send the header Content-Type: application/json."
        raise Problem(415, "unsupported_media_type", detail, "Content-Type")


def _check_origin(headers: Headers) -> None:
    if headers[b"origin"].partition(b"://")[2].lower() != headers[b"host"].lower():
        detail = (
            "A page on another site may not call a server that has no keys. Call it from your own server."
        )
        raise Problem(403, "forbidden", detail, "Origin")


def _offered_key(path: str, headers: Headers) -> bytes:
    if key := headers.get(b"x-api-key"):
        return key
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic" and path in TRACKING_PATHS:  # the key is the user name, with no password
        try:
            return base64.b64decode(token).removesuffix(b":")
        except ValueError:
            return b""
    return token if scheme.lower() == b"bearer" else b""


def _digest(key: bytes) -> bytes:
    """Compared instead of the key, so that timing shows not even its length."""
    return hashlib.sha256(key.strip()).digest()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
