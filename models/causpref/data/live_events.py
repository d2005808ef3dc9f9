"""Everyone's likings and impressions since training, by column, as the live terms take them."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from causpref.arrays import Floats, Mask, Rows
from causpref.data.dataset import PositiveRule

FIELDS = ("user_id", "item_id", "timestamp", "event", "rating", "weight", "slot")
CHECKSUM_BITS = 0xFFFFFFFF  # of a user's key


class LiveEvents(NamedTuple):
    """In any order, and perhaps with repeats."""

    times: Floats
    users: Rows  # see `user_keys`
    ids: NDArray[Any]  # of the items
    weights: Floats  # by the model's rule: above 0 for a liking, and 0 for an impression
    slots: Rows  # from 1; 0 where none was given
    has_weight: Mask  # whether it gave a weight of its own, such as a label

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]], rule: PositiveRule) -> "LiveEvents":
        """From rows of `FIELDS`. Events that are neither a liking nor an impression are left out."""
        users, ids, times, names, ratings, amounts, slots = list(zip(*rows, strict=True)) or [()] * len(
            FIELDS
        )
        kinds = list(zip(ratings, names, amounts, strict=True))
        # -1 marks a kind to leave out.
        weight_of = {
            kind: rule.weight(*kind) or (0 if rule.is_impression(*kind) else -1) for kind in set(kinds)
        }
        events = cls(
            times=np.array(times, np.float64),
            users=user_keys(users),
            ids=np.array(ids, object),
            weights=np.array([weight_of[kind] for kind in kinds], np.float64),
            slots=np.array([slot or 0 for slot in slots], np.int64),
            has_weight=np.array([amount is not None for amount in amounts], bool),
        )
        return events.at(events.weights >= 0)

    def at(self, indices: Rows | Mask) -> "LiveEvents":
        columns: list[Any] = [column[indices] for column in self]
        return LiveEvents(*columns)


def user_keys(user_ids: Iterable[str]) -> Rows:
    """A 63-bit hash of each id, so that memory holds no ids. Its `CHECKSUM_BITS` are the id's CRC-32."""
    user_ids = list(user_ids)
    keys = {user_id: _user_key(user_id.encode(errors="replace")) for user_id in set(user_ids)}
    return np.array([keys[user_id] for user_id in user_ids], np.int64)


def _user_key(user_id: bytes) -> int:
    high = int.from_bytes(blake2b(user_id, digest_size=4).digest()) >> 1
    return high << 32 | crc32(user_id)
