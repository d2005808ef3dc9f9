"""Recommendations for a table of users, through the same terms and ranker as one request."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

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
from causpref.retrieval.ranker import Ranking
from causpref.scoring.score import Score
from causpref.scoring.terms.base import Users

_MOST_CELLS = 12_000_000  # of the arrays that one step holds
_MOST_HISTORIES = 256  # in one step
_PARENT = {"parent": pl.String, "via": pl.String, "contribution": pl.Float64}
_LINES = pl.Schema(
    {"user": pl.Int64, "rank": pl.Int64, "row": pl.Int64, "score": pl.Float64}
    | {f"{name}_{n + 1}": dtype for n in range(SHOWN) for name, dtype in _PARENT.items()}
)


class Batch:
    """`query` has the options that all the users share."""

    def __init__(self, recommender: Recommender, query: Query) -> None:
        self._pipeline = recommender.pipeline
        self._query = replace(query, timestamp=time.time()) if query.timestamp is None else query
        catalogue = self._pipeline.catalogue
        label = pl.col(catalogue.label) if catalogue.label else pl.lit(None)
        items = pl.concat([catalogue.trained.table, catalogue.posted.table], how="diagonal_relaxed")
        items = items.select("item_id", label=label).rechunk()
        if isinstance(items.schema["label"], pl.List):
            items = items.with_columns(pl.col("label").list.join("|"))
        self._items = items.cast({"label": pl.String})

    def recommend(
        self, users: pl.DataFrame, events: Mapping[str, Sequence[str | Event]] | None = None
    ) -> pl.DataFrame:
        """k rows for each user, in their order. `users` has `user_id` and cleaned features."""
        pipeline, parts = self._pipeline, [_LINES.to_frame()]
        users = with_blanks(pipeline.schema.blanks, users)
        histories, groups = [pipeline.history(())] * users.height, np.zeros(users.height, np.int64)
        if events:
            histories = [pipeline.history(events.get(user, ())) for user in users["user_id"]]
            # Users are grouped by all that decides how they are searched for, so each gets a request's list.
            groups += [4 * bool(own) + 2 * bool(own.seen) + bool(own.rejected) for own in histories]
        encoding = pipeline.schema.environment
        known = encoding is not None and encoding.name in users.columns
        groups += 8 * encoding.code_all(users.get_column(encoding.name)) if encoding and known else -8
        for group in np.unique(groups).tolist():
            members, environment = np.flatnonzero(groups == group), None if group < 0 else group // 8
            for some in self._sharing_conditions(users, members):
                parts += self._answer(users, histories, some, environment)
        lines = pl.concat(parts).sort("user", maintain_order=True)
        return pl.DataFrame([users["user_id"].gather(lines["user"]), lines["rank"]]).hstack(
            [*self._items[lines["row"]], *lines.drop("user", "rank", "row")]
        )

    def _sharing_conditions(self, users: pl.DataFrame, members: Rows) -> Sequence[Rows]:
        """`only_seen` and `near` can make each user's eligible items their own. `near` needs a place."""
        near, columns = self._query.near, place_columns(self._pipeline.schema.user_columns)
        if near and "latitude" not in near and columns:
            return list(members[~np.isnan(points_of(users[members], columns)[:, 0]), None])
        return list(members[:, None]) if self._query.only_seen else [members]

    def _answer(
        self, users: pl.DataFrame, histories: Sequence[History], members: Rows, environment: int | None
    ) -> Iterator[pl.DataFrame]:
        """Each attempt searches deeper, for the members whose lists are not yet settled."""
        pipeline, query, with_history = self._pipeline, self._query, bool(histories[members[0]])

        def asking(part: Rows) -> Users:
            return Users(query, users[part], environment, [histories[n] for n in part.tolist()])

        first = pipeline.eligible(asking(members[:1]))
        for depth in pipeline.ranker.depths(pipeline.tuning(query, with_history), first, query.k + 1):
            step, unsettled = self._users_at_once(depth, with_history), [members[:0]]
            for part in (members[start : start + step] for start in range(0, len(members), step)):
                score = pipeline.score(asking(part))
                eligible = pipeline.eligible(score.users) if first.excluded else first
                ranking = pipeline.ranker.attempt(score, eligible, query.k + 1, depth)
                unsettled.append(part[~ranking.settled])
                yield _lines(part, ranking, score, query.k)
            members = np.concatenate(unsettled)

    def _users_at_once(self, depth: int | None, with_history: bool) -> int:
        pipeline = self._pipeline
        scanned = (
            (pipeline.catalogue.size if depth is None else len(pipeline.catalogue.posted))
            * pipeline.cost
            // 8
        )
        candidates = max(
            (depth or 0) * (1 + 48 * len(pipeline.terms)), 2 * self._query.k, len(pipeline.graph.edges)
        )
        step = _MOST_CELLS // (scanned + candidates * max(pipeline.neumf.network.user_tower.shape)) + 1
        return min(step, _MOST_HISTORIES) if with_history else step


def _lines(users: Rows, ranking: Ranking, score: Score, k: int) -> pl.DataFrame:
    """A line for each item of the settled lists, with its largest parents."""
    parents = Parents(score, ranking.rows[:, :k])
    who, places = np.nonzero(np.isfinite(ranking.scores[:, :k]) & ranking.settled[:, None])
    columns = {"user": users[who], "rank": places + 1, "row": ranking.rows[who, places]}
    lines = pl.DataFrame(columns | {"score": ranking.scores[who, places]})
    features = pl.Series([None, *(path.feature for path in parents.paths)], dtype=pl.String)
    vias = pl.Series([None, *(path.via for path in parents.paths)], dtype=pl.String)
    strongest = parents.strongest_paths()
    for n, sources in enumerate(parents.order[who, places].T[:SHOWN], 1):
        contributions = parents.contributions[who, places, sources]
        paths = np.where(contributions > 0, strongest[who, places, sources] + 1, 0)
        lines = lines.with_columns(
            features.gather(paths).alias(f"parent_{n}"),
            vias.gather(paths).alias(f"via_{n}"),
            pl.Series(f"contribution_{n}", np.where(paths > 0, contributions, np.nan), nan_to_null=True),
        )
    return lines.match_to_schema(_LINES, missing_columns="insert")
