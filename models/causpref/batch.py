"""Recommendations for a table of users, through the same terms and ranker as one request."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from causpref.arrays import Rows
from causpref.data.blanks import with_blanks
from causpref.data.columns import place_columns
from causpref.data.history import History
from causpref.data.places import points_of
from causpref.explain.attribution import SHOWN, Parents
from causpref.query import Event, Query
from causpref.recommender import Recommender
from causpref.retrieval.ranker import Attempt, Ranking
from causpref.scoring.score import Score
from causpref.scoring.terms.base import FEATURE, CausalPath, Users

_MOST_CELLS = 12_000_000  # of the arrays that one step holds
_MOST_HISTORIES = 256  # in one step
_PARENT = {"parent": pl.String, "via": pl.String, "contribution": pl.Float64}
_LINES = pl.Schema(
    {"user": pl.Int64, "rank": pl.Int64, "row": pl.Int64, "score": pl.Float64}
    | {f"{name}_{n + 1}": dtype for n in range(SHOWN) for name, dtype in _PARENT.items()}
    | {"explored": pl.Boolean}
)


class Batch:
    """`query` has the options that all the users share."""

    def __init__(self, recommender: Recommender, query: Query) -> None:
        self._pipeline = recommender.pipeline
        # One moment serves for all, unless they explore: users with one list would then draw alike.
        timed = query.timestamp is not None or query.explore
        self._query = query if timed else replace(query, timestamp=time.time())
        catalogue = self._pipeline.catalogue
        catalogue.fields(query.fields or (), np.zeros(0, np.int64))  # refuses an unknown column
        items = pl.concat([segment.table for segment in catalogue.segments], how="diagonal_relaxed")
        self._items = items.select("item_id", label=_flat(items, catalogue.label).cast(pl.String)).rechunk()
        self._fields = items.select(**{f"fields.{name}": _flat(items, name) for name in query.fields or ()})

    def recommend(
        self, users: pl.DataFrame, events: Mapping[str, Sequence[str | Event]] | None = None
    ) -> pl.DataFrame:
        """k rows for each user, in their order. `users` has `user_id` and cleaned features."""
        pipeline = self._pipeline
        query = self._query
        parts = [_LINES.to_frame()]
        # These options make each user's eligible items their own.
        singly = (
            query.only_seen or query.max_per or query.explore or (query.near and "latitude" not in query.near)
        )
        answer = self._answer_singly if singly else self._answer
        users = with_blanks(pipeline.schema.blanks, users).with_columns(
            pl.coalesce(*[name] * (name in users.columns), pl.lit(value)).alias(name)
            for name, value in pipeline.clock(query).items()
        )
        histories = [pipeline.history(())] * users.height
        groups = np.zeros(users.height, np.int64)
        if events:
            histories = [pipeline.history(events.get(user, ())) for user in users["user_id"]]
            # Users are grouped by all that decides how they are searched for, so each gets a request's list.
            left_out = partial(History.left_out, exclude_seen=query.exclude_seen, fatigue=query.fatigue)
            groups += [2 * bool(history) + bool(left_out(history)) for history in histories]
        encoding = pipeline.schema.environment
        known = encoding is not None and encoding.name in users.columns
        groups += 8 * encoding.code_all(users.get_column(encoding.name)) if encoding and known else -8
        for group in np.unique(groups).tolist():
            members = np.flatnonzero(groups == group)
            environment = None if group < 0 else group // 8
            parts += answer(users, histories, members, environment)
        lines = pl.concat(parts).sort("user", maintain_order=True)
        own = lines.drop("user", "rank", "row", *([] if query.explore else ["explored"]))
        fields = self._fields[lines["row"]] if query.fields else ()
        return pl.DataFrame(
            [users["user_id"].gather(lines["user"]), lines["rank"], *self._items[lines["row"]], *own, *fields]
        )

    def _answer_singly(
        self, users: pl.DataFrame, histories: Sequence[History], members: Rows, environment: int | None
    ) -> Iterator[pl.DataFrame]:
        """Each page is made as a request's is, and the parents are then found for many at once."""
        pipeline = self._pipeline
        query = self._query
        columns = place_columns(pipeline.schema.user_columns)
        if query.near and "latitude" not in query.near and columns:  # nothing is near a user without a place
            members = members[~np.isnan(points_of(users[members], columns)[:, 0])]
        step = self._users_at_once(None, with_history=True)
        k = min(query.k, pipeline.catalogue.size)
        for part in (members[start : start + step] for start in range(0, len(members), step)):
            some = Users(query, users[part], environment, [histories[n] for n in part.tolist()])
            rows = np.zeros((len(part), k), np.int64)
            scores = np.full((len(part), k), -np.inf)
            explored = np.zeros(rows.shape, bool)
            for n, features in enumerate(users[part].iter_rows(named=True)):
                score = pipeline.score(Users(query, features, environment, [some.histories[n]]))
                page = pipeline.page(score)
                rows[n, : len(page.rows)] = page.rows
                scores[n, : len(page.rows)] = page.scores
                explored[n, list(page.explored)] = True
            lines = _lines(part, Ranking(rows, scores, [True] * len(part)), pipeline.score(some), k)
            yield lines.with_columns(explored=explored[np.isfinite(scores)])

    def _answer(
        self, users: pl.DataFrame, histories: Sequence[History], members: Rows, environment: int | None
    ) -> Iterator[pl.DataFrame]:
        """Each attempt searches deeper, for the members whose lists are not yet settled."""
        pipeline = self._pipeline
        query = self._query
        with_history = bool(histories[members[0]])

        def asking(part: Rows) -> Users:
            return Users(query, users[part], environment, [histories[n] for n in part.tolist()])

        first = pipeline.eligible(asking(members[:1]))
        for attempt in pipeline.ranker.attempts(pipeline.search(query, with_history), first, query.k + 1):
            step = self._users_at_once(attempt, with_history)
            unsettled = [members[:0]]
            for part in (members[start : start + step] for start in range(0, len(members), step)):
                score = pipeline.score(asking(part))
                eligible = pipeline.eligible(score.users) if first.excluded else first
                ranking = pipeline.ranker.attempt(score, eligible, query.k + 1, attempt)
                unsettled.append(part[~np.array(ranking.settled)])
                yield _lines(part, ranking, score, query.k)
            members = np.concatenate(unsettled)

    def _users_at_once(self, attempt: Attempt | None, with_history: bool) -> int:
        pipeline = self._pipeline
        query = self._query
        network = self._pipeline.neumf.network
        width = max(network.user_tower.shape)
        cells = max(2 * query.k, len(pipeline.graph.edges)) * width
        if attempt is not None:
            scanned = pipeline.catalogue.size - sum(map(len, attempt.searched))
            offered = attempt.depth * pipeline.ranker.breadth * len(attempt.searched)
            cells += scanned * (network.cost // 8 if network.has_mlp else 3)
            cells += offered * (width if network.has_mlp or query.popularity < 1 else 6)
        step = _MOST_CELLS // cells + 1
        return min(step, _MOST_HISTORIES) if with_history else step


def _flat(items: pl.DataFrame, name: str | None) -> pl.Series:
    """An item column as any output format can hold it, with a list's values joined by `|`."""
    column = items.get_column(name or "", default=pl.repeat(None, items.height, dtype=pl.String, eager=True))
    return column.cast(pl.List(pl.String)).list.join("|") if column.dtype.is_nested() else column


def _parent_and_via(path: CausalPath) -> tuple[str, str | None]:
    """A parent that is no feature goes by its kind, and a name beside that, such as a boost's, is its via."""
    if path.kind in (FEATURE.kind, path.feature):
        return path.feature, path.via
    return path.kind, path.via or path.feature


def _lines(users: Rows, ranking: Ranking, score: Score, k: int) -> pl.DataFrame:
    """A line for each item of the settled lists, with its largest parents."""
    parents = Parents(score, ranking.rows[:, :k])
    who, places = np.nonzero(np.isfinite(ranking.scores[:, :k]) & np.c_[ranking.settled])
    columns = {"user": users[who], "rank": places + 1, "row": ranking.rows[who, places]}
    lines = pl.DataFrame(columns | {"score": ranking.scores[who, places]})
    names = [_parent_and_via(path) for path in parents.paths]
    features, vias = (pl.Series(column, dtype=pl.String) for column in zip((None, None), *names, strict=True))
    for n, contributions in enumerate(parents.contributions[who, places].T, 1):
        paths = np.where(contributions > 0, parents.strongest[who, places, n - 1, 0] + 1, 0)
        lines = lines.with_columns(
            features.gather(paths).alias(f"parent_{n}"),
            vias.gather(paths).alias(f"via_{n}"),
            pl.Series(f"contribution_{n}", np.where(paths > 0, contributions, np.nan), nan_to_null=True),
        )
    return lines.match_to_schema(_LINES, missing_columns="insert")
