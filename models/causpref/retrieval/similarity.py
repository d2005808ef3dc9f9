"""Items like a given one: the cosine between their vectors, leaving out the item bias."""

import numpy as np

from causpref.arrays import DECIMALS
from causpref.responses import ScoredItem
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility


def most_similar(catalogue: Catalogue, row: int, eligible: Eligibility, k: int) -> list[ScoredItem]:
    target = catalogue.vectors(np.array([row]))[0].astype(np.float32)
    target[-1] = 0
    target /= max(float(np.linalg.norm(target)), 1e-12)
    cosines = np.concatenate(
        [part.vectors @ target / part.lengths for part in (catalogue.trained, catalogue.posted)]
    )
    rows = eligible.rows()
    rows = rows[rows != row]
    scores = cosines[rows].astype(np.float64).round(DECIMALS - 1)
    if len(rows) > k:
        last = np.partition(scores, -k)[-k]
        tied = np.flatnonzero(scores == last)  # each segment is in the order of its ids
        posted = rows[tied] >= catalogue.split
        near = np.r_[np.flatnonzero(scores > last), tied[~posted][:k], tied[posted][:k]]
        rows, scores = rows[near], scores[near]
    found = zip(catalogue.ids(rows), catalogue.values(catalogue.label, rows), scores.tolist(), strict=True)
    items = [ScoredItem(item_id=item, label=label, score=score) for item, label, score in found]
    return sorted(items, key=lambda item: (-item["score"], item["item_id"]))[:k]
