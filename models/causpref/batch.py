"""Recommendations for a table of users: `Recommender.recommend`, with each step done for many at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from causpref.arrays import Floats, Mask, Rows
from causpref.explain.attribution import SHOWN
from causpref.recommender import Recommender
from causpref.retrieval.bulk_search import bulk_search
from causpref.retrieval.index import DEPTHS, KINDS, QueryKind, search_vector
from causpref.retrieval.ranker import ROUNDING
from causpref.scoring.neumf import DECIMALS, damping
from causpref.scoring.preference import Mechanism

_USERS_AT_ONCE = 256  # with events; the others go in steps as large as _MOST_EFFECTS allows
_MOST_EFFECTS = 8_000_000  # users × features × columns of V
_MOST_CELLS = 400_000  # of the vectors gathered at once
_MOST_POSTED = 20_000  # items outside the index; with more, users are answered one by one


@dataclass(frozen=True)
class Known:
    """What is stored of a user's events."""

    history: Sequence[str] = ()
    exclude: Sequence[str] = ()


@dataclass(frozen=True)
class _Answers:
    """A row for each user and item. Sources and nodes are positions in `Batch`'s lists of names; -1: none."""

    users: Rows
    ranks: Rows
    rows: Rows
    scores: Floats
    sources: Rows  # [n, SHOWN]
    nodes: Rows
    contributions: Floats


class Batch:
    def __init__(self, recommender: Recommender, k: int = 10, popularity: float = 1.0) -> None:
        self._recommender, self._pipeline, self._k, self._popularity = (
            recommender,
            recommender.pipeline,
            k,
            popularity,
        )
        catalogue, schema = self._pipeline.catalogue, self._pipeline.schema
        self._sources = [*(encoding.name for encoding in schema.users), "history"]
        self._nodes = schema.via_nodes
        segments = (catalogue.trained.table, catalogue.posted.table)
        shown = [
            pl.col("item_id"),
            (pl.col(catalogue.label) if catalogue.label else pl.lit(None)).alias("label"),
        ]
        self._items = pl.concat(segments, how="diagonal_relaxed").select(shown).rechunk()
        if isinstance(self._items.schema["label"], pl.List):
            self._items = self._items.with_columns(pl.col("label").list.join("|"))
        widest = max(len(self._sources) * sum(schema.item_widths), 8 * len(catalogue.posted), 1)
        self._step = _MOST_EFFECTS // widest + 1
        self._id_order = self._items["item_id"].rank("ordinal").to_numpy()

    def recommend(self, users: pl.DataFrame, known: Mapping[str, Known] | None = None) -> pl.DataFrame:
        """`users` has `user_id` and cleaned features. The result has k rows for each, in their order."""
        events = [known.get(user) for user in users["user_id"]] if known else [None] * users.height
        with_events = np.array([own is not None for own in events], bool)
        groups = 2 * self._environments(users) + with_events
        parts = [self._one_by_one(users, events, np.zeros(0, int))]
        for group in np.unique(groups).tolist():
            members = np.flatnonzero(groups == group)
            step = _USERS_AT_ONCE if group % 2 else self._step
            for start in range(0, len(members), step):
                parts += self._answer(
                    users, events, members[start : start + step], None if group < 0 else group // 2
                )
        return self._table(users["user_id"], parts)

    def _environments(self, users: pl.DataFrame) -> Rows:
        encoding = self._pipeline.schema.environment
        if encoding is None or encoding.name not in users.columns:
            return np.full(users.height, -1)
        return encoding.code_all(users.get_column(encoding.name))

    def _answer(
        self, users: pl.DataFrame, events: Sequence[Known | None], members: Rows, environment: int | None
    ) -> list[_Answers]:
        """Those for whom one search settles the list, then the rest."""
        pipeline, own = self._pipeline, [events[member] for member in members.tolist()]
        kind: QueryKind = "niche" if self._popularity < 1 else "features" if own[0] is None else "history"
        tuning, catalogue = pipeline.plan.tuning.get(kind), pipeline.catalogue
        sequential = own[0] is not None and pipeline.user_tower.sequence is not None
        if tuning is None or sequential or pipeline.scorer.has_mlp or len(catalogue.posted) > _MOST_POSTED:
            return [self._one_by_one(users, events, members)]
        mechanism, usual = pipeline.user_tower.preferences.in_environment(environment)
        effects = mechanism.effects_of_many(users[members])
        evidence, excluded = self._apply_events(own, effects)
        move = effects.sum(1) @ mechanism.propagation + evidence
        query = pipeline.scorer.query(usual, move, self._popularity)
        rows, settled = self._retrieve(kind, query.general, query.personal, excluded)
        parts = [self._one_by_one(users, events, members[~settled])]
        sure, step = np.flatnonzero(settled), _MOST_CELLS // (rows.shape[1] * len(query.general)) + 1
        for part in (sure[start : start + step] for start in range(0, len(sure), step)):
            best, scores = self._score(rows[part], query.general, query.personal[part])
            parents = self._parents(
                best, mechanism, effects[part], None if own[0] is None else evidence[part]
            )
            ranks = np.tile(np.arange(1, self._k + 1), len(part))
            parts.append(
                _Answers(members[part].repeat(self._k), ranks, best.ravel(), scores.ravel(), *parents)
            )
        return parts

    def _apply_events(
        self, events: Sequence[Known | None], effects: Floats
    ) -> tuple[Floats, list[list[int]]]:
        """Each user's evidence and excluded rows. The features' `effects` fade in place."""
        catalogue, evidence, excluded = self._pipeline.catalogue, np.zeros(effects.shape[::2]), []
        for user, own in enumerate(events):
            if own is not None:
                excluded.append(catalogue.rows(own.exclude))
                if past := self._pipeline.user_tower.past(catalogue.remembered(own.history), catalogue):
                    evidence[user] = past.evidence.sum(0)
                    effects[user] *= past.keep
        return evidence, excluded

    def _retrieve(
        self, kind: QueryKind, general: Floats, personal: Floats, excluded: list[list[int]]
    ) -> tuple[Rows, Mask]:
        """Eligible rows [users, a few] that hold the best k, and the users for whom that is certain."""
        pipeline, catalogue, k = self._pipeline, self._pipeline.catalogue, self._k
        hidden = 0 if catalogue.gone is None else math.ceil(2 * k * catalogue.gone.mean()) + 2
        depth = min(k + 2 + hidden + min(max(map(len, excluded), default=0), 200), DEPTHS[-1])
        queries = search_vector(general, personal, self._popularity)
        search = partial(pipeline.indexes[KINDS[kind]].search, depth=depth, tuning=pipeline.plan.tuning[kind])
        alike = kind == "features" and not excluded
        scores, rows = (
            bulk_search(queries, catalogue.trained.vectors, depth, search) if alike else search(queries)
        )
        unseen_best = scores[:, -1].copy() if depth < catalogue.split else np.full(len(rows), -np.inf)
        complete = rows[:, min(depth, catalogue.split) - 1] >= 0
        if len(catalogue.posted):
            posted = queries @ pipeline.indexed(KINDS[kind], catalogue.posted).T
            scores = np.hstack([scores, posted])
            rows = np.hstack(
                [rows, np.broadcast_to(np.arange(catalogue.split, catalogue.size), posted.shape)]
            )
        barred = rows < 0 if catalogue.listed is None else (rows < 0) | ~catalogue.listed[rows]
        for user, own in enumerate(excluded):
            barred[user] |= np.isin(rows[user], own)
        if scores.shape[1] < k + 2:
            return rows, np.zeros(len(rows), bool)
        scores = np.where(barred, -np.inf, scores)
        order = np.argsort(-scores, axis=1, kind="stable")[:, : k + 2]
        scores, rows = np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1)
        floor = scores[:, k - 1] - ROUNDING * np.abs(scores[:, k - 1]).clip(1)
        return rows[:, :-1], complete & np.isfinite(scores[:, k]) & (
            np.maximum(unseen_best, scores[:, -1]) < floor
        )

    def _score(self, rows: Rows, general: Floats, personal: Floats) -> tuple[Rows, Floats]:
        vectors = self._pipeline.catalogue.vectors(rows)
        lifts = (vectors @ personal[:, :, None])[:, :, 0] * self._trust(rows)
        scores = (self._popularity * (vectors @ general) + lifts).round(DECIMALS)
        order = np.lexsort((self._id_order[rows], -scores), axis=1)[:, : self._k]
        return np.take_along_axis(rows, order, 1), np.take_along_axis(scores, order, 1)

    def _trust(self, rows: Rows) -> Floats | float:
        return (
            1.0
            if self._popularity >= 1
            else damping(self._pipeline.catalogue.evidence(rows), self._popularity)
        )

    def _parents(
        self, rows: Rows, mechanism: Mechanism, effects: Floats, evidence: Floats | None
    ) -> tuple[Rows, Rows, Floats]:
        """Sources, their strongest item nodes and their contributions, each [users × k, SHOWN]."""
        tower, spans = self._pipeline.scorer.user_tower, self._pipeline.schema.item_spans
        vectors, through = self._pipeline.catalogue.vectors(rows), mechanism.propagation @ tower
        sources = [
            (cause.name, cause.children, effects[:, n], through) for n, cause in enumerate(mechanism.causes)
        ]
        if evidence is not None and spans:
            sources.append(("history", list(range(len(spans))), evidence, tower))
        totals, nodes = (
            np.zeros((rows.size, max(len(sources), SHOWN))),
            np.zeros((rows.size, max(len(sources), SHOWN)), int),
        )
        for n, (_, children, move, onward) in enumerate(sources):
            shares = vectors @ np.stack([move[:, spans[node]] @ onward[spans[node]] for node in children], 2)
            totals[:, n], nodes[:, n] = (
                (shares.sum(2) * self._trust(rows)).ravel(),
                np.take(children, shares.argmax(2).ravel()),
            )
        order = np.argsort(-totals, axis=1, kind="stable")[:, :SHOWN]
        totals = np.take_along_axis(totals, order, 1).round(DECIMALS)
        names = np.array([self._sources.index(name) for name, *_ in sources] + [-1] * SHOWN)
        return (
            np.where(totals > 0, names[order], -1),
            np.where(totals > 0, np.take_along_axis(nodes, order, 1), -1),
            totals,
        )

    def _one_by_one(self, users: pl.DataFrame, events: Sequence[Known | None], members: Rows) -> _Answers:
        lines, parents = [], []
        for member, row in zip(members.tolist(), users[members].iter_rows(named=True), strict=True):
            del row["user_id"]
            own = events[member] or Known()
            reply = self._recommender.recommend(
                row,
                history=own.history,
                exclude=own.exclude,
                exclude_seen=False,
                k=self._k,
                popularity=self._popularity,
            )
            for rank, item in enumerate(reply["items"], 1):
                lines.append((member, rank, self._pipeline.catalogue.row(item["item_id"]), item["score"]))
                shown = [
                    (
                        self._sources.index(p["feature"]),
                        self._nodes.index(p["via"][0]["feature"]),
                        p["contribution"],
                    )
                    for p in item["parents"]
                ]
                parents.append(shown + [(-1, -1, 0.0)] * (SHOWN - len(shown)))
        member_of, ranks, rows, scores = np.array(lines, float).reshape(-1, 4).T
        sources, nodes, contributions = np.array(parents, float).reshape(-1, SHOWN, 3).transpose(2, 0, 1)
        return _Answers(
            member_of.astype(int),
            ranks.astype(int),
            rows.astype(int),
            scores,
            sources.astype(int),
            nodes.astype(int),
            contributions,
        )

    def _table(self, user_ids: pl.Series, parts: list[_Answers]) -> pl.DataFrame:
        order = np.argsort(np.concatenate([part.users for part in parts]), kind="stable")
        whole = _Answers(
            *(
                np.concatenate([getattr(part, name) for part in parts])[order]
                for name in _Answers.__match_args__
            )
        )
        columns = {"user_id": user_ids.gather(whole.users), "rank": pl.Series(whole.ranks)}
        columns |= self._items[whole.rows].to_dict() | {"score": pl.Series(whole.scores)}
        sources, nodes = (
            pl.Series([None, *names], dtype=pl.String) for names in (self._sources, self._nodes)
        )
        for n in range(SHOWN):
            contributions = np.where(whole.sources[:, n] >= 0, whole.contributions[:, n], np.nan)
            columns[f"parent_{n + 1}"] = sources.gather(whole.sources[:, n] + 1)
            columns[f"via_{n + 1}"] = nodes.gather(whole.nodes[:, n] + 1)
            columns[f"contribution_{n + 1}"] = pl.Series(contributions, nan_to_null=True)
        return pl.DataFrame(columns).cast({"label": pl.String})
