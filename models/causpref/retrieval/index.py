"""FAISS indexes over the item tower's vectors, searched by inner product with the user tower's.

FAISS is imported only where an index is opened. On macOS it and torch each bring an OpenMP runtime, and a
process that starts both aborts.
"""

import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict

from causpref.arrays import Floats, Rows
from causpref.errors import CheckpointError

TARGET = 0.995  # the recall that a search is tuned to
DEPTHS = (16, 128, 2048)  # the list lengths that are tuned; the last is also the most a GPU returns
QueryKind = Literal["features", "history", "niche"]  # niche: popularity below 1
KINDS: dict[QueryKind, str] = {
    "features": "main",
    "history": "main",
    "niche": "niche",
}  # and the index of each
_GPU_LOCK = threading.RLock()  # the shared resources take one call at a time


class Tuning(BaseModel):
    """How hard to search for one kind of query, and the recall of the top ten that this gave."""

    model_config = ConfigDict(frozen=True)

    overfetch: float = 1.0  # candidates for each item wanted; above 1 when the MLP branch reorders them
    probes: tuple[int, ...] = ()  # cells to visit for each of DEPTHS; none in a flat index
    recall: float = 1.0

    @cached_property
    def for_bound_only(self) -> "Tuning":
        """Enough to find about the best score, which lies in one of the first cells."""
        return Tuning(probes=tuple(probes // 8 + 2 for probes in self.probes))


class IndexPlan(BaseModel):
    model_config = ConfigDict(frozen=True)

    type: Literal["flat", "ivf"] = "flat"
    cells: int = 0
    tuning: dict[QueryKind, Tuning] = {}  # a kind that is absent is scored exhaustively


class Searcher(Protocol):
    def search(self, queries: Floats, depth: int, tuning: Tuning) -> tuple[Floats, Rows]: ...


def flat_index(vectors: Floats) -> Any:
    import faiss

    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index


def stored_index(source: bytes | Path) -> Any:
    """A file is mapped into memory, so that workers share it."""
    import faiss

    if isinstance(source, bytes):
        return faiss.deserialize_index(np.frombuffer(source, np.uint8))
    try:
        return faiss.read_index(str(source), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)
    except RuntimeError as error:
        raise CheckpointError(f"FAISS cannot read {source}: {error}. Upgrade it, or train again.") from None


@cache
def _gpu_resources() -> Any:
    """One set for the process: each reserves up to 1.5 GiB of the device."""
    import faiss

    return faiss.StandardGpuResources()


class Index:
    """One FAISS index, moved to the GPU if FAISS has one.

    Filters are applied to what a search returns, never inside it: a GPU index ignores selectors.
    """

    _lock: AbstractContextManager[object] = nullcontext()

    def __init__(self, index: Any) -> None:
        import faiss

        self._index = index
        self._parameters: dict[int, Any] = {}
        if faiss.get_num_gpus() > 0:
            self._lock = _GPU_LOCK
            with self._lock:
                self._index = faiss.index_cpu_to_gpu(_gpu_resources(), 0, index)

    def __del__(self) -> None:
        with self._lock:  # freeing a GPU index uses the resources too
            self._index = None

    def search(self, queries: Floats, depth: int, tuning: Tuning) -> tuple[Floats, Rows]:
        """Scores and rows [queries, depth], best first, padded with row -1."""
        parameters = self._probing(tuning, depth) if tuning.probes else None
        with self._lock:
            scores, rows = self._index.search(queries, depth, params=parameters)
        return scores, rows

    def _probing(self, tuning: Tuning, depth: int) -> Any:
        probes = tuning.probes[(depth > DEPTHS[0]) + (depth > DEPTHS[1])]
        if probes not in self._parameters:
            import faiss

            self._parameters[probes] = faiss.SearchParametersIVF(nprobe=probes)
        return self._parameters[probes]
