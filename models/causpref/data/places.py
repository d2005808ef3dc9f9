"""Places as points on the unit sphere, where nearness is an inner product."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl

from causpref.arrays import Floats
from causpref.data.columns import Value

EARTH_KM = 6371.0088


def points(latitudes: Floats, longitudes: Floats) -> Floats:
    """[places, 3]; NaN where a coordinate is missing or impossible."""
    north = np.radians(np.where((np.abs(latitudes) <= 90) & (np.abs(longitudes) <= 360), latitudes, np.nan))
    east = np.radians(longitudes)
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def points_of(rows: Mapping[str, Value] | pl.DataFrame, columns: tuple[str, str]) -> Floats:
    """Of a table's rows, or of one row."""
    if isinstance(rows, pl.DataFrame):
        missing = pl.repeat(None, rows.height, eager=True)
        return points(
            *(rows.get_column(name, default=missing).cast(pl.Float64).to_numpy() for name in columns)
        )
    return points(*(np.array([rows.get(name)], np.float64) for name in columns))


def kilometres(cosines: Floats) -> Floats:
    """Along the Earth's surface, from inner products of points."""
    distances: Floats = 2 * EARTH_KM * np.arcsin(np.sqrt(((1 - cosines) / 2).clip(0, 1)))
    return distances


def cosine(km: float) -> float:
    """The least inner product of two points within this distance, allowing for rounding."""
    return math.cos(min(km / EARTH_KM, math.pi)) - 1e-15
