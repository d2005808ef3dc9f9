"""Recommendations for a table of users, through the same terms and ranker as one request."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from causpref.arrays import Rows
from causpref.data.blanks import with_blanks
from causpref.data.cleaning import shown_value
from causpref.data.columns import Column, place_columns
from causpref.data.history import History
from causpref.data.places import points_of
from causpref.data.purchases import purchases
from causpref.explain.attribution import SHOWN, Parents
from causpref.explain.reasons import reasons_for
from causpref.pipeline import Pipeline
from causpref.query import Event, Query
from causpref.recommender import Recommender
from causpref.responses import Reason
from causpref.retrieval.ranker import Attempt, Ranking
from causpref.scoring.score import Score
from causpref.scoring.terms.base import FEATURE, CausalPath, Users
from causpref.scoring.terms.situations import is_mid_visit

_MOST_CELLS = 12_000_000  # of the arrays that one step holds
_MOST_HISTORIES = 256  # in one step
_PARENT = {"parent": pl.String, "via": pl.String, "contribution": pl.Float64}
_LINES = pl.Schema(
    {"user": pl.Int64, "rank": pl.Int64, "row": pl.Int64, "score": pl.Float64}
    | {f"{name}_{n + 1}": dtype for n in range(SHOWN) for name, dtype in _PARENT.items()}
    | {"explored": pl.Boolean, "pinned": pl.Boolean, "reason": pl.String}
)


class UserTable:
    """A table of users with their histories, in groups that can be scored together."""

    def __init__(
        self,
        pipeline: Pipeline,
        query: Query,
        users: pl.DataFrame,
        events: Mapping[str, Sequence[str | Event]],
    ) -> None:
        """`users` has `user_id` and cleaned features."""
        self._query = query
        self.features = with_blanks(pipeline.schema.blanks, users).with_columns(
            pl.coalesce(*[name] * (name in users.columns), pl.lit(value)).alias(name)
            for name, value in pipeline.clock(query).items()
        )
        self.events: list[Sequence[str | Event]] = [()] * users.height
        self.histories = [pipeline.history(())] * users.height
        if events:
            self.events = [events.get(user, ()) for user in users["user_id"]]
            if query.only_purchases:
                self.events = [purchases(entries, pipeline.rule) for entries in self.events]
            self.histories = [pipeline.history(entries) for entries in self.events]
        encoding = pipeline.schema.environment
        self._environments = np.full(users.height, -1)
        if encoding is not None and encoding.name in users.columns:
            self._environments = encoding.code_all(users.get_column(encoding.name))

    def groups(self) -> list[Rows]:
        """Users who agree in all that decides their search, so that each gets the list of a request."""
        keys = pl.DataFrame({"environment": self._environments})
        if any(self.events):
            left_out = partial(
                History.left_out, exclude_seen=self._query.exclude_seen, fatigue=self._query.fatigue
            )
            flags = [
                (bool(history), bool(left_out(history)), is_mid_visit(history, self._query))
                for history in self.histories
            ]
            keys = keys.hstack(pl.DataFrame(flags, orient="row"))
        grouped = keys.with_row_index("user").group_by(keys.columns, maintain_order=True).agg("user")
        return [members.to_numpy().astype(np.int64) for members in grouped["user"]]

    def users(self, members: Rows) -> Users:
        """Some members of one group."""
        histories = [self.histories[member] for member in members.tolist()]
        return Users(self._query, self.features[members], self._environment(int(members[0])), histories)

    def user(self, member: int) -> Users:
        """One user, as a request would give them."""
        query = replace(self._query, history=self.events[member]) if self._query.reasons else self._query
        features = self.features.row(member, named=True)
        return Users(query, features, self._environment(member), [self.histories[member]])

    def _environment(self, member: int) -> int | None:
        code = int(self._environments[member])
        return None if code < 0 else code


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
        columns = [catalogue.columns[name] for name in query.fields or ()]
        self._fields = items.select(**{f"fields.{column.name}": _field(items, column) for column in columns})

    def recommend(
        self, users: pl.DataFrame, events: Mapping[str, Sequence[str | Event]] | None = None
    ) -> pl.DataFrame:
        """k rows for each user, in their order. `users` has `user_id` and cleaned features."""
        query = self._query
        table = UserTable(self._pipeline, query, users, events or {})
        is_near_each = query.near and "latitude" not in query.near
        is_page_by_page = query.only_seen or query.max_per or query.explore or query.pin or query.reasons
        answer = self._answer_singly if is_near_each or is_page_by_page else self._answer
        parts = [_LINES.to_frame()]
        for members in table.groups():
            parts += answer(table, members)
        lines = pl.concat(parts).sort("user", maintain_order=True)
        optional = {"explored": query.explore, "pinned": query.pin, "reason": query.reasons}
        details = lines.drop("user", "rank", "row", *(name for name, asked in optional.items() if not asked))
        fields = self._fields[lines["row"]] if query.fields else ()
        user_ids = users["user_id"].gather(lines["user"])
        return pl.DataFrame([user_ids, lines["rank"], *self._items[lines["row"]], *details, *fields])

    def _answer_singly(self, table: UserTable, members: Rows) -> Iterator[pl.DataFrame]:
        """Each page is made as a request's is, and the parents are then found for many at once."""
        pipeline = self._pipeline
        query = self._query
        columns = place_columns(pipeline.schema.user_columns)
        if query.near and "latitude" not in query.near and columns:  # nothing is near a user with no location
            members = members[~np.isnan(points_of(table.features[members], columns)[:, 0])]
        k = min(query.k, pipeline.catalogue.size)
        for part in _in_steps(members, self._users_at_once(None, with_history=True)):
            rows = np.zeros((len(part), k), np.int64)
            scores = np.full(rows.shape, -np.inf)
            explored = np.zeros(rows.shape, bool)
            pinned = np.zeros(rows.shape, bool)
            reasons: list[Reason] = []
            for n, member in enumerate(part.tolist()):
                score = pipeline.score(table.user(member))
                page = pipeline.page(score)
                rows[n, : len(page.rows)] = page.rows
                scores[n, : len(page.rows)] = page.scores
                explored[n, list(page.explored)] = True
                pinned[n, list(page.pinned)] = True
                if query.reasons:
                    reasons += reasons_for(pipeline.schema, pipeline.catalogue, score, page.rows, page.pinned)
            ranking = Ranking(rows, scores, [True] * len(part))
            lines = _lines(part, ranking, pipeline.score(table.users(part)), k)
            if reasons:
                lines = lines.with_columns(reason=pl.Series([reason["text"] for reason in reasons]))
            is_listed = np.isfinite(scores)
            yield lines.with_columns(explored=explored[is_listed], pinned=pinned[is_listed])

    def _answer(self, table: UserTable, members: Rows) -> Iterator[pl.DataFrame]:
        """Each attempt searches deeper, for the members whose lists are not yet settled."""
        pipeline = self._pipeline
        query = self._query
        with_history = bool(table.histories[members[0]]) and query.latest_events != 0
        first = pipeline.eligible(table.users(members[:1]))
        search = pipeline.search(pipeline.score(table.users(members[:1])))
        for attempt in pipeline.ranker.attempts(search, first, query.k + 1):
            unsettled = [members[:0]]
            for part in _in_steps(members, self._users_at_once(attempt, with_history)):
                score = pipeline.score(table.users(part))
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
            offered = attempt.offered * len(attempt.searched)
            cells += scanned * (network.cost // 8 if network.has_mlp else 3)
            cells += offered * (width if network.has_mlp or query.popularity < 1 else 6)
        step = _MOST_CELLS // cells + 1
        return min(step, _MOST_HISTORIES) if with_history else step


def _in_steps(members: Rows, step: int) -> Iterator[Rows]:
    return (members[start : start + step] for start in range(0, len(members), step))


def _field(items: pl.DataFrame, column: Column) -> pl.Series:
    values = _flat(items, column.name)
    if column.format is None:
        return values
    return pl.Series([shown_value(column, value) for value in values], dtype=pl.String)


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
    rows = ranking.rows[:, :k]
    parents = Parents(score, rows)
    who, slots = np.nonzero(np.isfinite(ranking.scores[:, :k]) & np.c_[ranking.settled])
    columns = {"user": users[who], "rank": slots + 1, "row": ranking.rows[who, slots]}
    lines = pl.DataFrame(columns | {"score": ranking.scores[who, slots]})
    names = [_parent_and_via(path) for path in parents.paths]
    features, vias = (pl.Series(column, dtype=pl.String) for column in zip((None, None), *names, strict=True))
    is_named = np.tile([via is not None for _, via in names], (len(who), 1))  # [lines, paths]
    for term in score.others:
        for path, is_unnamed in term.unnamed(rows).items():
            if path in parents.paths:
                is_named[:, parents.paths.index(path)] = ~is_unnamed[who, slots]
    for n, contributions in enumerate(parents.contributions[who, slots].T, 1):
        strongest = parents.strongest[who, slots, n - 1]  # [lines, a few paths], padded with -1
        paths = np.where(contributions > 0, strongest[:, 0] + 1, 0)
        has_via = np.take_along_axis(is_named, strongest, 1) & (strongest >= 0) & np.c_[contributions > 0]
        first_with_via = strongest[np.arange(len(who)), has_via.argmax(1)]
        lines = lines.with_columns(
            features.gather(paths).alias(f"parent_{n}"),
            vias.gather(np.where(has_via.any(1), first_with_via + 1, 0)).alias(f"via_{n}"),
            pl.Series(f"contribution_{n}", np.where(paths > 0, contributions, np.nan), nan_to_null=True),
        )
    return lines.match_to_schema(_LINES, missing_columns="insert")
