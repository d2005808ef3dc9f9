"""What the DAG learner reads: user features and, for known environments, the environment's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.data.encoding import NumberEncoding, spans
from causpref.data.schema import Schema
from causpref_training.data.interactions import Interactions

OWN_EDGES = 12  # the commonest environments, which get their own weights on unstable edges
_OWN_COLUMNS = 16  # of an unstable feature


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
        local = min(self.environment_count, OWN_EDGES)
        return [
            *self.schema.user_widths,
            self.environment_count,
            *(local * len(own) for own in self.own_columns()),
        ]

    def own_columns(self) -> list[Rows]:
        """For each unstable feature, the columns of U whose weights differ by environment."""
        blocks = spans(self.schema.user_widths)
        return [
            np.arange(blocks[feature].start, blocks[feature].stop)[:_OWN_COLUMNS] for feature in self.unstable
        ]

    def groups(self) -> Rows:
        """Columns that share a prior: a block, except that a number's line and its bends are apart."""
        groups = 2 * np.repeat(np.arange(len(self.widths)), self.widths)
        for encoding, span in zip(self.schema.users, spans(self.widths), strict=False):
            groups[span.start + 1 : span.stop] += isinstance(encoding, NumberEncoding)
        return groups

    def of(self, data: Interactions) -> Floats:
        """[profiles, columns]"""
        if not self.with_environment:
            return data.profiles
        where = (data.environments[:, None] == np.arange(self.environment_count)).astype(np.float32)
        local = [
            (where[:, :OWN_EDGES, None] * data.profiles[:, None, own]).reshape(len(where), -1)
            for own in self.own_columns()
        ]
        return np.hstack([data.profiles, where, *local])
