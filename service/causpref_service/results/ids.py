"""Recommendation ids. Each carries what a conversion is credited to, signed, so a request stores nothing."""

import hmac
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import blake2s
from itertools import count
from typing import NamedTuple

import orjson

from causpref_service.storage.conversions import ListGroup
from causpref_service.storage.experiments import Assignment

DAY = 86_400


class ServedList(NamedTuple):
    group: ListGroup
    serial: str
    served_at: int
    assignment: Assignment | None


def id_prefix(version: str, placement: str) -> str:
    """The part that a group's ids share."""
    return urlsafe_b64encode(orjson.dumps([version, placement])).decode().rstrip("=")


class Signer:
    """An id is `prefix.second.serial.assignment.signature`, in characters that need no escaping in a URL."""

    def __init__(self, key: bytes) -> None:
        self._keyed = blake2s(key=key, digest_size=10)
        self._process = secrets.token_hex(6)
        self._numbers = count()

    def issue(self, prefix: str, second: int, assignment: Assignment | None) -> str:
        arm = "" if assignment is None else "{:x}-{:x}-{:x}".format(*assignment)
        claims = f"{prefix}.{second:x}.{self._process}{next(self._numbers):x}.{arm}"
        return f"{claims}.{self._signature(claims)}"

    def read(self, recommendation_id: str) -> ServedList | None:
        """None unless it was issued under this key, and is unchanged."""
        claims, _, signature = recommendation_id.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(claims).encode()):
            return None
        prefix, second, serial, arm = claims.split(".")
        served_at = int(second, 16)
        assignment = None
        if arm:
            experiment, draw, treated = (int(part, 16) for part in arm.split("-"))
            assignment = Assignment(experiment, draw, bool(treated))
        group = ListGroup(served_at // DAY, *orjson.loads(urlsafe_b64decode(prefix + "==")))
        return ServedList(group, serial, served_at, assignment)

    def _signature(self, claims: str) -> str:
        signed = self._keyed.copy()
        signed.update(claims.encode())
        return signed.hexdigest()
