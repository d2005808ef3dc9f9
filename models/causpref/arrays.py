"""Names for the NumPy arrays passed around, and how a model stores them."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.integer[Any]]  # positions in a table; an *id* is the user's name, a *row* is ours
Mask = NDArray[np.bool_]
Weights = Mapping[str, Floats]  # but for a sparse matrix's indices, which only `unpack_sparse` reads

DECIMALS = 6  # scores are rounded, so that equal items tie whatever order the sums were taken in
SCALE = 10.0**DECIMALS  # for a kernel to round by


def section(weights: Weights, prefix: str) -> dict[str, Floats]:
    """The arrays named `prefix.*`, without the prefix."""
    start = prefix + "."
    return {name.removeprefix(start): array for name, array in weights.items() if name.startswith(start)}


def prefixed(prefix: str, weights: Weights) -> dict[str, Floats]:
    return {f"{prefix}.{name}": array for name, array in weights.items()}


def as_stored(array: NDArray[Any]) -> NDArray[Any]:
    """In the type that a checkpoint holds: 32-bit integers stay so, and all else is single precision."""
    return np.ascontiguousarray(array, np.int32 if array.dtype == np.int32 else np.float32)


def compact(matrix: Any) -> sparse.csr_array:
    """Any sparse matrix in the form that kernels read: by rows, with 32-bit indices and values."""
    matrix = sparse.csr_array(matrix)
    matrix.indptr = np.ascontiguousarray(matrix.indptr, np.int32)
    matrix.indices = np.ascontiguousarray(matrix.indices, np.int32)
    matrix.data = np.ascontiguousarray(matrix.data, np.float32)
    return cast(sparse.csr_array, matrix)


def pack_sparse(matrix: sparse.csr_array) -> dict[str, NDArray[Any]]:
    """A sparse matrix as arrays for a checkpoint. Its entries keep their order, and stored zeros stay."""
    matrix = compact(matrix)
    return {"indptr": matrix.indptr, "indices": matrix.indices, "data": matrix.data}


def unpack_sparse(arrays: Weights, width: int) -> sparse.csr_array:
    """The matrix that `pack_sparse` was given, which had so many columns."""
    if "counts" in arrays:  # checkpoint format 2 held each row's length, and only floats
        indptr = np.r_[0, arrays["counts"].astype(np.int64).cumsum()]
        arrays = {"indptr": indptr, "indices": arrays["columns"], "data": arrays["values"]}
    indptr = arrays["indptr"].astype(np.int32)
    indices = arrays["indices"].astype(np.int32)
    return compact(sparse.csr_array((np.array(arrays["data"]), indices, indptr), (len(indptr) - 1, width)))


def layers(weights: Weights, prefix: str) -> list[tuple[Floats, Floats]]:
    """The (weight, bias) pairs `prefix.0.*`, `prefix.1.*`, ..., each applied as x @ weight + bias."""
    arrays = section(weights, prefix)
    return [(arrays[f"{n}.weight"], arrays[f"{n}.bias"]) for n in range(len(arrays) // 2)]


def rescale(before: Floats, after: Floats) -> Floats:
    """DeepLIFT's rescale rule for a ReLU whose input moves from `before` to `after`: the chord's slope."""
    moved = after - before
    risen = np.maximum(after, 0) - np.maximum(before, 0)
    slope: Floats = np.divide(risen, moved, out=np.zeros_like(risen), where=moved != 0)
    return slope
