"""What the DAG learner reads: user features and, for known environments, the environment's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Rows
from causpref.data.encoding import NumberEncoding, spans
from causpref.data.schema import Schema
from causpref_training.data.interactions import Interactions
from causpref_training.data.sparse_profiles import SparseProfiles

LOCAL_ENVIRONMENTS = 12  # the commonest environments, which get their own weights on unstable edges
_LOCAL_COLUMNS = 16  # of an unstable feature


@dataclass(frozen=True)
class Inputs:
    """Blocks side by side: each user feature; the environment; each `unstable` feature by environment."""

    schema: Schema
    with_environment: bool = False
    unstable: Sequence[int] = ()

    @property
    def environment_count(self) -> int:
        return self.schema.environment.width if self.with_environment and self.schema.environment else 0

    @property
    def widths(self) -> list[int]:
        if not self.with_environment:
            return self.schema.user_widths
        local = min(self.environment_count, LOCAL_ENVIRONMENTS)
        return [
            *self.schema.user_widths,
            self.environment_count,
            *(local * len(columns) for columns in self.local_columns()),
        ]

    def local_columns(self) -> list[Rows]:
        """For each unstable feature, the columns of U whose weights differ by environment."""
        blocks = spans(self.schema.user_widths)
        return [
            np.arange(blocks[feature].start, blocks[feature].stop)[:_LOCAL_COLUMNS]
            for feature in self.unstable
        ]

    def groups(self) -> Rows:
        """Columns that share a prior: a block, except that a number's line and its bends are apart."""
        groups = 2 * np.repeat(np.arange(len(self.widths)), self.widths)
        for encoding, span in zip(self.schema.users, spans(self.widths), strict=False):
            groups[span.start + 1 : span.stop] += isinstance(encoding, NumberEncoding)
        return groups

    def of(self, data: Interactions) -> SparseProfiles:
        """[profiles, columns]"""
        if not self.with_environment:
            return data.profiles
        where = SparseProfiles.one_hot(data.environments, self.environment_count)
        count = min(self.environment_count, LOCAL_ENVIRONMENTS)
        local = [
            data.profiles.columns(columns).by_group(data.environments, count)
            for columns in self.local_columns()
        ]
        return SparseProfiles.side_by_side([data.profiles, where, *local])
