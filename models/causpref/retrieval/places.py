"""Where a table's items are, and a k-d tree that finds the nearest."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from causpref.data.places import points_of


class Places:
    def __init__(self, table: pl.DataFrame, columns: tuple[str, str] | None) -> None:
        points = points_of(table, columns) if columns else np.full((table.height, 3), np.nan)
        self.axes = np.ascontiguousarray(points.T)  # [3, items]
        self.located = np.flatnonzero(~np.isnan(points[:, 0]))

    @cached_property
    def tree(self) -> Any:
        """Of the `located` rows."""
        from scipy.spatial import KDTree  # slow to import, and most models have no places

        return KDTree(self.axes.T[self.located], balanced_tree=False)
