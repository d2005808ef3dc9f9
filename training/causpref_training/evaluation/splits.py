"""Dealing events into training, validation and test, 8:1:2.

Validation is always whole users from training's side of the shift, as it is in `causpref train`.
"""

from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.errors import DataError
from causpref_training.evaluation.conditions import ShiftCondition
from causpref_training.evaluation.events import Events
from causpref_training.evaluation.shifts import Shift, make_shift

TRAINING, VALIDATION, TEST, UNUSED = range(4)
PARTS = np.array([8, 1, 2]) / 11
NEW_ITEMS = 0.3  # the share of the catalogue withheld from training in a mixed or all-new split
RETURNING = 0.25  # the share of users whose events a mixed split divides between training and test
_LEAST_USERS = 5  # in each part


@dataclass(frozen=True)
class ShiftSplit:
    parts: Rows  # [events]: TRAINING, VALIDATION, TEST or UNUSED
    description: str


def make_split(events: Events, condition: ShiftCondition, seed: int) -> ShiftSplit:
    rng = np.random.default_rng(seed)
    if condition.shift == "time":
        split = ShiftSplit(
            _cut_in_time(events, condition.split, rng), "Trained on the past, tested on what followed."
        )
    else:
        shift = make_shift(events, condition, rng)
        split = ShiftSplit(_deal(events, shift, condition.split, rng), shift.description)
    for part, name in enumerate(("training", "validation", "the test")):
        if (users := len(np.unique(events.users[split.parts == part]))) < _LEAST_USERS:
            raise DataError(
                f"The shift {condition.name} leaves {users} users for {name}, and {_LEAST_USERS} are needed. "
                f"Use more data, another shift, or another kind of split, such as {condition.shift}:"
                f"{'inductive' if condition.split == 'mixed' else 'mixed'}."
            )
    return split


def _deal(events: Events, shift: Shift, kind: str, rng: np.random.Generator) -> Rows:
    """The largest split that has the shift's mixtures. What does not fit them is left unused."""
    groups = shift.second.astype(np.int64)
    user_ranks = _user_ranks(events, rng)
    usable = _usable(events, kind, rng)  # [parts, events]
    shares = _part_shares(shift.training_share, shift.test_share)  # [parts, groups]
    # The points of a sweep must all come out at one size, so each leaves room for the others' mixtures.
    room = np.max([shares, *(_part_shares(share, shift.test_share) for share in shift.room_for)], axis=0)
    usable_counts = np.maximum([np.bincount(groups[mask], minlength=2) for mask in usable], 1)
    need = room / usable_counts
    if shift.side == "item":  # a user has events in both groups, and goes to one part with all of them
        parts = _deal_users(user_ranks, need.max(1))
    else:
        parts = np.empty(len(events), np.int64)
        for group in np.unique(groups):
            parts[groups == group] = _deal_users(user_ranks[groups == group], need[:, group])
    if kind in ("transductive", "mixed"):
        returning = rng.random(len(events.dataset.users)) < (RETURNING if kind == "mixed" else 1)
        for group in (0, 1):
            shared = returning[events.users] & (parts != VALIDATION) & (groups == group)
            parts[shared] = rng.permutation(parts[shared])
    parts[~usable[parts, np.arange(len(events))]] = UNUSED

    # The scarcest part of any group sets the size, and the others are thinned to their shares of that.
    counts = np.array([np.bincount(groups[parts == part], minlength=2) for part in range(3)])
    sizes = np.divide(counts, room, out=np.full(room.shape, np.inf), where=room > 0)
    # A small test region does not shrink the training part.
    size = (sizes[TRAINING] if shift.is_total else sizes[[TRAINING, TEST]]).min()
    order = user_ranks if shift.side == "user" else rng.permutation(len(events))
    for part in range(3):
        if part == TEST:
            parts[(parts == TEST) & ~_answerable(events, parts, kind)] = UNUSED
        for group in (0, 1):
            _thin(parts, (parts == part) & (groups == group), order, round(size * shares[part, group]))
    return parts


def _part_shares(training_share: float, test_share: float) -> Floats:
    """[parts, groups]: the share of all events that each part should take from each group."""
    of_first_group = np.array([training_share, training_share, test_share])
    shares: Floats = PARTS[:, None] * np.column_stack([of_first_group, 1 - of_first_group])
    return shares


def _user_ranks(events: Events, rng: np.random.Generator) -> Rows:
    """[events]: the rank of each one's user in a random order of the users."""
    return rng.permutation(len(events.dataset.users))[events.users]


def _usable(events: Events, kind: str, rng: np.random.Generator) -> Mask:
    """[parts, events]: which events each part may have, once the split's new items are withheld."""
    share = NEW_ITEMS if kind in ("mixed", "all-new") else 0
    new = (rng.random(len(events.dataset.items)) < share)[events.items]
    return np.array([~new, ~new, new | (kind != "all-new")])


def _deal_users(user_ranks: Rows, weights: Floats) -> Rows:
    """A part for each event, user by user, so that the parts' events are in proportion to `weights`."""
    counts = np.bincount(user_ranks)
    middles = (counts.cumsum() - counts / 2) / len(user_ranks)
    part_of_user: Rows = np.searchsorted(weights.cumsum()[:-1] / weights.sum(), middles)
    return part_of_user[user_ranks]


def _thin(parts: Rows, members: Mask, order: Rows, count: int) -> None:
    """Mark the members after about the first `count` in `order` as unused. A user's stay together."""
    if count < members.sum():
        last = np.sort(order[members])[count - 1] if count else -1
        parts[members & (order > last)] = UNUSED


def _answerable(events: Events, parts: Rows, kind: str) -> Mask:
    """The events that this kind of split may ask about. Unless seen items compete, none is a repeat."""
    training = parts == TRAINING
    seen = parts <= VALIDATION
    answerable = ~np.isin(events.users, events.users[parts == VALIDATION])
    if not events.seen_items_compete:
        pairs = events.users * len(events.dataset.items) + events.items
        answerable &= ~np.isin(pairs, pairs[seen])
    is_known_user = np.isin(events.users, events.users[training])
    if kind == "transductive":
        return answerable & is_known_user & np.isin(events.items, events.items[training])
    if kind == "all-new":
        return answerable & ~is_known_user & ~np.isin(events.items, events.items[seen])
    return answerable & ~is_known_user if kind == "inductive" else answerable


def _cut_in_time(events: Events, kind: str, rng: np.random.Generator) -> Rows:
    """The cut moves back, as far as the middle, until the test has its share of answerable events."""
    table = events.dataset.events
    if "timestamp" not in table.columns or table["timestamp"].is_null().all():
        raise DataError(
            "--shift time needs a timestamp column in the interactions. Add one, or use --shift time-gap, "
            "which needs only each user's order."
        )
    times = table["timestamp"].to_numpy()
    user_ranks = _user_ranks(events, rng)

    def cut_at(moment: float) -> Rows:
        parts = np.where(times > moment, TEST, UNUSED)
        parts[times <= moment] = _deal_users(user_ranks[times <= moment], PARTS[:TEST])
        parts[(parts == TEST) & ~_answerable(events, parts, kind)] = UNUSED
        return parts

    def miss(parts: Rows) -> float:
        return abs(float((parts == TEST).sum() / (parts != UNUSED).sum() - PARTS[TEST]))

    moments = np.nanquantile(times, np.linspace(1 - PARTS[TEST], 0.5, 16))
    return min(map(cut_at, moments), key=miss)
