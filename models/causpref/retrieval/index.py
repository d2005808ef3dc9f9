"""FAISS indexes over the item tower's vectors, searched by inner product with the user tower's."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import faiss
from pydantic import BaseModel, ConfigDict

from causpref.arrays import Floats, Rows

DEPTHS = (16, 128, 2048)  # the list lengths that are tuned; the last is also the most a GPU returns
QueryKind = Literal["features", "history", "niche"]  # niche: popularity below 1
KINDS: dict[QueryKind, str] = {
    "features": "main",
    "history": "main",
    "niche": "niche",
}  # and the index of each


class Tuning(BaseModel):
    """How hard to search for one kind of query, and the recall of the top ten that this gave."""

    model_config = ConfigDict(frozen=True)

    overfetch: float = 1.0  # candidates for each item wanted; above 1 when the MLP branch reorders them
    probes: tuple[int, ...] = ()  # cells to visit for each of DEPTHS; none in a flat index
    recall: float = 1.0


class IndexPlan(BaseModel):
    model_config = ConfigDict(frozen=True)

    type: Literal["flat", "ivf"] = "flat"
    cells: int = 0
    tuning: dict[QueryKind, Tuning] = {}  # a kind that is absent is scored exhaustively


def flat_index(vectors: Floats) -> Any:
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index


class Index:
    """One FAISS index, moved to the GPU if FAISS has one.

    Filters are applied to what a search returns, never inside it: a GPU index ignores selectors.
    """

    def __init__(self, index: Any) -> None:
        self._index = index
        self._lock: AbstractContextManager[object] = nullcontext()
        self._parameters: dict[int, Any] = {}
        if faiss.get_num_gpus() > 0:
            self._resources = faiss.StandardGpuResources()
            self._index = faiss.index_cpu_to_gpu(self._resources, 0, index)
            self._lock = threading.Lock()  # a GPU index takes one search at a time

    def search(self, queries: Floats, depth: int, tuning: Tuning) -> tuple[Floats, Rows]:
        """Scores and rows [queries, depth], best first, padded with row -1."""
        parameters = self._probing(tuning, depth) if tuning.probes else None
        with self._lock:
            scores, rows = self._index.search(queries, depth, params=parameters)
        return scores, rows

    def _probing(self, tuning: Tuning, depth: int) -> Any:
        probes = tuning.probes[(depth > DEPTHS[0]) + (depth > DEPTHS[1])]
        if probes not in self._parameters:
            self._parameters[probes] = faiss.SearchParametersIVF(nprobe=probes)
        return self._parameters[probes]
