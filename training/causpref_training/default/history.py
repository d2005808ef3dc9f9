"""Learning how a history moves the preference, by predicting users' later events from their earlier ones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, pad, softplus

from causpref.arrays import Floats, Rows
from causpref_training.data.click_model import ClickModel
from causpref_training.default.cold import negative_sampler
from causpref_training.default.comparisons import PairSampler
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine import losses
from causpref_training.engine.run import Run

WINDOW = 64  # the latest events that move the preference
HORIZON = 128  # the later events predicted
_SEEN = 256  # the latest events left out of the softmax, as serving leaves them out of the list
_REPEATS = 0.05  # above this share of repeated events, seen items compete like any other
_POWERS = (0.15, 0.8, 2.0)  # an event of age a weighs (1 + a) ** -power on each time scale, at first
_NEAR = 16.0  # a later event this far ahead counts half, after a long history;
_FAR = 80.0  # and this far, after none: a newcomer's list must last, a regular's is for the next visits
_EARLY = 0.5  # the share of cuts drawn early
_COMPARED = 8  # later shown likings drawn for a cut
_PAIRS_EACH = 2  # passed-over items drawn for each of those
_DROPOUT = 0.1  # of past events
_DECAY = 0.014  # on the factors, over the root of the number of events


@dataclass(frozen=True)
class FeatureModel:
    """The model of features alone, which this stage builds on and leaves as it is."""

    factors: Floats  # [items, factors]
    features: Floats  # [items, V], centred
    user_tower: Floats  # [V, factors]
    item_bias: Floats  # [items]: for likings that came of no showing
    node_of_column: Rows
    nodes: int
    clicks: ClickModel | None = None  # for those that did


class HistoryModel(nn.Module):
    """The weights of the served `HistoryRule`, and more taste factors for the `members` to carry it.

    An item's `taste` is what choosing it says of a user; its `terms` say which users choose it.
    """

    def __init__(self, base: FeatureModel, members: Rows, start: Floats, run: Run) -> None:
        super().__init__()
        scales = len(_POWERS)
        self.power = nn.Parameter(torch.tensor(_POWERS).expm1().log())
        # The log of the events until half the effect, on each time scale and then for the features.
        self.patience = nn.Parameter(torch.tensor([2.0, 1.0, 0.0, 1.5]))
        self.fading = nn.Parameter(torch.zeros(()))
        self.node_mix = nn.Parameter(torch.full((scales, base.nodes), -2.0))
        self.taste_mix = nn.Parameter(torch.zeros(scales, start.shape[1]))
        self.taste, self.terms = (nn.Parameter(torch.from_numpy(start.astype(np.float32))) for _ in range(2))
        member_index = np.full(len(base.item_bias), -1)
        member_index[members] = np.arange(len(members))
        self.member_index = run.tensor(member_index.clip(0))
        self.is_member = run.tensor((member_index >= 0).astype(np.float32))
        self.to(run.device)
        self.use_base(base, run)

    def use_base(self, base: FeatureModel, run: Run) -> None:
        self.factors = run.tensor(base.factors)
        self.features = run.tensor(base.features)
        self.user_tower = run.tensor(base.user_tower)
        self.item_bias = run.tensor(base.item_bias)
        self.clicks = base.clicks
        self.node_of_column = run.tensor(base.node_of_column)

    def tables(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """recency [scales, window], gain [scales, window + 1], keep [window + 1], and the mix by node."""
        counts = torch.arange(WINDOW + 1, device=self.power.device)
        recency = (1.0 + counts[:-1]) ** -(softplus(self.power)[:, None] + 0.02)
        grown = counts / (counts + self.patience.exp()[:, None])
        # Under 1 in all: toward the evidence, not past it.
        node_mix = pad(self.node_mix, (0, 0, 0, 1)).softmax(0)[:-1]
        return recency, grown[:-1], 1 - self.fading.sigmoid() * grown[-1], node_mix

    def by_item(self, table: Tensor, rows: Tensor) -> Tensor:
        """Zero for an item that is not a member."""
        if not len(table):
            return table.new_zeros((*rows.shape, table.shape[1]))
        found = table.index_select(0, self.member_index[rows.flatten()])
        return found.view(*rows.shape, table.shape[1]) * self.is_member[rows][..., None]

    def queries(self, prior: Tensor, past: Tensor, sizes: Tensor) -> Tensor:
        """[n, factors + taste] from the features' query and item rows `past` [n, window], latest first.

        `sizes` are the events' weights over the usual one, and 0 where there is no event.
        """
        recency, gain, keep, node_mix = self.tables()
        counts = sizes.sum(1, keepdim=True).clamp(max=WINDOW)
        between = (1 - (counts - torch.arange(WINDOW + 1, device=counts.device)).abs()).clamp(min=0)
        gain = (between[:, None] * gain).sum(2)
        keep = (between * keep).sum(1, keepdim=True)
        weights = recency[:, : past.shape[1]] * sizes[:, None, :]  # [n, scales, window]
        weights = weights * (gain / weights.sum(2))[:, :, None]
        moved = ((weights @ embedding(past, self.features)) * node_mix[:, self.node_of_column]).sum(1)
        weights = dropout((sizes[:, None, :] > 0).float(), _DROPOUT, self.training) * weights
        taste = (weights @ self.by_item(self.taste, past)) * self.taste_mix.sigmoid()
        return torch.cat([keep * prior + moved @ self.user_tower, taste.sum(1)], 1)


class HistoryLoss(nn.Module):
    """Each user's events are cut at random: half the time early, as for a newcomer, else anywhere."""

    def __init__(self, model: HistoryModel, weighted: WeightedInteractions, priors: Tensor, run: Run) -> None:
        super().__init__()
        data = weighted.data
        self.model = model
        self.priors = priors
        users = np.flatnonzero(data.lengths > 1)
        self.count = len(users)
        self.l2 = dict.fromkeys(("model.taste", "model.terms"), _DECAY / data.everyone.events**0.5)
        self.starts = run.tensor(data.starts[users])
        self.lengths = run.tensor(data.lengths[users])
        self.profile = run.tensor(data.profile_of_event)
        self.sizes = run.tensor(data.weights / data.usual_weight)
        self.item_indices = run.tensor(data.item_indices)
        self.sampler = negative_sampler(weighted, run, 4096 if data.item_count <= 8192 else 2048)
        self.hide_seen = data.everyone.choices > (1 - _REPEATS) * data.everyone.events
        self.every_item = torch.arange(data.item_count, device=run.device)
        self.steps = torch.arange(max(min(_SEEN, int(data.lengths.max())), 1), device=run.device)
        self.pairs: PairSampler | None = None
        if model.clicks is not None:
            pairs = weighted.comparisons
            events = len(data.item_indices)
            self.pairs = PairSampler(pairs, model.clicks, pairs.events, events, pairs.weights, run)
            self.was_found = run.tensor((~data.was_shown).astype(np.float32))
            self.any_found = not data.was_shown.all()

    def forward(self, users: Tensor) -> Tensor:
        losses_, weights = self.by_user(users)
        return (losses_ * weights).sum() / weights.sum()

    def by_user(self, users: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of one random cut of each user's events, and its weight."""
        model = self.model
        starts = self.starts[users, None]
        lengths = self.lengths[users, None]
        early, along = torch.rand((2, len(users), 1), device=users.device)
        cut = torch.where(early < _EARLY, lengths**along, 1 + (lengths - 1) * along)
        cut = cut.long().clamp(max=lengths - 1)
        back = cut - 1 - self.steps
        ahead = cut + self.steps[:HORIZON]
        before = starts + back.clamp(min=0)
        after = starts + ahead.clamp(max=lengths - 1)
        past = self.item_indices[before]
        later = self.item_indices[after]
        sizes = self.sizes[before[:, :WINDOW]] * (back[:, :WINDOW] >= 0)
        queries = model.queries(self.priors[self.profile[after[:, 0]]], past[:, :WINDOW], sizes)
        half = _NEAR + (_FAR - _NEAR) / (1 + (cut / 10) ** 2)
        targets = (ahead < lengths) * self.sizes[after] / (half + self.steps[:HORIZON])
        weights = targets.sum(1)
        targets = targets / weights[:, None]
        if self.pairs is None:
            return self._among_catalogue(queries, past, later, targets), weights
        loss = self._among_shown(self.pairs, queries, after, targets)
        if self.any_found:
            found = targets * self.was_found[after]
            parts = found.sum(1)
            found = found / parts.clamp(min=1e-9)[:, None]
            loss = loss + parts * self._among_catalogue(queries, past, later, found)
        return loss, weights

    def _among_shown(self, pairs: PairSampler, queries: Tensor, events: Tensor, targets: Tensor) -> Tensor:
        """Some of the later events that came of showings, each against items that its user passed over."""
        model = self.model
        cumulative = (targets * pairs.totals[events]).cumsum(1)
        jitter = torch.rand((len(events), _COMPARED), device=events.device)
        points = (torch.arange(_COMPARED, device=events.device) + jitter) / _COMPARED * cumulative[:, -1:]
        drawn = events.gather(1, torch.searchsorted(cumulative, points).clamp(max=events.shape[1] - 1))
        taken, passed, margins = pairs.draw(drawn, _PAIRS_EACH)
        items = torch.stack([taken, passed]).flatten(2)
        vectors = torch.cat([embedding(items, model.factors), model.by_item(model.terms, items)], 3)
        leads = (queries[:, None] * (vectors[0] - vectors[1])).sum(2) + margins.flatten(1)
        return cumulative[:, -1] * softplus(-leads).mean(1)

    def _among_catalogue(self, queries: Tensor, past: Tensor, later: Tensor, targets: Tensor) -> Tensor:
        if self.sampler is not None:
            return self._sampled(queries, later, targets)
        return self._whole(queries, past, later, targets)

    def _whole(self, queries: Tensor, past: Tensor, later: Tensor, targets: Tensor) -> Tensor:
        model = self.model
        width = self.model.factors.shape[1]
        biases = model.item_bias.expand(len(queries), -1)
        if self.hide_seen:
            biases = biases.scatter(1, past, -1e4).scatter_(1, later, model.item_bias[later])
        scores = torch.addmm(biases, queries[:, :width], model.factors.T)  # apart, as these take no gradient
        scores = torch.addmm(scores, queries[:, width:], model.by_item(model.terms, self.every_item).T)
        return -(scores.float().log_softmax(1).gather(1, later) * targets).sum(1)

    def _sampled(self, queries: Tensor, later: Tensor, targets: Tensor) -> Tensor:
        assert self.sampler is not None
        model = self.model
        drawn, log_expected = self.sampler.draw()
        width = model.factors.shape[1]
        # One look-up, since each has a gradient as large as the whole table.
        rows = torch.cat([later.flatten(), drawn])
        chosen, others = torch.split(model.by_item(model.terms, rows), [later.numel(), len(drawn)])
        # Not a bmm: its gradient is an outer product, which on CUDA goes to Triton and needs a C compiler.
        terms = (targets[:, :, None] * chosen.view(*later.shape, chosen.shape[1])).sum(1)
        liked = torch.cat([(targets[:, None] @ embedding(later, model.factors))[:, 0], terms], 1)
        positive = (queries * liked).sum(1) + (model.item_bias[later] * targets).sum(1)
        scores = torch.addmm(queries[:, :width] @ model.factors[drawn].T, queries[:, width:], others.T)
        return losses.sampled_listwise(positive, scores, log_expected - model.item_bias[drawn])
