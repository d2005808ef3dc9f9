"""Recommendation ids. Each carries what a conversion is credited to, signed, so a request stores nothing."""

import hmac
import secrets
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from hashlib import blake2s
from itertools import count
from typing import NamedTuple
from zlib import crc32

import orjson

from causpref_service.storage.conversions import ListGroup
from causpref_service.storage.experiments import Assignment

DAY = 86_400
MOST_MARKED = 1000  # items of a list; any later ones are credited with no value
MARK_LENGTH = 4  # characters, which spell three bytes


class ServedList(NamedTuple):
    group: ListGroup
    serial: str
    served_at: int
    assignment: Assignment | None
    marks: str

    @property
    def is_held_out(self) -> bool:
        """No list was served, so there is nothing to credit."""
        return not self.group.version

    def holds(self, item_id: str) -> bool:
        """Two items share a mark once in 16 million pairs."""
        mark = item_marks([item_id])
        return any(self.marks.startswith(mark, start) for start in range(0, len(self.marks), MARK_LENGTH))


def id_prefix(version: str, placement: str) -> str:
    """The part that a group's ids share."""
    return urlsafe_b64encode(orjson.dumps([version, placement])).decode().rstrip("=")


HELD_OUT_PREFIX = id_prefix("", "")


def item_marks(item_ids: Sequence[str]) -> str:
    """Three bytes of each id's checksum."""
    checksums = list(map(crc32, map(str.encode, item_ids[:MOST_MARKED])))
    packed = bytearray(struct.pack(f"<{len(checksums)}I", *checksums))
    del packed[3::4]
    return urlsafe_b64encode(packed).decode()


class Signer:
    """An id is `prefix.second.serial.assignment.marks.signature`, and needs no escaping in a URL."""

    def __init__(self, key: bytes) -> None:
        self._keyed = blake2s(key=key, digest_size=10)
        self._process = secrets.token_hex(6)
        self._numbers = count()

    def issue(self, prefix: str, second: int, assignment: Assignment | None, item_ids: Sequence[str]) -> str:
        arm = "" if assignment is None else "{:x}-{:x}-{:x}".format(*assignment)
        claims = f"{prefix}.{second:x}.{self._process}{next(self._numbers):x}.{arm}.{item_marks(item_ids)}"
        return f"{claims}.{self._signature(claims)}"

    def read(self, recommendation_id: str) -> ServedList | None:
        """None unless it was issued under this key, and is unchanged."""
        claims, _, signature = recommendation_id.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(claims).encode()):
            return None
        prefix, second, serial, arm, *marks = claims.split(".")  # an earlier release's ids have no marks
        served_at = int(second, 16)
        assignment = None
        if arm:
            experiment, draw, treated = (int(part, 16) for part in arm.split("-"))
            assignment = Assignment(experiment, draw, bool(treated))
        group = ListGroup(served_at // DAY, *orjson.loads(urlsafe_b64decode(prefix + "==")))
        return ServedList(group, serial, served_at, assignment, "".join(marks))

    def _signature(self, claims: str) -> str:
        signed = self._keyed.copy()
        signed.update(claims.encode())
        return signed.hexdigest()
