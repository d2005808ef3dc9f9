"""An index for the items posted since training, built by the process that serves them.

It has no users to learn from, so its cells are shaped and tuned on users drawn from the model's own schema.
"""

import numpy as np

from causpref.arrays import Floats
from causpref.data.columns import Value
from causpref.data.encoding import NumberEncoding, VectorEncoding
from causpref.data.history import History
from causpref.data.schema import Schema
from causpref.query import Query
from causpref.retrieval.index import KINDS, Index, IndexPlan, QueryKind, Searcher
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.base import Users
from causpref.scoring.terms.neumf import NeuMFTerm, SegmentIndex

_SHAPING = 200  # queries of each kind, to shape the cells
_TUNING = 96  # and to tune the search
_LONGEST = 50  # of their histories


def index_of(segment: Segment, term: NeuMFTerm, schema: Schema) -> SegmentIndex:
    from causpref.retrieval.inverted_lists import inverted_lists, tuned  # a trainer must never load FAISS

    rng = np.random.default_rng(0)
    indexes = dict[str, Searcher]()
    tunings = {}
    queries = {kind: _queries(kind, term, schema, rng) for kind in KINDS}
    for name in dict.fromkeys(KINDS.values()):
        kinds = [kind for kind in queries if KINDS[kind] == name]
        held = term.indexed(name, segment)
        shaping = np.vstack([queries[kind][:_SHAPING] for kind in kinds])
        raw = inverted_lists(held, shaping, rng, segment.start)
        indexes[name] = index = Index(raw)
        for kind in kinds:
            tunings[kind] = tuned(index, raw.nlist, held, queries[kind][_SHAPING:])
    return SegmentIndex(IndexPlan(type="ivf", tuning=tunings), indexes)


def _queries(kind: QueryKind, term: NeuMFTerm, schema: Schema, rng: np.random.Generator) -> Floats:
    confidence = term.catalogue.trained.confidence.astype(np.float64) + 1e-9
    vectors = []
    pasts = rng.choice(len(confidence), (_SHAPING + _TUNING, _LONGEST), p=confidence / confidence.sum())
    for n, past in enumerate(pasts):
        with_history = kind == "history" or (kind == "niche" and n % 3 == 0)
        history = History.liking(past[: int(_LONGEST ** rng.random()) if with_history else 0].tolist())
        popularity = float(rng.choice([0, 0, 0.25, 0.6] if kind == "niche" else [1, 1, 1, 2]))
        environment = None
        if schema.environment is not None and rng.random() < 0.5:
            environment = int(rng.integers(len(schema.environment.values)))
        users = Users(Query(popularity=popularity), _features(schema, rng), environment, [history])
        vectors.append(term.scores(users).search_vectors())
    return np.vstack(vectors)


def _features(schema: Schema, rng: np.random.Generator) -> dict[str, Value]:
    """A made-up user. Each feature is drawn by itself, as training saw it, and is left out now and then."""
    features: dict[str, Value] = {}
    for encoding in schema.users:
        if rng.random() < 0.1:
            continue
        if isinstance(encoding, NumberEncoding):  # its knots are quantiles
            knots = encoding.knots
            features[encoding.name] = float(
                np.interp(rng.random() * (len(knots) - 1), range(len(knots)), knots)
            )
        elif isinstance(encoding, VectorEncoding):
            move = rng.normal(0, encoding.scale, encoding.width) @ np.array(encoding.directions)
            features[encoding.name] = (encoding.mean + move).tolist()
        else:
            shares = np.array(encoding.shares)
            features[encoding.name] = encoding.values[rng.choice(len(shares), p=shares / shares.sum())]
    return features
