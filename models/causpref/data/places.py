"""Places as points on the unit sphere, where nearness is an inner product."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl

from causpref.arrays import Floats
from causpref.data.columns import Value

EARTH_KM = 6371.0088
MOST_LATITUDE = 90
MOST_LONGITUDE = 360  # some sources count it eastward from 0 to 360
MOST_DEGREES = (MOST_LATITUDE, MOST_LONGITUDE)


def points(latitudes: Floats, longitudes: Floats) -> Floats:
    """[places, 3]; NaN where a coordinate is missing or impossible."""
    is_possible = (np.abs(latitudes) <= MOST_LATITUDE) & (np.abs(longitudes) <= MOST_LONGITUDE)
    north = np.radians(np.where(is_possible, latitudes, np.nan))
    east = np.radians(longitudes)
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def points_of(rows: Mapping[str, Value] | pl.DataFrame, columns: tuple[str, str]) -> Floats:
    """Of a table's rows, or of one row."""
    if isinstance(rows, pl.DataFrame):
        missing = pl.repeat(None, rows.height, eager=True)
        return points(
            *(rows.get_column(name, default=missing).cast(pl.Float64).to_numpy() for name in columns)
        )
    latitude = rows.get(columns[0])
    longitude = rows.get(columns[1])
    if (
        not (isinstance(latitude, int | float) and isinstance(longitude, int | float))
        or abs(latitude) > MOST_LATITUDE
        or abs(longitude) > MOST_LONGITUDE
    ):
        return np.full((1, 3), np.nan)
    north = math.radians(latitude)
    east = math.radians(longitude)
    return np.array([[math.cos(north) * math.cos(east), math.cos(north) * math.sin(east), math.sin(north)]])


def cosine(km: float) -> float:
    """The least inner product of two points within this distance, allowing for rounding."""
    return math.cos(min(km / EARTH_KM, math.pi)) - 1e-15
