"""The compiled loops against plain NumPy."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from causpref.data.places import points
from causpref.distinct import distinct
from causpref.retrieval.locations import LEAF, Locations
from causpref.retrieval.selection import best, shortlist
from causpref.scoring.terms.curves import Curves

SEEDS = pytest.mark.parametrize("seed", range(20))


@SEEDS
def test_distinct_rows_are_found_again(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(-1, 50, rng.integers(200)) << seed
    found, indices = distinct(rows)
    assert found.rows.tolist() == list(dict.fromkeys(rows.tolist()))
    assert found.rows[indices].tolist() == rows.tolist()
    assert found.find(np.r_[rows, 51 << seed]).tolist() == [*indices, -1]


@SEEDS
def test_the_best_are_those_of_a_sort_with_ties_by_row(seed):
    rng, k = np.random.default_rng(seed), 1 + 3 * seed
    scores = rng.integers(8, size=(3, 40)).astype(float)
    scores[rng.random(scores.shape) < 0.2] = -np.inf
    found, _ = shortlist(scores.astype(np.float32), np.arange(40), k, 0.0)
    twice = found.repeat(2, axis=1)
    rows, values = best(np.ascontiguousarray(np.take_along_axis(scores, twice, 1)), twice, k, 40, np.zeros(0))
    for user_scores, its_rows, its_values in zip(scores, rows, values, strict=True):
        expected = [
            row for row in np.argsort(-user_scores, kind="stable")[:k] if np.isfinite(user_scores[row])
        ]
        assert its_rows[its_rows >= 0].tolist() == expected
        assert its_values[its_rows >= 0].tolist() == user_scores[expected].tolist()


@SEEDS
def test_the_nearest_are_all_the_items_within_their_reach(seed):
    """Some items share one location, some have none, and a user's origins are padded."""
    rng = np.random.default_rng(seed)
    degrees = rng.normal(0, 10.0 ** rng.integers(-3, 2), (50 * seed + 1, 2))
    degrees[rng.random(len(degrees)) < 0.2], degrees[rng.random(len(degrees)) < 0.1] = 0, np.nan
    locations = Locations(pl.DataFrame(degrees, ["north", "east"], orient="row"), ("north", "east"))
    asked = np.vstack([np.full(3, np.nan), points(*rng.normal(0, 0.1, (2, 1 + seed % 3)))])
    (positions,), _, (reach,) = locations.nearest(asked[None], 100)
    squares = np.fmin.reduce(((locations.points[:, None] - asked) ** 2).sum(2), axis=1)
    offered = set(locations.tree.indices[positions].tolist())
    assert set(np.flatnonzero(squares < reach * (1 - 1e-9))) <= offered
    assert offered <= set(np.flatnonzero(squares <= reach * (1 + 1e-9)))
    assert len(offered) <= 100 + LEAF and (reach > 0 or offered)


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


def run_doubling(folder, hash_seed=0, prelude=""):
    """In a new process: what a kernel gives, and whether Numba took it from the cache in `folder`."""
    (folder / "doubling.py").write_text(
        "from causpref.compiled import kernel\n"
        "@kernel\ndef run(x: int) -> int:\n    return [2 * n for n in (x,)][0]\n"
    )
    variables = {"NUMBA_CACHE_DIR": str(folder / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", f"{prelude}\nfrom doubling import run\nprint(run(21))"],
        env=os.environ | variables | {"PYTHONHASHSEED": str(hash_seed)},
        cwd=folder,
        text=True,
    )
    return int(printed.split()[-1]), "data loaded" in printed


def test_every_process_finds_a_cached_kernel_even_where_it_cannot_write(tmp_path):
    assert run_doubling(tmp_path) == (42, False)
    assert run_doubling(tmp_path, hash_seed=1) == (42, True)
    for folder in (tmp_path / "cache", *(tmp_path / "cache").iterdir()):
        folder.chmod(0o555)
    refusing_root_too = "import os; os.access = lambda *_, **__: False"
    assert run_doubling(tmp_path, hash_seed=2, prelude=refusing_root_too) == (42, True)


def test_a_damaged_cache_file_is_compiled_again_and_replaced(tmp_path):
    run_doubling(tmp_path)
    for pattern, kept in (("*.nbi", 0), ("*.nbc", 100)):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:kept])
        assert run_doubling(tmp_path)[0] == 42
    assert run_doubling(tmp_path) == (42, True)


def test_a_cached_kernel_is_renewed_when_what_it_inlines_changes(tmp_path):
    """As in an upgrade that leaves the kernel's user_scores file as it was."""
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
