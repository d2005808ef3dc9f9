"""Setting the `popularity` dial, and the popularity of the recipes that best sellers must not crowd.

Under any useful limit on crowding, a list grows more accurate as the weight of general appeal rises. So the
most accurate weight is the greatest one that keeps to the limit. Finding it needs no held-out answers, and is
done on the very model that will be served.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.checkpoint import Checkpoint
from causpref.data.history import History
from causpref.data.profile import ProfileReader
from causpref.pipeline import Pipeline
from causpref.recipes import layered
from causpref.scoring.terms.base import Users
from causpref_training.data.interactions import Interactions

# Crowding is the share of pages that show the most shown item. Another sample of pages should stay under 0.1.
MOST_CROWDING = 0.07
_UNAVOIDABLE = 1.25  # times the least crowding of any weight is allowed too, as in a small catalogue
_K = 10
_WEIGHTS = np.geomspace(0.001, 1, 91)  # of general appeal, that are tried
_SETTINGS = np.linspace(0, 1, 11)  # of the dial, that are stored
_LEAST_RANGE = 0.1  # of lists' log popularity. Over less, the dial is left as the weight itself
_PAGES = 600  # for crowding
_DIAL_USERS = 60
_MOST_SCORED = 3e7  # pages × items
_LONGEST_HISTORY = 256
_CONTENDERS = 100  # the best items at a few of the weights, among which the lists at all of them are found


def with_recipes(checkpoint: Checkpoint, data: Interactions, rng: np.random.Generator) -> Checkpoint:
    """The checkpoint with the weights `dial.*` and `recipes.*`. It has learned from `data`."""
    if data.item_count <= 2 * _K:
        return checkpoint
    askers = _Askers(Pipeline(checkpoint.without_index()), data, rng)
    pages = int(np.clip(_MOST_SCORED / data.item_count, _DIAL_USERS, min(_PAGES, 2 * data.item_count)))
    product_pages = askers.lists(askers.on_product_pages(pages, "bought-together"))
    log_users = np.log1p(data.counted.item_user_counts)
    dial = {
        "features": _even_steps(askers.lists(askers.newcomers(_DIAL_USERS)), log_users),
        "history": _even_steps(askers.lists(askers.returning(_DIAL_USERS, "for-you")), log_users),
        "basket": _even_steps(askers.lists(askers.on_product_pages(_DIAL_USERS, "for-you")), log_users),
    }
    discoveries = askers.lists(askers.returning(pages, "discover"))
    settings = {
        "bought-together": np.interp(_uncrowded_weight(product_pages), dial["basket"], _SETTINGS),
        "discover": np.interp(_uncrowded_weight(discoveries), dial["history"], _SETTINGS),
    }
    weights = {f"dial.{asker}": curve.astype(np.float32) for asker, curve in dial.items()}
    weights |= {f"recipes.{name}": np.array([setting], np.float32) for name, setting in settings.items()}
    return replace(checkpoint, weights={**checkpoint.weights, **weights})


def _even_steps(lists: Rows, log_users: Floats) -> Floats:
    """The weights at which the lists' popularity rises evenly over `_SETTINGS`."""
    popularity = np.maximum.accumulate(log_users[lists].mean((1, 2)))
    if popularity[-1] - popularity[0] < _LEAST_RANGE:
        return _SETTINGS
    steps = popularity[0] + _SETTINGS[1:-1] * (popularity[-1] - popularity[0])
    return np.array([0, *np.interp(steps, popularity, _WEIGHTS), 1])


def _uncrowded_weight(lists: Rows) -> float:
    crowding = np.array([np.bincount(pages.ravel()).max() / len(pages) for pages in lists])
    limit = max(MOST_CROWDING, _UNAVOIDABLE * crowding.min())
    return float(_WEIGHTS[crowding <= limit][-1])


class _Askers:
    """Requests like those of the log's users, and the model's lists for them."""

    def __init__(self, pipeline: Pipeline, data: Interactions, rng: np.random.Generator) -> None:
        self._pipeline = pipeline
        self._data = data
        self._rng = rng
        self._profiles = ProfileReader(pipeline.schema)
        self._now = float(np.fmax.reduce(data.timestamps, initial=0))

    def newcomers(self, count: int) -> Iterator[Users]:
        for user in self._rng.integers(self._data.user_count, size=count).tolist():
            yield self._asking({}, self._data.features_of(user), slice(0, 0))

    def returning(self, count: int, recipe: str) -> Iterator[Users]:
        data = self._data
        for user in self._rng.integers(data.user_count, size=count).tolist():
            start, stop = data.starts[user : user + 2].tolist()
            history = slice(max(start, stop - _LONGEST_HISTORY), stop)
            yield self._asking({"recipe": recipe}, data.features_of(user), history)

    def on_product_pages(self, count: int, recipe: str) -> Iterator[Users]:
        """Distinct items, the popular ones more likely."""
        users = self._data.counted.item_user_counts
        count = min(count, int(np.count_nonzero(users)))
        rows = self._rng.choice(len(users), count, replace=False, p=users / users.sum())
        for item_id in self._data.items["item_id"].gather(rows):
            yield self._asking({"recipe": recipe, "basket": [item_id]}, {}, slice(0, 0))

    def lists(self, askers: Iterator[Users]) -> Rows:
        """[_WEIGHTS, askers, _K]: the best items, in no order."""
        return np.stack([self._lists_of(users) for users in askers], axis=1)

    def _asking(self, request: dict[str, object], features: dict[str, object], events: slice) -> Users:
        data = self._data
        profile = self._profiles.read(features)
        history = History.liking(
            data.item_indices[events].tolist(),
            data.weights[events].tolist(),
            data.timestamps[events].tolist(),
        )
        query = layered(request | {"timestamp": self._now})
        return Users(query, profile.values, profile.environment, [history])

    def _lists_of(self, users: Users) -> Rows:
        """Below 1 a score is linear in the weight, so two scans give it at every weight."""
        personal = self._scores(users, popularity=0.0)
        general = 2 * (self._scores(users, popularity=0.5) - personal)
        seen: Sequence[int] = [*users.histories[0].rows, *self._pipeline.catalogue.rows(users.query.basket)]
        personal[seen] = -np.inf
        count = min(_CONTENDERS, len(personal))
        leaders = [np.argpartition(personal + weight * general, -count)[-count:] for weight in _WEIGHTS[::18]]
        rows = np.unique(leaders)
        scores = personal[rows] + _WEIGHTS[:, None] * general[rows]
        lists: Rows = rows[np.argpartition(scores, -_K)[:, -_K:]]
        return lists

    def _scores(self, users: Users, popularity: float) -> Floats:
        score = self._pipeline.score(replace(users, query=replace(users.query, popularity=popularity)))
        scores: Floats = score.values(slice(0, self._pipeline.catalogue.size))[0]
        return scores
