"""Linear algebra on the training device, for the closed-form steps."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

_CELLS_AT_ONCE = 2**21
Sparse = sparse.csr_array | sparse.csc_array


def on(device: torch.device, array: NDArray[Any], dtype: type = np.float64) -> Tensor:
    """The array as a tensor on the device. On the CPU the two may share memory."""
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)


def gram(left: Tensor, weights: Tensor, right: Tensor | None = None) -> Tensor:
    """leftᵀ diag(weights) right in double precision, without a double-precision copy of either."""
    right = left if right is None else right
    total = left.new_zeros((left.shape[1], right.shape[1]), dtype=torch.float64)
    block = _CELLS_AT_ONCE // max(*total.shape, 1) + 1
    for start in range(0, len(left), block):
        part = slice(start, start + block)
        total.addmm_((left[part] * weights[part, None].double()).T, right[part].double())
    return total


class SparseRows:
    """A sparse matrix on the device. Its products are embedding bags, which every device has."""

    def __init__(self, matrix: Sparse, device: torch.device) -> None:
        rows = sparse.csr_array(matrix)
        index_type = np.int32 if rows.nnz < 2**31 else np.int64
        self._starts = on(device, rows.indptr, index_type)
        self._columns = on(device, rows.indices, index_type)
        self._values = on(device, rows.data, np.float32)
        self._offsets = torch.arange(int(np.diff(rows.indptr).max(initial=0)), device=device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        if not (len(self._values) and dense.numel()):
            return dense.new_zeros((len(self._starts) - 1, dense.shape[1]))
        weights = self._values.to(dense.dtype)
        starts = self._starts[:-1]
        return embedding_bag(
            self._columns, dense.contiguous(), starts, mode="sum", per_sample_weights=weights
        )

    def rows_times(self, rows: Tensor, dense: Tensor) -> Tensor:
        """`(self @ dense)[rows]`. Rows are padded to the longest, so that nothing waits for the device."""
        if not (len(self._values) and dense.numel()):
            return dense.new_zeros((len(rows), dense.shape[1]))
        entries = self._starts[rows, None] + self._offsets
        present = entries < self._starts[rows + 1, None]
        entries = entries * present  # padding points at entry 0, with no weight
        weights = self._values[entries] * present
        return embedding_bag(self._columns[entries], dense, mode="sum", per_sample_weights=weights)
