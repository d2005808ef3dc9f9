"""IVF indexes whose cells follow the queries that they will be asked. Importing this loads FAISS."""

import math
from typing import Any

import faiss
import numpy as np

from causpref.arrays import Floats, Rows
from causpref.retrieval.index import DEPTHS, TARGET, Index, Tuning, flat_index

_WINNERS = 100  # of one query
_WINNERS_PER_CELL = 32
_ITEMS_PER_CELL = 250
_MOST_CELLS = 1024  # of each of those two sorts


def inverted_lists(held: Floats, queries: Floats, rng: np.random.Generator, first_row: int = 0) -> Any:
    """Cells of items that real queries score alike. The items that win queries get small cells of their own.

    Plain k-means would spend its cells on directions that no query has and on items that none wants,
    and would hide each winner behind the mean of its cell.
    """
    wins = np.zeros(len(held), bool)
    wins[faiss.knn(queries, held, _WINNERS, faiss.METRIC_INNER_PRODUCT)[1]] = True
    directions = queries / np.linalg.norm(queries, axis=1, keepdims=True).clip(1e-12)
    variances, axes = np.linalg.eigh(directions.T.astype(np.float64) @ directions / len(queries))
    metric = (axes * np.sqrt(variances.clip(0) + 1e-3 * variances.mean() + 1e-12))[:, -32:].astype(np.float32)
    points = held @ metric
    cell_of_item = np.zeros(len(held), np.int64)
    for part, size, first in ((wins, _WINNERS_PER_CELL, 0), (~wins, _ITEMS_PER_CELL, _MOST_CELLS)):
        if part.any():
            cell_of_item[part] = first + _cluster(points[part], size, rng)
    _, cell_of_item, sizes = np.unique(cell_of_item, return_inverse=True, return_counts=True)
    centroids = np.column_stack([np.bincount(cell_of_item, column) / sizes for column in held.T])
    index = faiss.IndexIVFFlat(
        flat_index(centroids.astype(np.float32)), held.shape[1], len(sizes), faiss.METRIC_INNER_PRODUCT
    )
    rows = np.arange(first_row, first_row + len(held), dtype=np.int64)
    index.add_core(len(held), faiss.swig_ptr(held), faiss.swig_ptr(rows), faiss.swig_ptr(cell_of_item))
    return index


def _cluster(points: Floats, size: int, rng: np.random.Generator) -> Rows:
    cells = min(len(points) // size + 1, _MOST_CELLS)
    seed = int(rng.integers(2**31))
    kmeans = faiss.Kmeans(
        points.shape[1], cells, niter=8, seed=seed, min_points_per_centroid=1, max_points_per_centroid=40
    )
    kmeans.train(points)
    nearest: Rows = kmeans.index.search(points, 1)[1][:, 0]
    return nearest


def tuned(index: Index, cells: int, held: Floats, queries: Floats) -> Tuning:
    """How many cells such queries must visit."""
    exact, _ = faiss.knn(queries, held, min(DEPTHS[-1], len(held)), faiss.METRIC_INNER_PRODUCT)
    return Tuning(
        probes=tuple(_probes(index, cells, queries, exact, min(depth, len(held))) for depth in DEPTHS)
    )


def _probes(index: Index, cells: int, queries: Floats, exact_scores: Floats, depth: int) -> int:
    queries = queries[: max(20_000 // depth, 24)]  # a long list says more, and costs more
    bars = exact_scores[: len(queries), depth - 1 : depth]
    bars = bars - 1e-5 * np.abs(bars).clip(1)
    probes = 2
    while probes < cells:
        scores, _ = index.search(queries, depth, Tuning(probes=(probes,) * len(DEPTHS)))
        if np.mean(scores >= bars) >= TARGET:
            break
        probes = math.ceil(probes * 1.4)
    return min(math.ceil(probes * 1.2), cells)  # a margin for the queries that the sample lacks
