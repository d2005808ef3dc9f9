"""Which of a user's events are purchases, going by their names."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from causpref.data.columns import name_words
from causpref.data.dataset import PositiveRule
from causpref.query import Event

Action = Literal["bought", "viewed", "saved", "other"]

# A word of a name matches if it begins with one of these.
_BUYING = (
    "purchas",
    "buy",
    "bought",
    "order",
    "reorder",
    "transaction",
    "paid",
    "checkout",
    "booked",
    "booking",
)
_VIEWING = ("view", "pageview", "pv", "click", "select", "open", "look", "brows", "search", "detail")
_SAVING = ("add", "cart", "basket", "wish", "fav", "like", "save", "bookmark", "shar", "compar", "review")
_UNFINISHED = ("begin", "start", "initiat", "step", "abandon", "enter")


@lru_cache(maxsize=4096)
def action_of(name: str | None) -> Action:
    """`Order Completed` is bought, `view_item` is viewed, and `add_to_cart` or `begin_checkout` is saved."""
    words = name_words(name or "")

    def says(stems: tuple[str, ...]) -> bool:
        return any(word.startswith(stems) for word in words)

    if says(_VIEWING):
        return "viewed"
    if says(_UNFINISHED) and (says(_BUYING) or says(("payment",))):
        return "saved"
    if says(_BUYING):
        return "bought"
    return "saved" if says(_SAVING) else "other"


def purchases(history: Sequence[str | Event], rule: PositiveRule) -> list[Event]:
    """A history's purchases, and its negative events, so that what was returned stays out.

    An event without a name is a purchase. So is one whose name says nothing, such as `visit`, unless
    another of the user's events is named as a purchase.
    """
    events = [Event(entry) if isinstance(entry, str) else entry for entry in history]
    weights = {kind: rule.weight(*kind) for kind in {(e.rating, e.event, e.weight) for e in events}}
    names_purchases = any(
        weight > 0 and action_of(name) == "bought" for (_, name, _), weight in weights.items()
    )
    counted = "bought" if names_purchases else "other"
    return [
        event
        for event in events
        if event.event is None
        or action_of(event.event) == counted
        or weights[event.rating, event.event, event.weight] < 0
    ]
