"""Choosing a checkpoint's indexes. This process holds torch, so it leaves FAISS to a child."""

import pickle
import subprocess
import sys
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.checkpoint import Checkpoint
from causpref.data.history import History
from causpref.data.profile import ProfileReader
from causpref.errors import TrainingError
from causpref.pipeline import Pipeline
from causpref.query import Query
from causpref.retrieval.index import KINDS, IndexPlan, QueryKind, Tuning
from causpref.scoring.terms.base import Users
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run
from causpref_training.indexing.tuning import QUERIES, Samples, tune

MOST_FLAT = 10_000  # items; a larger catalogue gets inverted lists
_SHAPING_QUERIES = 1000  # of each kind, to find the winners


def with_index(checkpoint: Checkpoint, data: Interactions, run: Run) -> Checkpoint:
    """The checkpoint with indexes of the type that its size calls for, and their measured recall."""
    checkpoint = checkpoint.without_index()
    rng = run.rng()

    def sample(count: int) -> Samples:
        return {kind: _users(kind, data, count, rng) for kind in KINDS}

    if checkpoint.items.height > MOST_FLAT:
        return checkpoint.with_index(
            *_in_child(checkpoint, sample(_SHAPING_QUERIES), sample(2 * QUERIES), rng)
        )
    pipeline = Pipeline(checkpoint)
    if any(term.IS_SHARED for term in pipeline.terms):  # then every request has a second term, and is scanned
        return checkpoint
    tunings = {}
    for kind, users in sample(2 * QUERIES).items():
        scan = _Scan(pipeline.neumf.indexed(KINDS[kind], pipeline.catalogue.trained))
        if tuning := tune(kind, users, pipeline, scan, Tuning()):
            tunings[kind] = tuning
    return checkpoint.with_index(IndexPlan(tuning=tunings), {})


@dataclass(frozen=True)
class _Scan:
    """What a flat index would return."""

    held: Floats

    def search(self, queries: Floats, depth: int, tuning: Tuning) -> tuple[Floats, Rows]:
        scores = queries @ self.held.T
        rows = np.argsort(-scores)[:, :depth]
        return np.take_along_axis(scores, rows, 1), rows


def _in_child(*arguments: object) -> tuple[IndexPlan, dict[str, bytes]]:
    """Not by `multiprocessing`, whose child would import the caller's script again, and torch with it."""
    command = [sys.executable, "-P", "-m", "causpref_training.indexing.inverted_lists"]
    child = subprocess.run(command, input=pickle.dumps(arguments, 5), stdout=subprocess.PIPE, check=False)
    if child.returncode:
        raise TrainingError(
            f"The index builder ended with status {child.returncode}, so no model was written. "
            "If it printed no error it probably ran out of memory: free some, and train again."
        )
    built: tuple[IndexPlan, dict[str, bytes]] = pickle.loads(child.stdout)
    return built


def _users(kind: QueryKind, data: Interactions, count: int, rng: np.random.Generator) -> list[Users]:
    """Training users, one by one, with a feature left out now and then."""
    reader = ProfileReader(data.schema)
    users = []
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
