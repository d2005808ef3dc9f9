"""Sparse matrices in a checkpoint, and the loops that read their rows, against SciPy's own answers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from causpref.arrays import compact, pack_sparse, prefixed, section, unpack_sparse
from causpref.checkpoint import Checkpoint
from causpref.scoring.terms.links import block, entries, largest_first, row_sums, split_values

MATRIX = compact(sparse.random_array((40, 60), density=0.15, rng=np.random.default_rng(0)))
ROWS = np.array([3, 17, 3, 39])


def test_an_index_that_single_precision_cannot_hold_is_stored_exactly(checkpoint, tmp_path):
    column = 2**24 + 1
    matrix = sparse.csr_array(([0.5], ([1], [column])), (3, 2**25))
    stored = Checkpoint.load(checkpoint)
    replace(stored, weights={**stored.weights, **prefixed("wide", pack_sparse(matrix))}).save(tmp_path / "m")
    loaded = unpack_sparse(section(Checkpoint.load(tmp_path / "m").weights, "wide"), 2**25)
    assert (loaded.shape, loaded.nnz, loaded[1, column]) == (matrix.shape, 1, 0.5)


def test_row_sums_are_the_product_at_the_columns_that_have_an_entry():
    weights = np.array([[1, -2, 0.5, 0], [0, 0, 1, 3]])
    columns, sums = row_sums(MATRIX, ROWS, weights)
    assert sorted(columns.rows) == sorted(set(MATRIX[ROWS].indices))
    assert sums == pytest.approx((weights @ MATRIX[ROWS].toarray())[:, columns.rows])


def test_a_limit_on_ordered_rows_reads_their_largest_entries():
    columns, _ = row_sums(largest_first(MATRIX), ROWS[:1], np.ones((1, 1)), most=2)
    assert columns.rows.tolist() == np.argsort(-MATRIX[ROWS[:1]].toarray()[0])[:2].tolist()


def test_a_value_is_split_among_the_entries_of_its_column():
    columns = np.arange(59, 9, -1)
    dense = MATRIX[ROWS][:, columns].toarray().T.astype(float)
    shares = split_values(dense.sum(1) * 3, block(MATRIX, ROWS, columns), np.ones(len(ROWS)))
    assert dense.any() and shares == pytest.approx(3 * dense)
    row, column, value = entries(MATRIX, ROWS, columns)
    assert len(value) == np.count_nonzero(dense) and value == pytest.approx(dense[column, row])


def test_a_block_may_name_a_column_twice_or_one_that_is_not_there():
    column = MATRIX[ROWS].indices[0]
    first, missing, again = block(MATRIX, ROWS, np.array([column, -1, column]))
    assert first.any() and first.tolist() == again.tolist() and not missing.any()
