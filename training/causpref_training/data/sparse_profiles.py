"""Users' encoded columns, held as a sparse matrix of indicators times a small dense basis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse
from scipy.linalg import block_diag

from causpref.arrays import Floats, Rows
from causpref.data.encoding import BasisWeights, Encoding

_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class SparseProfiles:
    """The matrix `slots @ basis`. A number or a category takes two entries of a row, however wide it is."""

    slots: sparse.csr_array  # [profiles, slots]
    basis: Floats  # [slots, columns]

    @classmethod
    def encode(cls, encodings: Sequence[Encoding], table: pl.DataFrame) -> "SparseProfiles":
        """What `encoding.encode` would give. An absent column is missing."""
        nothing: BasisWeights = (np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
        blocks = [cls(_matrix(*nothing, (table.height, 0)), np.zeros((0, 0)))]
        for encoding in encodings:
            given = encoding.name in table.columns
            cells = encoding.all_basis_weights(table.get_column(encoding.name)) if given else nothing
            blocks.append(cls(_matrix(*cells, (table.height, encoding.slot_count)), encoding.basis()))
        return cls.side_by_side(blocks)

    @classmethod
    def one_hot(cls, codes: Rows, count: int) -> "SparseProfiles":
        """A code of -1 gives a row of zeros."""
        rows = np.flatnonzero(codes >= 0)
        return cls(_matrix(rows, codes[rows], np.ones(len(rows)), (len(codes), count)), np.eye(count))

    @classmethod
    def side_by_side(cls, blocks: Sequence["SparseProfiles"]) -> "SparseProfiles":
        slots = sparse.csr_array(sparse.hstack([block.slots for block in blocks], "csr"))
        return cls(slots, block_diag(*(block.basis for block in blocks)))

    def __len__(self) -> int:
        return self.slots.shape[0]

    def __getitem__(self, rows: Rows) -> "SparseProfiles":
        return SparseProfiles(self.slots[rows], self.basis)

    @property
    def width(self) -> int:
        return int(self.basis.shape[1])

    def dense(self) -> Floats:
        matrix: Floats = self.slots @ self.basis.astype(np.float32)
        return matrix

    def columns(self, columns: Rows | slice) -> "SparseProfiles":
        basis = self.basis[:, columns]
        used = np.flatnonzero(basis.any(1))
        return SparseProfiles(self.slots[:, used], basis[used])

    def by_group(self, groups: Rows, count: int) -> "SparseProfiles":
        """The columns `count` times over, each row's in its group's copy alone. Other groups have none."""
        cells = self.slots.tocoo()
        width = len(self.basis)
        in_group = (groups[cells.row] >= 0) & (groups[cells.row] < count)
        rows = cells.row[in_group]
        shape = (len(self), count * width)
        slots = _matrix(rows, groups[rows] * width + cells.col[in_group], cells.data[in_group], shape)
        return SparseProfiles(slots, np.kron(np.eye(count), self.basis))

    def total(self, weights: Floats) -> Floats:
        """[columns]: the weighted sum of the rows."""
        total: Floats = weights @ self.slots @ self.basis
        return total

    def gram(self, weights: Floats) -> Floats:
        """[columns, columns]: the weighted sum of each row's outer product."""
        total = np.zeros((len(self.basis),) * 2)
        for start in range(0, len(self), _ROWS_AT_ONCE):
            part = self.slots[start : start + _ROWS_AT_ONCE]
            total += (part.T @ (sparse.diags_array(weights[start : start + _ROWS_AT_ONCE]) @ part)).toarray()
        gram: Floats = self.basis.T @ total @ self.basis
        return gram


def _matrix(rows: Rows, slots: Rows, weights: Floats, shape: tuple[int, int]) -> sparse.csr_array:
    coordinates = (rows.astype(np.int32), slots.astype(np.int32))
    return sparse.csr_array((weights.astype(np.float32), coordinates), shape)
