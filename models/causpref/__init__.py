"""Recommendations for users never seen before, each with its causal parents.

The names exported here are the public API; the modules beneath may change.
"""

from typing import TYPE_CHECKING

from causpref.errors import CausPrefError, CheckpointError, DataError, QueryError, TrainingError

if TYPE_CHECKING:
    from causpref.recommender import Recommender

__all__ = ["CausPrefError", "CheckpointError", "DataError", "QueryError", "Recommender", "TrainingError"]


def __getattr__(name: str) -> object:
    """FAISS loads only when a Recommender is asked for, so the command line starts quickly."""
    if name == "Recommender":
        from causpref.recommender import Recommender

        return Recommender
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
