"""Recommendations for a table of users, through the same terms and ranker as one request."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from causpref.arrays import Rows
from causpref.explain.attribution import SHOWN, Parents
from causpref.query import Query
from causpref.recommender import Recommender
from causpref.retrieval.eligibility import Eligibility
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
        self._pipeline, self._query = recommender.pipeline, query
        catalogue = self._pipeline.catalogue
        label = pl.col(catalogue.label) if catalogue.label else pl.lit(None)
        items = pl.concat([catalogue.trained.table, catalogue.posted.table], how="diagonal_relaxed")
        items = items.select("item_id", label=label).rechunk()
        if isinstance(items.schema["label"], pl.List):
            items = items.with_columns(pl.col("label").list.join("|"))
        self._items = items.cast({"label": pl.String})

    def recommend(self, users: pl.DataFrame, stored: Mapping[str, Query] | None = None) -> pl.DataFrame:
        """k rows for each user, in their order.

        `users` has `user_id` and cleaned features, and `stored` the history and exclusions of those with any.
        """
        queries = (
            [stored.get(user, self._query) for user in users["user_id"]]
            if stored
            else [self._query] * users.height
        )
        histories = [self._pipeline.catalogue.remembered(q.history) if q.history else [] for q in queries]
        environments, encoding = np.full(users.height, -1), self._pipeline.schema.environment
        if encoding is not None and encoding.name in users.columns:
            environments = encoding.code_all(users.get_column(encoding.name))
        # Users are grouped by all that decides how they are searched for, so that each gets a request's list.
        excluding = np.array([bool(q.excluded) for q in queries] if stored else bool(self._query.excluded))
        groups = 4 * environments + 2 * excluding + np.array(list(map(bool, histories)), bool)
        parts = [_LINES.to_frame()]
        for group in np.unique(groups).tolist():
            parts += self._answer(
                users, queries, histories, np.flatnonzero(groups == group), None if group < 0 else group // 4
            )
        lines = pl.concat(parts).sort("user", maintain_order=True)
        return pl.DataFrame([users["user_id"].gather(lines["user"]), lines["rank"]]).hstack(
            [*self._items[lines["row"]], *lines.drop("user", "rank", "row")]
        )

    def _answer(
        self,
        users: pl.DataFrame,
        queries: Sequence[Query],
        histories: Sequence[list[int]],
        members: Rows,
        environment: int | None,
    ) -> Iterator[pl.DataFrame]:
        """Each attempt searches deeper, for the members whose lists are not yet settled."""
        pipeline, query, catalogue = self._pipeline, self._query, self._pipeline.catalogue
        with_history = bool(histories[members[0]])
        tuning, first = (
            pipeline.tuning(query, with_history),
            Eligibility.of(catalogue, query, [queries[members[0]].excluded]),
        )
        for depth in pipeline.ranker.depths(tuning, first, query.k + 1):
            step, unsettled = self._users_at_once(depth, with_history), [members[:0]]
            for part in (members[start : start + step] for start in range(0, len(members), step)):
                score = pipeline.score(
                    Users(query, users[part], environment, [histories[n] for n in part.tolist()])
                )
                eligible = Eligibility.of(
                    catalogue, query, (queries[n].excluded for n in part.tolist() if first.excluded)
                )
                ranking = pipeline.ranker.attempt(score, eligible, query.k + 1, depth)
                unsettled.append(part[~ranking.settled])
                yield _lines(part, ranking, score, query.k)
            members = np.concatenate(unsettled)

    def _users_at_once(self, depth: int | None, with_history: bool) -> int:
        catalogue, network = self._pipeline.catalogue, self._pipeline.neumf.network
        scanned = (catalogue.size if depth is None else len(catalogue.posted)) * network.cost // 8
        gathered = max(depth or 0, 2 * self._query.k, len(self._pipeline.graph.edges)) * max(
            network.user_tower.shape
        )
        step = _MOST_CELLS // (scanned + gathered) + 1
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
