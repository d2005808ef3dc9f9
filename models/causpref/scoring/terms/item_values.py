"""Which values each item has in one column, or which words, as sparse matrices over shared codes."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from causpref.arrays import Floats, Rows, compact
from causpref.data.cleaning import category_key
from causpref.retrieval.segment import Segment

_COMMON = 0.5  # a value that a greater share of the items has says nothing of them


class ItemValues:
    """Of one segment. Its codes go on from those of the `earlier` one, so a new value can match too.

    With no `column`, the values are the words of the model's vocabulary. Nothing is read until it is needed.
    """

    def __init__(self, segment: Segment, column: str | None, earlier: "ItemValues | None") -> None:
        self.segment = segment
        self.earlier = earlier
        self._column = column

    @cached_property
    def _coded(self) -> tuple[sparse.csr_array, dict[str, int]]:
        """The matrix, and the codes of the values that no earlier segment has."""
        if self._column is None:
            return unit_rows(self.segment.traits.words), {}
        known = []
        earlier = self.earlier
        while earlier is not None:
            known.append(earlier._coded[1])
            earlier = earlier.earlier
        values = self.segment.table.get_column(self._column, default=pl.Series([None] * len(self.segment)))
        return value_matrix(values, *known)

    @property
    def matrix(self) -> sparse.csr_array:
        """[items, values], with rows of length 1."""
        return self._coded[0]

    @cached_property
    def scored(self) -> sparse.csr_array:
        """The matrix without new items' words. Those are left to the words term, which is fitted to them."""
        if self._column is not None or self.earlier is None:
            return self.matrix
        trained = self.earlier.earlier or self.earlier
        is_trained = self.segment.serials < len(trained.segment)
        scored = compact(self.matrix.multiply(is_trained[:, None]))
        scored.eliminate_zeros()
        return scored

    @cached_property
    def holders(self) -> sparse.csr_array:
        """[values, items]: `scored`, by value."""
        return compact(self.scored.T)

    @cached_property
    def most_values(self) -> int:
        """Of any one item."""
        return int(np.diff(self.matrix.indptr).max(initial=0))

    @cached_property
    def only_codes(self) -> Rows:
        """[items]: each one's code, or -1, if no item has several values."""
        codes = np.full(len(self.segment), -1)
        codes[np.diff(self.matrix.indptr) > 0] = self.matrix.indices
        return codes

    @cached_property
    def rarities(self) -> Floats:
        """[values + 1]: how much it says of two items that both have a value. The last is any new value's."""
        return rarities(self.matrix)


def value_matrix(values: pl.Series, *known: Mapping[str, int]) -> tuple[sparse.csr_array, dict[str, int]]:
    """[rows, values] for a column of categories or lists, and the codes that it has added to the `known`."""
    cells = pl.DataFrame({"value": values}).with_row_index()
    if isinstance(values.dtype, pl.List):
        cells = cells.explode("value")
    cells = cells.drop_nulls().cast({"value": pl.String})
    spellings = cells["value"].unique(maintain_order=True)
    first_new = sum(map(len, known))
    added: dict[str, int] = {}
    codes = []
    for key in map(category_key, spellings):
        code = next((earlier[key] for earlier in known if key in earlier), None)
        codes.append(added.setdefault(key, first_new + len(added)) if code is None else code)
    columns = cells["value"].replace_strict(spellings, codes, return_dtype=pl.Int64).to_numpy()
    entries = np.ones(cells.height), (cells["index"].to_numpy().astype(np.int64), columns.astype(np.int64))
    return unit_rows(sparse.csr_array(entries, (len(values), first_new + len(added)))), added


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """The same entries, equal within each row, and with rows of length 1."""
    counts = np.diff(matrix.indptr)
    data = np.repeat(1 / np.sqrt(np.maximum(counts, 1)), counts)
    return compact(sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape))


def rarities(matrix: sparse.csr_array) -> Floats:
    """For each value of a matrix [items, values], and last for one that no item has."""
    holders = np.bincount(matrix.indices, minlength=matrix.shape[1] + 1)
    return np.where(holders > _COMMON * matrix.shape[0], 0.0, (holders + 3.0) ** -0.75)
