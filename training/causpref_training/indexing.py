"""Building the FAISS indexes, and tuning them against the real scorer."""

import math
from dataclasses import dataclass, replace
from typing import Any

import faiss
import numpy as np

from causpref.arrays import Floats, Rows
from causpref.checkpoint import Checkpoint
from causpref.eligibility import Eligibility
from causpref.index import (
    DEPTHS,
    KINDS,
    Index,
    IndexPlan,
    QueryKind,
    Tuning,
    flat_index,
    search_vector,
)
from causpref.pipeline import Pipeline
from causpref.profile import ProfileReader
from causpref.ranking import Ranker
from causpref.scorer import Query
from causpref_training.problem import Problem
from causpref_training.run import Run

MOST_FLAT = 10_000  # items; a larger catalogue gets inverted lists
_TARGET = 0.995  # recall of the exhaustive top ten
_QUERIES = 96  # of each kind to tune on, and as many again to measure with
_ITEMS_PER_CELL = 250
_MOST_CELLS = 2048
_OVERFETCH = (2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class _Sample:
    """Queries of one kind, as training users would send them."""

    queries: list[Query]
    vectors: Floats
    scores: Floats  # [queries, deepest]: the exact top by inner product
    rows: Rows


def with_index(checkpoint: Checkpoint, problem: Problem, run: Run) -> Checkpoint:
    """The checkpoint with indexes of the type that its size calls for, and their measured recall."""
    pipeline, rng = Pipeline(checkpoint), run.rng()
    items = pipeline.catalogue.trained
    cells = 0 if len(items) <= MOST_FLAT else min(len(items) // _ITEMS_PER_CELL + 100, _MOST_CELLS)
    indexes, tunings = {}, {}
    for n, name in enumerate(("main", "niche")):
        held = pipeline.indexed(name, items)
        samples = {kind: _sample(kind, problem, pipeline, held, rng) for kind in KINDS if KINDS[kind] == name}
        indexes[name] = (
            _inverted_lists(held, list(samples.values()), cells, rng) if cells else flat_index(held)
        )
        tunings |= {kind: _tune(kind, sample, indexes[name], pipeline) for kind, sample in samples.items()}
        run.report((n + 1) / 2)
    reached = {kind: tuning for kind, tuning in tunings.items() if tuning is not None}
    plan = IndexPlan(type="ivf" if cells else "flat", cells=cells, tuning=reached)
    manifest = checkpoint.manifest.model_copy(update={"index": plan})
    return replace(checkpoint, manifest=manifest, indexes=indexes if cells else {})


def _sample(
    kind: QueryKind, problem: Problem, pipeline: Pipeline, held: Floats, rng: np.random.Generator
) -> _Sample:
    reader, queries = ProfileReader(problem.schema), []
    for n, user in enumerate(rng.integers(problem.user_count, size=2 * _QUERIES).tolist()):
        features = {name: value for name, value in problem.features_of(user).items() if rng.random() > 0.1}
        if rng.random() < 0.5:
            features.pop(problem.schema.environment_name or "", None)
        with_history = kind == "history" or (kind == "niche" and n % 3 == 0)
        events = problem.events_of(user)
        history = events[: int(len(events) ** rng.random() + 0.5)].tolist() if with_history else []
        popularity = float(rng.choice([0, 0, 0.25, 0.6] if kind == "niche" else [1, 1, 1, 2]))
        queries.append(
            pipeline.user_tower.prefer(reader.read(features), history, pipeline.catalogue, popularity).query
        )
    vectors = np.array([search_vector(query.general, query.personal, query.popularity) for query in queries])
    return _Sample(
        queries, vectors, *faiss.knn(vectors, held, min(DEPTHS[-1], len(held)), faiss.METRIC_INNER_PRODUCT)
    )


def _inverted_lists(held: Floats, samples: list[_Sample], cells: int, rng: np.random.Generator) -> Any:
    """Cells of items that real queries score alike, finest where the winners are.

    Plain k-means would spend its cells on directions that no query has, and on items that none wants.
    """
    queries = np.vstack([sample.vectors[:_QUERIES] for sample in samples]).astype(np.float64)
    queries /= np.linalg.norm(queries, axis=1, keepdims=True).clip(1e-12)
    variances, directions = np.linalg.eigh(queries.T @ queries / len(queries))
    metric = (directions * np.sqrt(variances.clip(0) + 1e-3 * variances.mean() + 1e-12))[:, -48:].astype(
        np.float32
    )
    winners = np.unique(np.vstack([sample.rows[:_QUERIES, :400] for sample in samples]))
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


def _tune(kind: QueryKind, sample: _Sample, raw: Any, pipeline: Pipeline) -> Tuning | None:
    """The least search that reaches the target; None if none does, and every item must be scored."""
    catalogue, scorer = pipeline.catalogue, pipeline.scorer
    index, everything = Index(raw), Eligibility(catalogue.size, None, set(), None)
    tuning = Tuning()
    if isinstance(raw, faiss.IndexIVF):
        probes = [
            _probes(index, raw.nlist, sample.vectors[:_QUERIES], sample.scores[:_QUERIES], depth)
            for depth in DEPTHS
        ]
        tuning = Tuning(probes=tuple(probes))

    def tenth_best(query: Query) -> float:
        ranker = pipeline.ranker
        return ranker.score(query, ranker.retrieve(query, None, everything, 10), 10).scores[-1]

    def recall(tuning: Tuning, queries: list[Query], bars: list[float]) -> float:
        ranker = Ranker(catalogue, scorer, IndexPlan(tuning={kind: tuning}), {KINDS[kind]: index})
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
        bars = sample.scores[_QUERIES:, : min(10, catalogue.size)][:, -1].tolist()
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
