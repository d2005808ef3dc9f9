"""Each liking that came of a showing, beside items that the same user was shown and passed over.

However a site chose the two items of a pair, which of them was taken is the user's doing. And however much
a user takes, that cancels within a pair.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from scipy import sparse
from scipy.special import expit
from torch import Tensor

from causpref.arrays import Floats, Rows
from causpref.data.clock import clock_of
from causpref_training.data.click_model import ClickModel
from causpref_training.data.impressions import Impressions
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run

_MOST_PAIRS = 4e6
_FEWEST_EACH = 3  # passed-over items that one liking is compared with, if there are so many
_MOST_EACH = 32


class Comparisons(NamedTuple):
    """A row for each pair, in the order of the events."""

    events: Rows
    taken: Rows  # in `showings`
    passed: Rows
    weights: Floats  # an event's sum to twice the share of its user's showings that were passed over
    showings: Impressions

    @classmethod
    def of(cls, data: Interactions, clock: Collection[str]) -> "Comparisons":
        """Both items of a pair were shown in one context, which includes these parts of the clock."""
        showings, showing_of_event = data.daily_showings
        times = clock_of(pl.Series(showings.timestamps)).select(clock) if clock else ()
        keys = pl.DataFrame({"viewer": showings.viewers, "context": showings.contexts}).hstack(list(times))
        groups = keys.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy().astype(np.int64)
        sizes = np.bincount(groups)
        passed_counts = np.bincount(groups[~showings.taken], minlength=len(sizes))
        (passed,) = (~showings.taken).nonzero()
        passed = passed[np.argsort(groups[passed], kind="stable")]

        (events,) = data.was_shown.nonzero()
        most_each = int(np.clip(_MOST_PAIRS / max(len(events), 1), _FEWEST_EACH, _MOST_EACH))
        counts = passed_counts[groups[showing_of_event[events]]].clip(max=most_each)
        # An even draw from a random start, which is every passed-over item if there are few.
        steps = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        steps = steps + np.repeat(np.random.default_rng(0).random(len(events)), counts)
        events = np.repeat(events, counts)
        counts = np.repeat(counts, counts)
        taken = showing_of_event[events]
        group = groups[taken]
        first_passed = (passed_counts.cumsum() - passed_counts)[group]
        drawn = first_passed + (steps * passed_counts[group] / counts).astype(np.int64)
        return cls(events, taken, passed[drawn], 2 * passed_counts[group] / sizes[group] / counts, showings)

    def differences(self, values: Floats) -> Floats:
        """[pairs]: the taken showing's value less the other's, from values [showings]."""
        differences: Floats = values[self.taken] - values[self.passed]
        return differences

    def contrasts(self, clicks: ClickModel, data: Interactions) -> sparse.csr_array:
        """[events, items]: the taken item less the others, weighted by how little `clicks` expects that."""
        surprises = self.weights * expit(-self.differences(clicks.log_odds(self.showings)))
        items = self.showings.items[np.r_[self.taken, self.passed]]
        cells = (np.r_[surprises, -surprises].astype(np.float32), (np.tile(self.events, 2), items))
        return sparse.csr_array(cells, (len(data.item_indices), data.item_count))


class DrawnPairs(NamedTuple):
    taken: Tensor  # items
    passed: Tensor
    margins: Tensor  # by how much the slots and click rates favour the taken item


class PairSampler:
    """Draws from each group's pairs, in proportion to their weights."""

    def __init__(
        self, pairs: Comparisons, clicks: ClickModel, groups: Rows, count: int, weights: Floats, run: Run
    ) -> None:
        """`groups` and `weights` are [pairs], and there are `count` groups."""
        order = np.argsort(groups, kind="stable")
        totals = np.bincount(groups, weights, count)
        self.totals = run.tensor(totals)  # [groups]
        self._bounds = torch.from_numpy(np.r_[0.0, totals.cumsum()]).to(run.device)
        self._cumulative = torch.from_numpy(weights[order].cumsum(dtype=np.float64)).to(run.device)
        # One more pair, for a draw from a group that has none.
        self._taken = run.tensor(np.r_[pairs.showings.items[pairs.taken[order]], 0])
        self._passed = run.tensor(np.r_[pairs.showings.items[pairs.passed[order]], 0])
        self._margins = run.tensor(np.r_[pairs.differences(clicks.log_odds(pairs.showings))[order], 0])

    def draw(self, groups: Tensor, count: int) -> DrawnPairs:
        """Each is [*groups.shape, count], spread evenly to lower the variance."""
        device = groups.device
        jitter = torch.rand((*groups.shape, count), dtype=torch.float64, device=device)
        along = (torch.arange(count, device=device) + jitter) / count
        points = torch.lerp(self._bounds[groups][..., None], self._bounds[groups + 1][..., None], along)
        pairs = torch.searchsorted(self._cumulative, points)
        return DrawnPairs(self._taken[pairs], self._passed[pairs], self._margins[pairs])
