"""Building the FAISS indexes, and tuning them against the real scorer."""

import math
from dataclasses import dataclass, replace
from typing import Any

import faiss
import numpy as np

from causpref.arrays import Floats, Rows, section
from causpref.catalogue import Catalogue, Segment
from causpref.checkpoint import Checkpoint
from causpref.eligibility import Eligibility
from causpref.index import (
    DEPTHS,
    Index,
    IndexPlan,
    QueryKind,
    Tuning,
    flat_index,
    index_vectors,
    search_vector,
)
from causpref.profile import ProfileReader
from causpref.ranking import Ranker
from causpref.scorer import Query, Scorer
from causpref.stance import UserTower
from causpref_training.problem import Problem
from causpref_training.run import Run

MOST_FLAT = 10_000  # items; a larger catalogue gets inverted lists
_TARGET = 0.995  # recall of the exhaustive top ten
_QUERIES = 96  # of each kind to tune on, and as many again to measure with
_ITEMS_PER_CELL = 250
_OVERFETCH = (2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class _Sample:
    """Queries of one kind, as training users would send them."""

    queries: list[Query]
    vectors: Floats


def with_index(checkpoint: Checkpoint, problem: Problem, run: Run) -> Checkpoint:
    """The checkpoint with indexes of the type that its size calls for, and their measured recall."""
    arrays, scorer = checkpoint.item_arrays, Scorer(section(checkpoint.weights, "neumf"))
    items = Segment(checkpoint.items, arrays["features"], arrays["vectors"], arrays["evidence"])
    catalogue = Catalogue(checkpoint.schema.item_columns, items, items.emptied(), None)
    tower = UserTower(checkpoint.schema, checkpoint.graph, checkpoint.weights, scorer)
    offsets = (
        scorer.mlp(tower.preferences.in_environment(None)[1], items.features) if scorer.has_mlp else None
    )
    cells = 0 if len(items) <= MOST_FLAT else min(len(items) // _ITEMS_PER_CELL + 100, 2048)
    plan, indexes, rng = IndexPlan(type="ivf" if cells else "flat", cells=cells), {}, run.rng()
    served: tuple[tuple[str, tuple[QueryKind, ...]], ...] = (
        ("main", ("features", "history")),
        ("niche", ("niche",)),
    )
    for name, kinds in served:
        held = index_vectors(items.vectors, offsets, items.evidence if name == "niche" else None)
        samples = {kind: _sample(kind, problem, tower, catalogue, rng) for kind in kinds}
        lists = {kind: _top_rows(sample.vectors, held, DEPTHS[-1]) for kind, sample in samples.items()}
        index = (
            _inverted_lists(held, list(samples.values()), list(lists.values()), cells, rng)
            if cells
            else flat_index(held)
        )
        del held
        if cells:
            indexes[name] = index
        for kind, sample in samples.items():
            tuning = _tune(kind, sample, lists[kind], index, catalogue, scorer, name)
            if tuning is not None:
                plan = plan.model_copy(update={"tuning": plan.tuning | {kind: tuning}})
        run.report(0.5 if name == "main" else 1.0)
    return replace(
        checkpoint, manifest=checkpoint.manifest.model_copy(update={"index": plan}), indexes=indexes
    )


def _sample(
    kind: QueryKind, problem: Problem, tower: UserTower, catalogue: Catalogue, rng: np.random.Generator
) -> _Sample:
    reader, queries = ProfileReader(problem.schema), []
    for n, user in enumerate(rng.integers(problem.user_count, size=2 * _QUERIES).tolist()):
        row = problem.users.row(user, named=True)
        features = {name: value for name, value in row.items() if name != "user_id" and rng.random() > 0.1}
        if rng.random() < 0.5:
            features.pop(problem.schema.environment_name or "", None)
        with_history = kind == "history" or (kind == "niche" and n % 3 == 0)
        events = problem.chosen[problem.starts[user] : problem.starts[user + 1]]
        history = events[: int(len(events) ** rng.random() + 0.5)].tolist() if with_history else []
        popularity = float(rng.choice([0, 0, 0.25, 0.6] if kind == "niche" else [1, 1, 1, 2]))
        queries.append(tower.prefer(reader.read(features), history, catalogue, popularity).query)
    return _Sample(queries, np.array([search_vector(q.general, q.personal, q.popularity) for q in queries]))


def _top_rows(queries: Floats, held: Floats, depth: int) -> tuple[Floats, Rows]:
    found: tuple[Floats, Rows] = faiss.knn(queries, held, min(depth, len(held)), faiss.METRIC_INNER_PRODUCT)
    return found


def _inverted_lists(
    held: Floats,
    samples: list[_Sample],
    lists: list[tuple[Floats, Rows]],
    cells: int,
    rng: np.random.Generator,
) -> Any:
    """Cells of items that real queries score alike, finest where the winners are.

    Plain k-means would spend its cells on directions that no query has, and on items that none wants.
    """
    queries = np.vstack([sample.vectors[:_QUERIES] for sample in samples]).astype(np.float64)
    queries /= np.linalg.norm(queries, axis=1, keepdims=True).clip(1e-12)
    variances, directions = np.linalg.eigh(queries.T @ queries / len(queries))
    metric = (directions * np.sqrt(variances.clip(0) + 1e-3 * variances.mean() + 1e-12))[:, -48:].astype(
        np.float32
    )
    winners = np.unique(np.vstack([rows[:_QUERIES, :400] for _, rows in lists]))
    examples = np.r_[
        rng.permutation(winners)[: 12 * cells],
        rng.choice(len(held), 20 * cells, replace=len(held) < 20 * cells),
    ]
    kmeans = faiss.Kmeans(
        metric.shape[1], cells, niter=8, seed=int(rng.integers(2**31)), min_points_per_centroid=1
    )
    kmeans.train(held[examples] @ metric)
    cell_of_item = kmeans.index.search(held @ metric, 1)[1][:, 0]
    _, cell_of_item, sizes = np.unique(cell_of_item, return_inverse=True, return_counts=True)
    centroids = np.column_stack([np.bincount(cell_of_item, column) / sizes for column in held.T])
    index = faiss.IndexIVFFlat(
        flat_index(centroids.astype(np.float32)), held.shape[1], len(sizes), faiss.METRIC_INNER_PRODUCT
    )
    index.add_core(len(held), faiss.swig_ptr(held), None, faiss.swig_ptr(cell_of_item))
    return index


def _tune(
    kind: QueryKind,
    sample: _Sample,
    lists: tuple[Floats, Rows],
    raw: Any,
    catalogue: Catalogue,
    scorer: Scorer,
    name: str,
) -> Tuning | None:
    """The least search that reaches the target; None if none does, and every item must be scored."""
    index, everything = Index(raw), Eligibility(catalogue.size, None, set(), None)
    tuning = Tuning()
    if isinstance(raw, faiss.IndexIVF):
        probes = [
            _probes(index, raw.nlist, sample.vectors[:_QUERIES], lists[0][:_QUERIES], depth)
            for depth in DEPTHS
        ]
        tuning = Tuning(probes=tuple(probes))

    def tenth_best(query: Query) -> float:
        ranker = Ranker(catalogue, scorer, IndexPlan(), {})
        return ranker.score(query, ranker.retrieve(query, None, everything, 10), 10).scores[-1]

    def recall(tuning: Tuning, queries: list[Query], bars: list[float]) -> float:
        ranker = Ranker(catalogue, scorer, IndexPlan(tuning={kind: tuning}), {name: index})
        served = (
            ranker.score(query, ranker.retrieve(query, kind, everything, 11), 10).scores for query in queries
        )
        return float(
            np.mean(
                [np.mean(np.array(scores) >= bar - 1e-4) for scores, bar in zip(served, bars, strict=True)]
            )
        )

    tune, check = sample.queries[:_QUERIES], sample.queries[_QUERIES:]
    if scorer.has_mlp:
        bars = [tenth_best(query) for query in tune]
        wider = (tuning.model_copy(update={"overfetch": float(factor)}) for factor in _OVERFETCH)
        enough = next((option for option in wider if recall(option, tune, bars) >= _TARGET), None)
        if enough is None:
            return None
        tuning, bars = enough, [tenth_best(query) for query in check]
    else:  # the inner product is the whole scorer
        bars = lists[0][_QUERIES:, : min(10, catalogue.size)][:, -1].tolist()
    return tuning.model_copy(update={"recall": round(recall(tuning, check, bars), 4)})


def _probes(index: Index, cells: int, queries: Floats, exact_scores: Floats, depth: int) -> int:
    bars = exact_scores[:, depth - 1 : depth]
    bars = bars - 1e-5 * np.abs(bars).clip(1)
    probes = 2
    while probes < cells:
        scores, _ = index.search(queries, depth, Tuning(probes=(probes,) * len(DEPTHS)))
        if np.mean(scores >= bars) >= _TARGET:
            break
        probes = math.ceil(probes * 1.4)
    return min(math.ceil(probes * 1.2), cells)  # a margin for the queries that the sample lacks
