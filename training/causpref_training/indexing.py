"""Building the FAISS indexes, and tuning them against the real scorer."""

import math
from dataclasses import replace
from typing import Any

import faiss
import numpy as np

from causpref.arrays import Floats, Rows
from causpref.checkpoint import Checkpoint
from causpref.data.history import History
from causpref.data.profile import ProfileReader
from causpref.pipeline import Pipeline
from causpref.query import Query
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.index import DEPTHS, KINDS, Index, IndexPlan, QueryKind, Tuning, flat_index
from causpref.scoring.terms.base import Users
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run

MOST_FLAT = 10_000  # items; a larger catalogue gets inverted lists
_TARGET = 0.995  # recall of the exhaustive top ten
_QUERIES = 96  # of each kind to tune on, and as many again to measure with
_SHAPING_QUERIES = 1000  # of each kind, to find the winners
_WINNERS = 100  # of one query
_WINNERS_PER_CELL, _ITEMS_PER_CELL = 32, 250
_MOST_CELLS = 1024  # of each of those two sorts
_OVERFETCH = (2, 4, 8, 16, 32, 64, 128)


def with_index(checkpoint: Checkpoint, data: Interactions, run: Run) -> Checkpoint:
    """The checkpoint with indexes of the type that its size calls for, and their measured recall."""
    pipeline, rng = Pipeline(checkpoint), run.rng()
    items = pipeline.catalogue.trained
    flat, indexes = len(items) <= MOST_FLAT, {}
    if flat and pipeline.terms:  # a scan is then quicker than gathering each term's candidates
        return checkpoint
    tunings: dict[QueryKind, Tuning | None] = {}
    for n, name in enumerate(("main", "niche")):
        held, kinds = pipeline.neumf.indexed(name, items), [kind for kind in KINDS if KINDS[kind] == name]
        if flat:
            indexes[name] = flat_index(held)
        else:
            shaping = [_vectors(pipeline, _users(kind, data, _SHAPING_QUERIES, rng)) for kind in kinds]
            indexes[name] = _inverted_lists(held, np.vstack(shaping), rng)
        for kind in kinds:
            tunings[kind] = _tune(kind, _users(kind, data, 2 * _QUERIES, rng), held, indexes[name], pipeline)
        run.report((n + 1) / 2)
    reached = {kind: tuning for kind, tuning in tunings.items() if tuning is not None}
    plan = (
        IndexPlan(tuning=reached)
        if flat
        else IndexPlan(type="ivf", cells=indexes["main"].nlist, tuning=reached)
    )
    manifest = checkpoint.manifest.model_copy(update={"index": plan})
    return replace(checkpoint, manifest=manifest, indexes={} if flat else indexes)


def _users(kind: QueryKind, data: Interactions, count: int, rng: np.random.Generator) -> list[Users]:
    """Training users, one by one, with a feature left out now and then."""
    reader, users = ProfileReader(data.schema), []
    for n, user in enumerate(rng.integers(data.user_count, size=count).tolist()):
        features = {name: value for name, value in data.features_of(user).items() if rng.random() > 0.1}
        if rng.random() < 0.5:
            features.pop(data.schema.environment_name or "", None)
        with_history = kind == "history" or (kind == "niche" and n % 3 == 0)
        events = data.events_of(user)
        history = events[: int(len(events) ** rng.random() + 0.5)].tolist() if with_history else []
        popularity = float(rng.choice([0, 0, 0.25, 0.6] if kind == "niche" else [1, 1, 1, 2]))
        profile = reader.read(features)
        users.append(
            Users(
                Query(popularity=popularity), profile.values, profile.environment, [History.liking(history)]
            )
        )
    return users


def _vectors(pipeline: Pipeline, users: list[Users]) -> Floats:
    return np.vstack([pipeline.neumf.scores(user).search_vectors() for user in users])


def _inverted_lists(held: Floats, queries: Floats, rng: np.random.Generator) -> Any:
    """Cells of items that real queries score alike. The items that win queries get small cells of their own.

    Plain k-means would spend its cells on directions that no query has and on items that none wants,
    and would hide each winner behind the mean of its cell.
    """
    wins = np.zeros(len(held), bool)
    wins[faiss.knn(queries, held, _WINNERS, faiss.METRIC_INNER_PRODUCT)[1]] = True
    directions = queries / np.linalg.norm(queries, axis=1, keepdims=True).clip(1e-12)
    variances, axes = np.linalg.eigh(directions.T.astype(np.float64) @ directions / len(queries))
    metric = (axes * np.sqrt(variances.clip(0) + 1e-3 * variances.mean() + 1e-12))[:, -32:].astype(np.float32)
    points, cell_of_item = held @ metric, np.zeros(len(held), np.int64)
    for part, size, first in ((wins, _WINNERS_PER_CELL, 0), (~wins, _ITEMS_PER_CELL, _MOST_CELLS)):
        if part.any():
            cell_of_item[part] = first + _cluster(points[part], size, rng)
    _, cell_of_item, sizes = np.unique(cell_of_item, return_inverse=True, return_counts=True)
    centroids = np.column_stack([np.bincount(cell_of_item, column) / sizes for column in held.T])
    index = faiss.IndexIVFFlat(
        flat_index(centroids.astype(np.float32)), held.shape[1], len(sizes), faiss.METRIC_INNER_PRODUCT
    )
    index.add_core(len(held), faiss.swig_ptr(held), None, faiss.swig_ptr(cell_of_item))
    return index


def _cluster(points: Floats, size: int, rng: np.random.Generator) -> Rows:
    cells, seed = min(len(points) // size + 1, _MOST_CELLS), int(rng.integers(2**31))
    kmeans = faiss.Kmeans(
        points.shape[1], cells, niter=8, seed=seed, min_points_per_centroid=1, max_points_per_centroid=40
    )
    kmeans.train(points)
    nearest: Rows = kmeans.index.search(points, 1)[1][:, 0]
    return nearest


def _tune(kind: QueryKind, users: list[Users], held: Floats, raw: Any, pipeline: Pipeline) -> Tuning | None:
    """The least search that reaches the target; None if none does, and every item must be scored."""
    vectors, everything = _vectors(pipeline, users), Eligibility(len(held), None, None, {})
    exact, _ = faiss.knn(vectors, held, min(DEPTHS[-1], len(held)), faiss.METRIC_INNER_PRODUCT)
    index, tuning = Index(raw), Tuning()
    if isinstance(raw, faiss.IndexIVF):
        tuning = Tuning(probes=tuple(_probes(index, raw.nlist, vectors[:_QUERIES], exact, d) for d in DEPTHS))

    def top_ten(tuning: Tuning | None, some: slice) -> Floats:
        plan = IndexPlan(tuning={kind: tuning} if tuning else {})
        term = replace(pipeline.neumf, plan=plan, indexes={KINDS[kind]: index})
        rankings = (pipeline.ranker.top(term.scores(user), tuning, everything, 11) for user in users[some])
        return np.vstack([ranking.scores[:, :10] for ranking in rankings])

    # Without the MLP branch the inner product is the whole scorer.
    best = top_ten(None, slice(None)) if pipeline.neumf.network.has_mlp else exact[:, :10]

    def recall(tuning: Tuning, some: slice) -> float:
        return float(np.mean(top_ten(tuning, some) >= best[some, -1:] - 1e-4))

    if pipeline.neumf.network.has_mlp:
        wider = (tuning.model_copy(update={"overfetch": float(factor)}) for factor in _OVERFETCH)
        enough = next((option for option in wider if recall(option, slice(_QUERIES)) >= _TARGET), None)
        if enough is None:
            return None
        tuning = enough
    return tuning.model_copy(update={"recall": round(recall(tuning, slice(_QUERIES, None)), 4)})


def _probes(index: Index, cells: int, queries: Floats, exact_scores: Floats, depth: int) -> int:
    queries = queries[: max(20_000 // depth, 24)]  # a long list says more, and costs more
    bars = exact_scores[: len(queries), depth - 1 : depth]
    bars = bars - 1e-5 * np.abs(bars).clip(1)
    probes = 2
    while probes < cells:
        scores, _ = index.search(queries, depth, Tuning(probes=(probes,) * len(DEPTHS)))
        if np.mean(scores >= bars) >= _TARGET:
            break
        probes = math.ceil(probes * 1.4)
    return min(math.ceil(probes * 1.2), cells)  # a margin for the queries that the sample lacks
