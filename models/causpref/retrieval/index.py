"""FAISS indexes over the item tower's vectors, searched by inner product with the user tower's.

FAISS is imported only where an index is opened. On macOS it and torch each bring an OpenMP runtime, and a
process that starts both aborts.
"""

import logging
import subprocess
import sys
import threading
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
# The index that answers each kind of query.
KINDS: dict[QueryKind, str] = {"features": "main", "history": "main", "niche": "niche"}
_GPU_LOCK = threading.RLock()  # the shared resources take one call at a time
_GPU_TRIAL = """
import faiss, numpy
vectors = numpy.eye(8, dtype="float32")
index = faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, faiss.IndexFlatIP(8))
index.add(vectors)
assert index.search(vectors, 1)[1].ravel().tolist() == list(range(8)), "its answers are wrong"
"""
_GPU_TRIAL_SECONDS = 60

log = logging.getLogger(__name__)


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
def gpu_passes_trial() -> bool:
    """Whether a small search works on the GPU. It runs in a child, as FAISS aborts on CUDA's errors."""
    try:
        trial = subprocess.run(
            [sys.executable, "-c", _GPU_TRIAL],
            capture_output=True,
            text=True,
            check=False,
            timeout=_GPU_TRIAL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        _warn_of_gpu(error)
        return False
    if trial.returncode != 0:
        _warn_of_gpu(trial.stderr.strip().rpartition("\n")[2] or f"exit status {trial.returncode}")
    return trial.returncode == 0


@cache
def gpu_resources() -> Any:
    """One set for the process, since each reserves up to 1.5 GiB of the device."""
    import faiss

    return faiss.StandardGpuResources()


def _warn_of_gpu(cause: object) -> None:
    log.warning(
        "FAISS cannot use the GPU (%s), so it searches on the CPU. Check the driver and the device's free "
        "memory, or set CUDA_VISIBLE_DEVICES to nothing.",
        cause,
    )


class Index:
    """One FAISS index. A copy on the GPU is searched instead if there is one, and for as long as it works.

    Filters are applied to what a search returns, never inside it: a GPU index ignores selectors.
    """

    _on_gpu: Any = None

    def __init__(self, index: Any) -> None:
        import faiss

        self._index = index
        self._parameters: dict[int, Any] = {}
        if faiss.get_num_gpus() > 0 and gpu_passes_trial():
            with _GPU_LOCK:
                try:
                    self._on_gpu = faiss.index_cpu_to_gpu(gpu_resources(), 0, index)
                except RuntimeError as error:
                    _warn_of_gpu(error)

    def __del__(self) -> None:
        if self._on_gpu is not None:
            with _GPU_LOCK:  # freeing a GPU index uses the resources too
                self._on_gpu = None

    def search(self, queries: Floats, depth: int, tuning: Tuning) -> tuple[Floats, Rows]:
        """Scores and rows [queries, depth], best first, padded with row -1."""
        parameters = self._probing(tuning, depth) if tuning.probes else None
        found = None if self._on_gpu is None else self._search_on_gpu(queries, depth, parameters)
        scores, rows = found or self._index.search(queries, depth, params=parameters)
        return scores, rows

    def _search_on_gpu(self, queries: Floats, depth: int, parameters: Any) -> Any:
        """None if the GPU has failed, now or in another thread."""
        with _GPU_LOCK:
            if self._on_gpu is not None:
                try:
                    return self._on_gpu.search(queries, depth, params=parameters)
                except RuntimeError as error:
                    _warn_of_gpu(error)
                    self._on_gpu = None
        return None

    def _probing(self, tuning: Tuning, depth: int) -> Any:
        probes = tuning.probes[(depth > DEPTHS[0]) + (depth > DEPTHS[1])]
        if probes not in self._parameters:
            import faiss

            self._parameters[probes] = faiss.SearchParametersIVF(nprobe=probes)
        return self._parameters[probes]
