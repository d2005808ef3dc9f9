"""Items by id or label, for a search box."""

import numpy as np
import polars as pl

from causpref.responses import NamedItem
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.segment import Segment


def search_items(catalogue: Catalogue, text: str, limit: int) -> list[NamedItem]:
    """The listed items that hold every word, in any case. Whole matches come first, then starts."""
    closeness = np.concatenate([_closeness(segment, catalogue.label, text) for segment in catalogue.segments])
    rows = np.flatnonzero(closeness if catalogue.listed is None else closeness * catalogue.listed)
    rows = rows[np.lexsort((catalogue.id_order(rows), -catalogue.confidence(rows), -closeness[rows]))[:limit]]
    labels = catalogue.values(catalogue.label, rows)
    return [NamedItem(item_id=i, label=label) for i, label in zip(catalogue.ids(rows), labels, strict=True)]


def _closeness(segment: Segment, label: str | None, text: str) -> np.ndarray:
    names = pl.DataFrame({"id": segment.table["item_id"]})
    if label in segment.table.columns:
        names = names.with_columns(label=segment.table.get_column(label).cast(pl.String, strict=False))

    def holds(pattern: str) -> pl.Expr:
        return pl.any_horizontal(pl.all().str.contains(f"(?i){pattern}")).fill_null(False)

    whole = pl.escape_regex(text.strip())
    has_words = pl.all_horizontal(holds(pl.escape_regex(word)) for word in text.split() or [""])
    grades = has_words, holds(f"^{whole}"), holds(f"^{whole}$")
    return names.select(pl.sum_horizontal(grade.cast(pl.Int8) for grade in grades)).to_series().to_numpy()
