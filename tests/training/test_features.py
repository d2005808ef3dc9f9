import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from causpref.data.columns import Column
from causpref.data.encoding import encode
from causpref_training.data.features import fit_encodings


def fitted(values, type_, most=256):
    table = pl.DataFrame({"x": values})
    return fit_encodings(table, [Column(name="x", type=type_)], most, curves=True), table


def one_at_a_time(encoding, value):
    slots, weights = encoding.basis_weights(value) if value is not None else ([], [])
    return np.array(weights) @ encoding.basis()[slots]


@given(st.lists(st.none() | st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=40))
def test_any_numbers_encode_to_finite_centred_columns_alike_singly_and_in_bulk(values):
    encodings, table = fitted(pl.Series(values, dtype=pl.Float64), "number")
    matrix = encode(encodings, table)
    assert np.isfinite(matrix).all()
    for encoding in encodings:
        assert matrix.mean(0) == pytest.approx(0, abs=1e-3)
        assert matrix == pytest.approx(
            np.array([one_at_a_time(encoding, value) for value in values]), abs=1e-3
        )


@given(
    st.lists(st.none() | st.lists(st.sampled_from(["a", "A", "b", "c"]), min_size=1), min_size=1, max_size=30)
)
def test_lists_encode_alike_singly_and_in_bulk(values):
    encodings, table = fitted(pl.Series(values, dtype=pl.List(pl.String)), "list")
    for encoding in encodings:
        singly = np.array([one_at_a_time(encoding, value) for value in values])
        assert encode(encodings, table) == pytest.approx(singly, abs=1e-6)
        assert singly.mean(0) == pytest.approx(0, abs=1e-9)


def test_a_wild_value_does_not_flatten_the_rest():
    (encoding,), table = fitted([*map(float, range(99)), 1e12], "number")
    assert np.ptp(encode([encoding], table)[:99, 0]) > 2


def test_a_number_that_is_nearly_always_zero_is_still_a_feature():
    (encoding,), table = fitted([0.0] * 97 + [5.0, 6, 7], "number")
    assert encode([encoding], table)[-1, 0] > 3


def test_spellings_join_and_rare_or_surplus_categories_count_as_missing():
    (encoding,), table = fitted(
        ["Red"] * 4 + ["red"] * 2 + ["blue"] * 5 + ["green"] * 4 + ["teal"], "category", most=2
    )
    assert encoding.values == ("Red", "blue")
    assert encoding.rare == 5 / 16
    assert not encode([encoding], table)[11:].any()


@pytest.mark.parametrize(
    ("values", "type_"), [([1.0] * 5, "number"), (["a"] * 5, "category"), (list("abcde"), "category")]
)
def test_a_feature_that_tells_no_rows_apart_is_left_out(values, type_):
    assert fitted(values, type_)[0] == []
