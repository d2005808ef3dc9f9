"""Adding the sequence model to another trainer's, with the blend chosen on held-out users."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from causpref.arrays import Floats, prefixed, section
from causpref.data.history import History
from causpref.data.profile import ProfileReader
from causpref.query import Query
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.segment import Segment
from causpref.scoring.neumf import NeuMFReader
from causpref.scoring.terms.base import Users
from causpref.scoring.user_tower import UserTower
from causpref_training.backtest.held_out import HeldOut
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run
from causpref_training.fitted import Fitted, Trainer
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.sequences.trainer import SequenceFit, fit_sequences

# The sequence model's share after a long history. The rest of NeuMF always keeps some, so that the terms'
# fitter can raise it again where the sequence model adds nothing to the neighbours.
_CEILINGS = (0.0, 0.2, 0.4, 0.6, 0.7, 0.8)
_HALVES = (0.1, 0.3, 1.0, 3.0, 10.0)  # events until half of that
_CUTS = 1000
_ITEMS = 5000


class SequenceTrainer:
    """The inner trainer runs as it would alone, so a user without a history gets the same scores."""

    def __init__(self, inner: Trainer, settings: SequenceTraining | None = None) -> None:
        self._inner = inner
        self._settings = settings or SequenceTraining()
        self._ceiling, self._half = 0.7, 1.0  # with too few users to hold any out

    def select(self, data: Interactions, held_out: HeldOut | None, run: Run) -> Fitted:
        fitted = self._inner.select(data, held_out, run.within(0, 0.15))
        self._trial = self._fit(data, held_out, None, run.stage("sequences", 0.15, 1))
        if held_out is not None and (held_out.data.lengths > 1).any():
            self._ceiling, self._half = _choose_blend(fitted, self._trial, held_out.data, run.rng())
        return self._join(fitted, self._trial, data)

    def refit(self, data: Interactions, run: Run) -> Fitted:
        fitted = self._inner.refit(data, run.within(0, 0.3))
        return self._join(fitted, self._fit(data, None, self._trial, run.stage("sequences", 0.3, 1)), data)

    def _fit(
        self, data: Interactions, held_out: HeldOut | None, start: SequenceFit | None, run: Run
    ) -> SequenceFit:
        training = _histories(data)
        unseen = _histories(held_out.data) if held_out else None
        return fit_sequences(training, unseen, sparse.csr_array(data.named), self._settings, run, start)

    def _join(self, fitted: Fitted, fit: SequenceFit, data: Interactions) -> Fitted:
        """The sequence model's item vectors become further columns, just before the offset."""
        width = fit.settings.width
        named = data.named.shape[1]
        centre = data.item_user_counts @ fit.item_vectors / data.item_user_counts.sum()
        weights = dict(fitted.weights)
        for name in (
            "neumf.user_tower",
            "neumf.user_bias",
            "neumf.item_tower",
            "new_items.from_bumps",
            "new_items.from_columns",
        ):
            weights[name] = np.insert(weights[name], [-1] * width, 0, axis=-1)
        common = fit.reader.embed(np.zeros((1, named), np.float32))
        weights["neumf.item_tower"][:named, -1 - width : -1] = (
            fit.reader.embed(np.eye(named, dtype=np.float32)) - common
        )
        # The first bump is a constant.
        weights["new_items.from_bumps"][0, -1 - width : -1] = common[0] - centre
        share = _shares(self._ceiling, self._half, np.arange(fit.settings.window + 1))
        weights |= prefixed("sequence", {"share": share, "centre": centre} | prefixed("network", fit.weights))
        vectors = np.hstack(
            [fitted.vectors[:, :-1], fit.item_vectors - centre, fitted.vectors[:, -1:]], dtype=np.float32
        )
        note = f"The sequence model's share is {share[1]:.0%} after one event and grows to {share[-1]:.0%}."
        return replace(
            fitted,
            schema=fitted.schema.model_copy(update={"sequence": fit.settings}),
            weights=weights,
            vectors=vectors,
            notes=[*fitted.notes, note],
            choices=fitted.choices
            | {"sequences": {"ceiling": self._ceiling, "half": self._half} | self._trial.metrics},
        )


def _histories(data: Interactions) -> Histories:
    return Histories(data.starts, data.item_indices, data.item_count)


def _shares(ceiling: float, half: float, counts: np.ndarray) -> Floats:
    shares: Floats = ceiling * counts / (counts + half)
    return shares


def _choose_blend(
    fitted: Fitted, fit: SequenceFit, unseen: Interactions, rng: np.random.Generator
) -> tuple[float, float]:
    """The ceiling and half under which held-out users' next events are likeliest."""
    network = NeuMFReader(section(fitted.weights, "neumf"))
    reader = ProfileReader(fitted.schema)
    sequences = fit.reader
    tower = UserTower(fitted.schema, fitted.graph.stability, fitted.weights, network)
    items = Segment(unseen.items, fitted.features, fitted.vectors, np.ones(unseen.item_count))
    catalogue = Catalogue({}, items)
    users = rng.choice(np.flatnonzero(unseen.lengths > 1), _CUTS)
    lengths = unseen.lengths[users]
    cuts = np.where(rng.random(_CUTS) < 0.5, lengths ** rng.random(_CUTS), rng.integers(1, lengths)).astype(
        int
    )
    answers = unseen.item_indices[unseen.starts[users] + cuts]
    rows = np.union1d(answers, rng.permutation(unseen.item_count)[:_ITEMS])
    vectors = fitted.vectors[rows]
    next_vectors = fit.item_vectors[rows]
    ours, theirs, seen = (np.zeros((_CUTS, len(rows)), np.float32) for _ in range(3))
    for n, (user, cut) in enumerate(zip(users.tolist(), cuts.tolist(), strict=True)):
        history = unseen.events_of(user)[:cut]
        profile = reader.read(unseen.features_of(user, int(unseen.starts[user]) + cut))
        state = tower.state(
            Users(Query(), profile.values, profile.environment, [History.liking(history.tolist())]), catalogue
        )
        ours[n] = vectors @ (state.general + state.personal[0]).astype(np.float32)
        theirs[n] = next_vectors @ sequences.read(fit.item_vectors[history[-fit.settings.window :]]).state
        if not fit.metrics["repeats"]:
            seen[n] = np.isin(rows, history) & (rows != answers[n])
    places = np.searchsorted(rows, answers)
    ours = ours - 1e4 * seen
    theirs = theirs - 1e4 * seen

    def likelihood(option: tuple[float, float]) -> float:
        share = _shares(*option, cuts.clip(max=fit.settings.window)).astype(np.float32)[:, None]
        scores = ours + share * (theirs - ours)
        return float((scores[np.arange(_CUTS), places] - logsumexp(scores, axis=1)).mean())

    ceiling, _ = max(((ceiling, 1.0) for ceiling in _CEILINGS), key=likelihood)
    _, half = max(((ceiling, half) for half in _HALVES), key=likelihood)
    return max(((ceiling, half) for ceiling in _CEILINGS), key=likelihood)
