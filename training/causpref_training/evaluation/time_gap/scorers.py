"""The models that the time-gap evaluation compares, and the ranks they give to what really came next."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from causpref.arrays import Floats, Rows
from causpref.scoring.sequence import SequenceReader
from causpref_training.sequences.histories import Histories

CELLS_AT_ONCE = 2**21

# Events [n] to scores [n, items], each from what came before the event alone.
NextScorer = Callable[[Histories, Rows], Floats]


def popularity(training: Histories) -> NextScorer:
    counts = training.item_counts.astype(np.float32)
    return lambda _, events: np.tile(counts, (len(events), 1))


def markov_chain(training: Histories) -> NextScorer:
    """How often each item followed the latest one. Popularity breaks ties."""
    follows_on = np.diff(training.users_of(np.arange(len(training.items)))) == 0
    pairs = (training.items[:-1][follows_on], training.items[1:][follows_on])
    followers = sp.csr_array((np.ones(len(pairs[0]), np.float32), pairs), shape=(training.catalogue,) * 2)
    counts = training.item_counts
    tie_break = (counts / (counts.max() + 1)).astype(np.float32)

    def score(histories: Histories, events: Rows) -> Floats:
        return np.asarray(followers[histories.items[events - 1]].toarray() + tie_break, np.float32)

    return score


def served(reader: SequenceReader, item_vectors: Floats) -> NextScorer:
    """CaseQ, through the reader that answers requests."""

    def score(histories: Histories, events: Rows) -> Floats:
        firsts = np.maximum(histories.indptr[histories.users_of(events)], events - reader.settings.window)
        pasts = (
            item_vectors[histories.items[first:event]] for first, event in zip(firsts, events, strict=True)
        )
        return np.stack([reader.read(past).state for past in pasts]) @ item_vectors.T

    return score


def ranks(scorer: NextScorer, histories: Histories, events: Rows, *, exclude_seen: bool) -> Floats:
    """The rank of each event's item in the whole catalogue, from 0. Ties count half; inf if excluded."""
    size = max(CELLS_AT_ONCE // histories.catalogue, 1)
    found = []
    for part in np.split(events, range(size, len(events), size)):
        scores = scorer(histories, part)
        if exclude_seen:
            scores[histories.seen_before(part, np.arange(histories.catalogue))] = -np.inf
        true = scores[np.arange(len(part)), histories.items[part]][:, None]
        positions = (scores > true).sum(1) + ((scores == true).sum(1) - 1) / 2
        found.append(np.where(np.isfinite(true[:, 0]), positions, np.inf))
    return np.concatenate(found)
