"""The default model, step by step. docs/method.md gives the reasons."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from causpref_training.backtest.held_out import HeldOut
from causpref_training.data.click_model import ClickModel, fit_click_model
from causpref_training.data.impressions import MOSTLY_SHOWN
from causpref_training.data.interactions import Interactions
from causpref_training.default import extras
from causpref_training.default.cold import ColdModel, new_learner, new_neumf
from causpref_training.default.export import Parts, export
from causpref_training.default.history import FeatureModel
from causpref_training.default.history_fit import HistoryStage, Users
from causpref_training.default.item_bias import ItemPrior, exposure
from causpref_training.default.structure import Structure, find_structure
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.run import Run, to_numpy
from causpref_training.fitted import Fitted

_OFF = 1e3  # a multiplier that leaves next to nothing
_CLICK_ROUNDS = 2  # in which the weights and the click model take turns
_SPARSE = 5  # under this mean audience, raw counts are too noisy even to start from


@dataclass
class Selection:
    """What validation settles."""

    penalty: float = 1.0  # times what empirical Bayes suggests
    audience_penalty: float = 1.0
    anti_preference: bool = False
    mlp: bool = False


class DefaultTrainer:
    """Fits the default model. Without `prune` it keeps every edge, which shows what the graph contributes."""

    history: HistoryStage  # from `select` on

    def __init__(self, prune: bool = True, mlp: bool = True) -> None:
        self._may_have_mlp = mlp
        self._prune = prune
        self._choices = Selection()

    def select(self, data: Interactions, held_out: HeldOut | None, run: Run) -> Fitted:
        weighted = WeightedInteractions(data, run.device)
        unseen = WeightedInteractions(held_out.data, run.device) if held_out else None
        self._prior = ItemPrior(weighted, run.rng())
        structure = find_structure(weighted, run.stage("testing edges", 0, 0.1), prune=self._prune)
        parts = self.fit_features(structure, self._prior, run.stage("features", 0.1, 0.25))
        if unseen and parts.stable.regression.allowed.any():
            if self._choose_penalties(parts, unseen, run.stage("penalties", 0.25, 0.3)):
                parts = self.fit_features(structure, self._prior, run.stage("features again", 0.3, 0.4))
            if weighted.shown_share <= MOSTLY_SHOWN:
                parts = self._try_extras(parts, unseen, run.stage("trying", 0.4, 0.45))
        users = _users(parts, weighted, run)
        others = _users(parts, unseen, run) if unseen else None
        base = feature_model(parts)
        self.history = HistoryStage(base, run)
        self.history.select(base, users, others, run.stage("events", 0.45, 1))
        return self._export(parts, self.history)

    def refit(self, data: Interactions, run: Run) -> Fitted:
        weighted = WeightedInteractions(data, run.device)
        parts = self._fit_as_selected(weighted, self._prior, run)
        self.history.refit(feature_model(parts), _users(parts, weighted, run), run.stage("history", 0.55, 1))
        return self._export(parts, self.history)

    def fit_on_earlier_events(self, data: Interactions, run: Run) -> Fitted:
        """With what `select` settled, but knowing no events or items beyond `data`. `refit` is unaffected."""
        weighted = WeightedInteractions(data, run.device)
        parts = self._fit_as_selected(weighted, ItemPrior(weighted, run.rng(), self._prior.widths), run)
        base = feature_model(parts)
        history = HistoryStage(base, run)
        history.follow(self.history, base, _users(parts, weighted, run), run.stage("history", 0.55, 1))
        return self._export(parts, history)

    def _fit_as_selected(self, weighted: WeightedInteractions, prior: ItemPrior, run: Run) -> Parts:
        audience = self._choices.audience_penalty < _OFF
        structure = find_structure(weighted, run.stage("testing edges", 0, 0.15), audience, self._prune)
        parts = self.fit_features(structure, prior, run.stage("features", 0.15, 0.5))
        if not self._choices.mlp:
            return parts
        stage = run.stage("MLP branch", 0.5, 0.55)
        return replace(parts, stable=extras.with_mlp(parts.stable, parts.found_bias, stage))

    def _choose_penalties(self, parts: Parts, unseen: WeightedInteractions, run: Run) -> bool:
        """Whether other penalties than the usual ones rank clearly better."""
        options = [(0.4, 1.0), (3.0, 1.0), *[(1.0, _OFF)] * parts.structure.has_audience_factors]
        best = parts.stable
        held_out = HeldOut(unseen.data)
        for n, option in enumerate(options):
            stage = run.stage(f"setting {n + 1}", n / len(options), (n + 1) / len(options))
            candidate = extras.with_penalties(
                parts.stable, parts.structure.penalties(False, *option), parts.found_bias, stage
            )
            if parts.structure.space.weighted.shown_share > MOSTLY_SHOWN:
                is_better = extras.compares_better(candidate, best, unseen, run)
            else:
                is_better = extras.ranks_better(candidate, best, parts.found_bias, held_out, run)
            if run.from_leader(is_better):
                best = candidate
                self._choices.penalty, self._choices.audience_penalty = option
        return best is not parts.stable

    def fit_features(self, structure: Structure, prior: ItemPrior, run: Run) -> Parts:
        """The item biases and the weights each depend on the other, so they take turns."""
        space = structure.space
        choices = self._choices
        weighted = space.weighted
        neumf = new_neumf(space, run)

        def start(known: bool, clicks: ClickModel | None) -> ColdModel:
            regression = structure.regression(known)
            penalties = structure.penalties(known, choices.penalty, choices.audience_penalty)
            return ColdModel(regression, penalties, new_learner(regression, penalties, run), neumf, clicks)

        stable = start(False, weighted.clicks)
        share = extras.ANTI_SHARE if choices.anti_preference else 0.0
        any_found = weighted.found_popularity.any()
        found_bias = weighted.first_item_bias if any_found else np.zeros(weighted.data.item_count)
        if any_found and weighted.data.item_user_counts.mean() < _SPARSE:
            even = np.full(len(found_bias), weighted.found_popularity.sum() / len(found_bias))
            found_bias = prior.item_bias(weighted, even)
        stable.fit(found_bias, run.stage("ranking", 0.1, 0.5), share)
        for turn in range(_CLICK_ROUNDS if stable.clicks else 0):
            if turn:
                stable.fit(found_bias, run.stage(f"ranking, turn {turn + 1}", 0.5, 0.6), share, epochs=2)
            clicks = fit_click_model(weighted.data, stable.lifts(weighted, run), weighted.summed)
            stable = replace(stable, clicks=clicks)
        found_bias = found_bias + space.features @ to_numpy(neumf.offset)[:, 0]
        neumf.requires_grad_(False).offset.zero_()
        if any_found:
            exposures = exposure(
                weighted, stable.queries(weighted, run), space.factors, found_bias, run.rng()
            )
            found_bias = prior.item_bias(weighted, exposures)
        item_bias = (
            prior.with_click_rates(weighted, found_bias, stable.clicks) if stable.clicks else found_bias
        )
        known = start(True, stable.clicks) if True in structure.base_penalties else None
        if known is not None:
            known.fit(found_bias, run.stage("known environments", 0.7, 1), share)
        return Parts(structure, stable, known, found_bias, item_bias, prior)

    def _try_extras(self, parts: Parts, unseen: WeightedInteractions, run: Run) -> Parts:
        model = parts.stable
        item_bias = parts.found_bias
        choices = self._choices
        candidate = extras.with_anti_preference(
            model, item_bias, run.stage("anti-preference negatives", 0, 0.4)
        )
        choices.anti_preference = run.from_leader(extras.helps(candidate, model, item_bias, unseen, run))
        model = candidate if choices.anti_preference else model
        if not self._may_have_mlp:
            return replace(parts, stable=model)
        candidate = extras.with_mlp(model, item_bias, run.stage("MLP branch", 0.4, 1))
        choices.mlp = run.from_leader(extras.helps(candidate, model, item_bias, unseen, run))
        return replace(parts, stable=candidate if choices.mlp else model)

    def _export(self, parts: Parts, history: HistoryStage) -> Fitted:
        structure = parts.structure
        choices = self._choices
        switches = {
            "the MLP branch": choices.mlp,
            "anti-preference negatives": choices.anti_preference,
            "learned item factors (taste) as an effect of user features": structure.user_edges.present[
                :, len(structure.item_edges.strength) :
            ].any(),
            "single items' audiences": structure.has_audience_factors and choices.audience_penalty < _OFF,
            "item factors learned from histories": history.has_factors,
        }
        notes = [
            f"{verb} by validation and the edge tests: {'; '.join(names)}."
            for verb, state in (("Kept", True), ("Switched off", False))
            if (names := [name for name, on in switches.items() if bool(on) == state])
        ]
        if structure.space.weighted.data.schema.users and not structure.user_edges.present.any():
            notes.append(
                "No user feature has a measurable effect on what users choose, so new users all get one list."
            )
        if structure.user_edges.present.any():
            notes.append(_what_edges_rule_out(structure.space.weighted))
        chosen = asdict(choices) | {"history_factors": history.has_factors}
        return replace(export(parts, history.model), notes=notes, choices=chosen)


def _what_edges_rule_out(weighted: WeightedInteractions) -> str:
    if not weighted.shown_share:
        return (
            "The log has no impressions that led to a liking, so an edge may reflect what your site showed "
            "to whom, and not what they prefer. Log impressions to rule that out."
        )
    data = weighted.data
    return (
        f"{data.was_shown.mean():.0%} of the likings came of {data.impressions.size:,} showings, and were "
        "compared with what the same users passed over."
    )


def _users(parts: Parts, weighted: WeightedInteractions, run: Run) -> Users:
    return Users(weighted, run.tensor(parts.fullest.queries(weighted, run)))


def feature_model(parts: Parts) -> FeatureModel:
    space = parts.structure.space
    tower = space.user_tower * to_numpy(parts.stable.neumf.h)
    node_of_column = np.repeat(np.arange(len(space.widths)), space.widths)
    nodes = len(space.weighted.data.schema.items) + 2  # and the two parts of taste, used or not
    clicks = parts.stable.clicks
    return FeatureModel(space.factors, space.features, tower, parts.found_bias, node_of_column, nodes, clicks)
