"""Reading a request to Segment's tracking API.

A client drops a whole batch on a 4xx, so whatever is wrong with one message is counted and passed over.
"""

import json
import zlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

from causpref.data.tracking import identity, track_events
from causpref_service.api.bodies import as_id
from causpref_service.api.limits import check_value
from causpref_service.api.problems import Problem, not_json
from causpref_service.api.write_bodies import PostedEvent
from causpref_service.settings import Settings

MOST_BYTES = 1_000_000  # of a body, also once it is decompressed. Segment's own limit is half that
MOST_PRODUCTS = 1_000  # in one message
MOST_EVENTS = 50_000  # from one request
_LONGEST_INTEGER = 100  # digits

Outcome = Literal["used", "ignored", "invalid"]


@dataclass
class Messages:
    """What some messages ask for."""

    events: list[PostedEvent] = field(default_factory=list)
    logins: list[tuple[str, str]] = field(default_factory=list)  # the visitor, and the account
    traits: dict[str, dict[str, Any]] = field(default_factory=dict)  # by user
    outcomes: Counter[Outcome] = field(default_factory=Counter)


def too_large() -> Problem:
    detail = (
        f"A tracking request may hold {MOST_BYTES:,} bytes and {MOST_EVENTS:,} events. Send less at once."
    )
    return Problem(413, "limit_exceeded", detail, "body")


def decompressed(body: bytes, encoding: bytes) -> bytes:
    if encoding.lower() in (b"", b"identity"):
        return body
    if encoding.lower() != b"gzip":
        detail = "The body may be compressed with gzip, or not at all."
        raise Problem(415, "unsupported_media_type", detail, "Content-Encoding")
    stream = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
    broken = Problem(422, "invalid", "body: This is not whole gzip data. Compress it again.", "body")
    try:
        plain = stream.decompress(body, MOST_BYTES + 1)
    except zlib.error:
        raise broken from None
    if len(plain) > MOST_BYTES:
        raise too_large()
    if not stream.eof or stream.unused_data:
        raise broken
    return plain


def write_key(body: bytes) -> bytes:
    """Some clients send the key only in the body."""
    try:
        key = _parsed(body).get("writeKey")
    except Problem:
        return b""
    return key.encode(errors="replace") if isinstance(key, str) else b""


def read_messages(body: bytes, kind: str, settings: Settings) -> Messages:
    """`kind` is `batch`, or the type of the body's one message."""
    document = _parsed(body)
    batch = document.get("batch") if kind == "batch" else [document | {"type": kind}]
    if not isinstance(batch, list):
        raise Problem(422, "invalid", "batch: Send a list of messages.", "batch")
    messages = Messages()
    for message in batch:
        messages.outcomes[_read(message, messages, settings) if isinstance(message, dict) else "invalid"] += 1
        if len(messages.events) > MOST_EVENTS:
            raise too_large()
    return messages


def _parsed(body: bytes) -> dict[str, Any]:
    """Python's own parser takes half an emoji or a NaN, which then spoils only the value that holds it."""
    try:
        document = json.loads(body.decode(errors="surrogateescape"), parse_int=_integer)
    except (ValueError, RecursionError) as error:
        raise not_json(error) from None
    if not isinstance(document, dict):
        raise not_json("it is no object")
    return document


def _integer(digits: str) -> int | None:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else None


def _read(message: dict[str, Any], messages: Messages, settings: Settings) -> Outcome:
    if message.get("type") == "track":
        return _read_track(message, messages, settings)
    if message.get("type") in ("identify", "alias"):
        return _read_identity(message, messages, settings)
    return "ignored"


def _read_track(message: dict[str, Any], messages: Messages, settings: Settings) -> Outcome:
    """A message is invalid if any of its products is, and the others still count."""
    properties = message.get("properties")
    products = properties.get("products") if isinstance(properties, dict) else None
    if isinstance(products, list) and len(products) > MOST_PRODUCTS:
        return "invalid"
    events = track_events(message)
    outcome: Outcome = "used" if events else "ignored"
    for event in events:
        try:
            orjson.dumps(event)  # it refuses text that is not Unicode
            check_value(event, ("message",), settings)
            messages.events.append(PostedEvent.model_validate(event))
        except (Problem, ValueError, orjson.JSONEncodeError):
            outcome = "invalid"
    return outcome


def _read_identity(message: dict[str, Any], messages: Messages, settings: Settings) -> Outcome:
    account, visitor = identity(message)
    ids = [user_id for user_id in (account, visitor) if user_id is not None]
    try:
        for user_id in ids:
            check_value(as_id(user_id), ("message",), settings)
    except (Problem, ValueError):
        return "invalid"
    outcome: Outcome = "ignored"
    if account is not None and visitor is not None and account != visitor:
        messages.logins.append((visitor, account))
        outcome = "used"
    if ids and isinstance(traits := message.get("traits"), dict) and traits:
        messages.traits.setdefault(ids[0], {}).update(traits)
        outcome = "used"
    return outcome
