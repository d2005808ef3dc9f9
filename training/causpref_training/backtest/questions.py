"""The questions that terms are fitted and validated on: who asked, knowing what, and what they then chose."""

from dataclasses import dataclass, replace

import numpy as np

from causpref.arrays import Mask, Rows
from causpref.scoring.terms.trend_events import DAY
from causpref_training.data.interactions import Interactions

_IN_BASKET = 3  # at most, of a basket's items, are given


@dataclass(frozen=True, slots=True)
class Visit:
    user: int
    start: int  # its first event
    past: slice  # of the events
    time: float  # NaN in a log without timestamps
    wanted: Rows
    basket: Rows | None = None

    @property
    def is_new(self) -> bool:
        return bool(self.past.start == self.past.stop)


def visits_after(data: Interactions, moment: float, most: int, rng: np.random.Generator) -> list[Visit]:
    """Users' days from `moment` on, in time order: up to `most` each of newcomers' and returning users'.

    Newcomers are often few, so one day of each returning user is also asked about without their history.
    """
    days = data.timestamps // DAY
    users = data.user_of_event
    starts = np.flatnonzero(np.r_[True, (users[1:] != users[:-1]) | (days[1:] != days[:-1])])
    stops = np.r_[starts[1:], len(users)]
    late = data.timestamps[starts] >= moment
    starts = starts[late]
    stops = stops[late]
    new = starts == data.starts[users[starts]]
    shuffled = rng.permutation(np.flatnonzero(~new))
    as_if_new = np.zeros(len(new), bool)
    as_if_new[shuffled[np.unique(users[starts[shuffled]], return_index=True)[1]]] = True

    def some(mask: Mask, count: int) -> list[Visit]:
        picked = rng.permutation(np.flatnonzero(mask))[:count]
        return [
            _visit(data, start, data.item_indices[start:stop])
            for start, stop in zip(starts[picked], stops[picked], strict=True)
        ]

    visits = some(new, most)
    visits += [replace(visit, past=slice(0, 0)) for visit in some(as_if_new, most - len(visits))]
    visits += some(~new, most) + _with_baskets(data, data.timestamps >= moment, most, rng)
    return sorted(visits, key=lambda visit: visit.time)


def visits_of(data: Interactions, users: Rows, most: int, rng: np.random.Generator) -> list[Visit]:
    """Without timestamps: each user as a newcomer, and after a random part of their events."""
    visits = _with_baskets(data, np.isin(data.user_of_event, users), most, rng)
    for user in rng.permutation(users)[:most].tolist():
        start, stop = data.starts[user : user + 2]
        visits.append(_visit(data, start, data.item_indices[start:stop]))
        if stop - start > 1:
            cut = start + int((stop - start) ** rng.random())
            visits.append(_visit(data, cut, data.item_indices[cut : min(cut + 10, stop)]))
    return sorted(visits, key=lambda visit: visit.user)


def _with_baskets(data: Interactions, events: Mask, most: int, rng: np.random.Generator) -> list[Visit]:
    """A few of a basket's items are given, and the rest are wanted."""
    members = np.flatnonzero(events & (data.baskets >= 0))
    members = members[np.argsort(data.baskets[members], kind="stable")]
    _, firsts, sizes = np.unique(data.baskets[members], return_index=True, return_counts=True)
    visits = []
    for basket in rng.permutation(np.flatnonzero(sizes > 1))[:most].tolist():
        own = members[firsts[basket] : firsts[basket] + sizes[basket]]
        items = rng.permutation(np.unique(data.item_indices[own]))
        if given := min(int(rng.integers(_IN_BASKET)) + 1, len(items) - 1):
            visits.append(replace(_visit(data, own[0], items[given:]), basket=items[:given]))
    return visits


def _visit(data: Interactions, start: int, wanted: Rows) -> Visit:
    user = int(data.user_of_event[start])
    return Visit(
        user,
        int(start),
        slice(int(data.starts[user]), int(start)),
        float(data.timestamps[start]),
        np.unique(wanted),
    )
