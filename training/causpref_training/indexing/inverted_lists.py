"""Building a large catalogue's indexes. It runs as a program of its own, and must never import torch."""

import pickle
import sys

import faiss
import numpy as np

from causpref.arrays import Floats
from causpref.checkpoint import Checkpoint
from causpref.pipeline import Pipeline
from causpref.retrieval.index import KINDS, Index, IndexPlan
from causpref.retrieval.inverted_lists import inverted_lists, tuned
from causpref.scoring.terms.base import Users
from causpref_training.indexing.tuning import QUERIES, Samples, tune


def build(
    checkpoint: Checkpoint, shaping: Samples, testing: Samples, rng: np.random.Generator
) -> tuple[IndexPlan, dict[str, bytes]]:
    pipeline = Pipeline(checkpoint)
    tunings = {}
    cells = {}
    stored = {}
    for name in ("main", "niche"):
        held = pipeline.neumf.indexed(name, pipeline.catalogue.trained)
        kinds = [kind for kind in KINDS if KINDS[kind] == name]
        raw = inverted_lists(held, np.vstack([_vectors(pipeline, shaping[kind]) for kind in kinds]), rng)
        index = Index(raw)
        cells[name] = raw.nlist
        stored[name] = faiss.serialize_index(raw).tobytes()
        for kind in kinds:
            probing = tuned(index, raw.nlist, held, _vectors(pipeline, testing[kind][:QUERIES]))
            if tuning := tune(kind, testing[kind], pipeline, index, probing):
                tunings[kind] = tuning
    return IndexPlan(type="ivf", cells=cells["main"], tuning=tunings), stored


def _vectors(pipeline: Pipeline, users: list[Users]) -> Floats:
    return np.vstack([pipeline.neumf.scores(user).search_vectors() for user in users])


if __name__ == "__main__":
    pickle.dump(build(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
