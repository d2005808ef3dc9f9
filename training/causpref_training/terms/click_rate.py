"""What training expects of each item's showings, for the live click rates to be compared with."""

from typing import Self

import numpy as np

from causpref.arrays import Floats
from causpref.data.schema import TermSpec
from causpref.data.slots import USUAL_SLOT_EFFECTS, slot_bands
from causpref.scoring.terms.click_rate import ClickRateTerm
from causpref_training.data.click_model import fit_click_model
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import Draft, TermTrainer

_DRIFT = 0.15**2  # the variance of an item's log-odds from one training to the next
# For a log without impressions. The overall level is soon corrected by the live events.
_USUAL_ODDS = 0.05
_USUAL_VARIANCE = 0.5**2  # of items' log-odds
_ENOUGH_INFORMATION = 20  # at which an item's log-odds are known to within about 0.2
_FEWEST_ENOUGH = 100  # showings
_MOST_ENOUGH = 500


class ClickRateTrainer(TermTrainer):
    IS_FITTED = False

    def __init__(self) -> None:
        self.spec = TermSpec(kind=ClickRateTerm.KIND)

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        """A site whose events have times may begin to send impressions any day."""
        return [cls()] if data.impressions.size or data.is_timed else []

    def draft(self, data: Interactions) -> Draft:
        was_trained = bool(data.impressions.taken.any())
        if was_trained:
            settings, arrays = _from_showings(data)
        else:
            settings = {"usual_odds": _USUAL_ODDS, "bias_share": 0.0, "labelled": True}
            arrays = {
                "slots": USUAL_SLOT_EFFECTS - USUAL_SLOT_EFFECTS[0] + np.log(_USUAL_ODDS),
                "log_odds": np.zeros(1),
                "precisions": np.array([1 / _USUAL_VARIANCE]),
                "showings": np.zeros(1),
            }
        odds = settings["usual_odds"]
        enough = np.clip(_ENOUGH_INFORMATION * (1 + odds) ** 2 / odds, _FEWEST_ENOUGH, _MOST_ENOUGH)
        times = np.r_[data.timestamps, data.impressions.timestamps]
        since = float(np.fmax.reduce(times, initial=0.0))
        settings |= {"since": since, "was_trained": was_trained, "enough_showings": round(enough)}
        return Draft(self.spec.model_copy(update={"settings": settings}), arrays)


def _from_showings(data: Interactions) -> tuple[dict[str, float], dict[str, Floats]]:
    """The items' arrays have one more entry, for any new item."""
    clicks = fit_click_model(data)
    shown = data.daily_showings.showings
    log_odds = clicks.items - clicks.items[shown.items[shown.taken]].mean()  # as the item bias is centred
    slot_effects = clicks.slots[slot_bands(shown.slots)]
    # Serving knows no viewer's level, so the slots are set to fit all viewers together.
    expected = np.exp(slot_effects + log_odds[shown.items])[~shown.taken].sum()
    level = np.log(shown.taken.sum() / max(expected, 1e-9))
    variances = 1 / (np.r_[clicks.precisions, 0] + 1 / clicks.variance) + _DRIFT
    settings = {
        "usual_odds": float(np.exp(slot_effects + level).mean()),
        "bias_share": float(data.was_shown[~data.was_unlogged].mean()),
        "labelled": data.has_labels,
    }
    arrays = {
        "slots": clicks.slots + level,
        "log_odds": np.r_[log_odds, 0],
        "precisions": 1 / variances,
        "showings": np.bincount(shown.items, minlength=data.item_count + 1).astype(float),
    }
    return settings, arrays
