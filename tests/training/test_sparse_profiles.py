import numpy as np
import polars as pl
import pytest
import torch

from causpref.data.columns import Column
from causpref.data.encoding import encode
from causpref_training.data.features import fit_encodings
from causpref_training.data.sparse_profiles import SparseProfiles
from causpref_training.engine.algebra import SparseRows

ROWS = 900


@pytest.fixture(scope="module")
def encoded():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "number": rng.normal(size=ROWS),
            "category": rng.integers(200, size=ROWS).astype(str),
            "list": [list("abcd"[: n % 5]) for n in range(ROWS)],
            "vector": rng.normal(size=(ROWS, 3)).tolist(),
        }
    ).select(pl.when(pl.int_range(ROWS) % 7 > 0).then(pl.all()).name.keep())
    encodings = fit_encodings(table, [Column(name=name, type=name) for name in table.columns], 256, True)
    return SparseProfiles.encode(encodings, table), encode(encodings, table)


def test_they_hold_the_served_encoding_in_a_tenth_of_the_cells(encoded):
    profiles, dense = encoded
    assert profiles.dense() == pytest.approx(dense, abs=1e-5)
    assert profiles.slots.nnz < dense.size / 10


def test_their_moments_are_those_of_the_dense_matrix(encoded):
    (profiles, dense), weights = encoded, np.linspace(0, 2, ROWS)
    assert np.allclose(profiles.total(weights), weights @ dense, atol=1e-3)
    assert np.allclose(profiles.gram(weights), dense.T * weights @ dense, atol=1e-3)


def test_a_groups_copy_of_some_columns_is_zero_for_everyone_else(encoded):
    (profiles, dense), groups = encoded, np.arange(ROWS) % 4 - 1
    expected = np.hstack([dense[:, 4:9] * (groups[:, None] == group) for group in range(2)])
    assert np.allclose(profiles.columns(slice(4, 9)).by_group(groups, 2).dense(), expected, atol=1e-5)


def test_a_batch_on_the_device_is_those_rows(encoded):
    (profiles, dense), rows = encoded, [ROWS - 1, 0, 7, 4, 4]
    slots, basis = SparseRows(profiles.slots, torch.device("cpu")), torch.tensor(profiles.basis).float()
    assert np.allclose(slots.rows_times(torch.tensor(rows), basis).numpy(), dense[rows], atol=1e-5)
