"""The compiled loops against plain NumPy."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from causpref.data.places import points
from causpref.distinct import distinct
from causpref.retrieval.places import _LEAF, Places
from causpref.retrieval.selection import best, leading
from causpref.scoring.terms.curves import Curves

SEEDS = pytest.mark.parametrize("seed", range(20))


@SEEDS
def test_distinct_rows_are_found_again(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(-1, 50, rng.integers(200)) << seed
    own, places = distinct(rows)
    assert own.rows.tolist() == list(dict.fromkeys(rows.tolist()))
    assert own.rows[places].tolist() == rows.tolist()
    assert own.find(np.r_[rows, 51 << seed]).tolist() == [*places, -1]


@SEEDS
def test_the_best_are_those_of_a_sort_with_ties_by_row(seed):
    rng, k = np.random.default_rng(seed), 1 + 3 * seed
    scores = rng.integers(8, size=(3, 40)).astype(float)
    scores[rng.random(scores.shape) < 0.2] = -np.inf
    found, _ = leading(scores.astype(np.float32), np.arange(40), k, 0.0)
    twice = found.repeat(2, axis=1)
    rows, values = best(np.ascontiguousarray(np.take_along_axis(scores, twice, 1)), twice, k, 40, np.zeros(0))
    for own, its_rows, its_values in zip(scores, rows, values, strict=True):
        expected = [row for row in np.argsort(-own, kind="stable")[:k] if np.isfinite(own[row])]
        assert its_rows[its_rows >= 0].tolist() == expected
        assert its_values[its_rows >= 0].tolist() == own[expected].tolist()


@SEEDS
def test_the_nearest_are_all_the_items_within_their_reach(seed):
    """Some items share one place, some have none, and a user's places are padded."""
    rng = np.random.default_rng(seed)
    degrees = rng.normal(0, 10.0 ** rng.integers(-3, 2), (50 * seed + 1, 2))
    degrees[rng.random(len(degrees)) < 0.2], degrees[rng.random(len(degrees)) < 0.1] = 0, np.nan
    places = Places(pl.DataFrame(degrees, ["north", "east"], orient="row"), ("north", "east"))
    asked = np.vstack([np.full(3, np.nan), points(*rng.normal(0, 0.1, (2, 1 + seed % 3)))])
    (positions,), _, (reach,) = places.nearest(asked[None], 100)
    squares = np.fmin.reduce(((places.points[:, None] - asked) ** 2).sum(2), axis=1)
    offered = set(places.tree[0][positions].tolist())
    assert set(np.flatnonzero(squares < reach * (1 - 1e-9))) <= offered
    assert offered <= set(np.flatnonzero(squares <= reach * (1 + 1e-9)))
    assert len(offered) <= 100 + _LEAF and (reach > 0 or offered)


@SEEDS
def test_curves_interpolate_and_pass_over_missing_signals(seed):
    rng = np.random.default_rng(seed)
    knots, heights, gains = np.sort(rng.normal(size=(3, 6))), rng.normal(size=(3, 6)), rng.random((1, 3))
    signals = rng.choice([np.nan, np.inf, -np.inf, *knots[0], *rng.normal(0, 2, 20)], (3, 50))
    expected = gains[0] @ np.nan_to_num(list(map(np.interp, signals, knots, heights)))
    assert Curves(knots, heights, gains)(signals) == pytest.approx(expected)


def test_a_kernel_runs_where_its_machine_code_cannot_be_kept(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file/in"),
    }
    program = (
        "import numpy; from causpref.distinct import distinct; print(distinct(numpy.array([4, 4, 2]))[1])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ | nowhere) == b"[0 0 1]\n"


def test_a_cached_kernel_is_renewed_when_what_it_inlines_changes(tmp_path):
    """As in an upgrade that leaves the kernel's own file as it was."""
    (tmp_path / "caller.py").write_text(
        "from causpref.compiled import kernel\nfrom callee import step\n"
        "@kernel\ndef run(x: int) -> int:\n    return step(x)\nprint(run(1))\n"
    )
    callee = (
        "from causpref.compiled import subroutine\nBY = %d\n@subroutine\ndef step(x):\n    return x + BY\n"
    )
    for by in (1, 20):
        (tmp_path / "callee.py").write_text(callee % by)
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        assert int(subprocess.check_output([sys.executable, tmp_path / "caller.py"], env=variables)) == 1 + by
    assert list(tmp_path.rglob("*.nbc"))
