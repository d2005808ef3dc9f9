"""An explanation in a few plain sentences: the score, then what moved it, the largest first."""

from collections.abc import Sequence
from typing import NamedTuple

from causpref.data.blanks import LEFT_BLANK
from causpref.data.columns import TASTE, Value
from causpref.responses import Explanation, NamedItem, Parent, PastEvent, Via
from causpref.scoring.terms.base import FEATURE, HISTORY
from causpref.wording import ViaWording, Wording

VISIBLE = 0.005  # less than this would be shown as 0.00
_MOST_INFLUENCES = 3
_MINOR = 0.2  # of the largest influence; a smaller one is left out
_MOST_NAMED = 2  # items in one clause
_MOST_VALUES = 4  # of a list


class Influence(NamedTuple):
    subject: str
    amount: float
    how: str = ""


class Standing(NamedTuple):
    """An item's value by a term that is the same for everyone, such as the trend."""

    title: str
    amount: float
    above: float  # the share of the items that have less


def summarise(
    why: Explanation,
    wording: Wording,
    environment: tuple[str, str] | None,
    standings: Sequence[Standing],
    lead: Standing | None = None,
) -> str:
    """`environment` is its column and the user's value.

    `lead` is given if general appeal is what lifts the item most. Its title is `popular` or the like.
    """
    parts = why["baseline_parts"]
    influences = [_influence(parent, why["item_id"], wording) for parent in why["parents"]]
    if environment is not None:
        influences.append(Influence("Their {} ({})".format(*environment), parts["environment"]))
    named = _worth_naming(influences)
    if lead is not None and any(-influence.amount > lead.amount for influence in named):
        lead = None  # its appeal is not the main cause of a score that something else lowers by more
    opening = f"{_name(why)} scores {why['score']:z.2f}"
    by = " by as much as 0.01" if any(influence.amount for influence in influences) else ""
    anyone = why["baseline"] - parts["environment"]
    if lead is not None:
        cause = f"mostly because it is {lead.title}" if named else f"because it is {lead.title}"
        appeal = f"its general appeal is {lead.amount:z.2f} above the average item's"
        sentences = [
            f"{opening}, {cause}: {appeal}, and higher than that of {min(lead.above, 0.99):.0%} of items."
        ]
        if not named:
            sentences.append(f"Nothing known about this user changes its score{by}.")
    elif named:
        sentences = [f"{opening}, against {anyone:z.2f} for a user of whom nothing is known."]
    else:
        since = f"since nothing known about this user changes its score{by}"
        sentences = [f"{opening} on its general appeal alone, {since}."]
    for n, (subject, amount, how) in enumerate(named):
        verb = "raises" if amount > 0 else "lowers"
        most = "" if n else " most"
        if n == 0 and lead is not None:
            subject = f"Beyond that, {subject[0].lower()}{subject[1:]}"
        sentences.append(f"{subject} {verb} it{most} ({amount:+.2f}){how}.")
    return " ".join(sentences) + "".join(map(_standing, standings))


def _worth_naming(influences: list[Influence]) -> list[Influence]:
    """The largest few, among them one that points the way that all do together."""
    visible = sorted(
        (one for one in influences if abs(one.amount) > VISIBLE), key=lambda one: -abs(one.amount)
    )
    named = [one for one in visible[:_MOST_INFLUENCES] if abs(one.amount) >= _MINOR * abs(visible[0].amount)]
    total = sum(influence.amount for influence in influences)
    along = [influence for influence in visible if influence.amount * total > 0]
    return named + [influence for influence in along[:1] if influence not in named]


def _standing(standing: Standing) -> str:
    """The zero of such a term means nothing, so the item is compared with the others."""
    title, amount, above = standing
    if abs(amount) <= VISIBLE:
        return ""
    way = "stronger" if above >= 0.5 else "weaker"
    share = min(max(above, 1 - above), 0.99)
    return f" Its {title} ({amount:+.2f} for every user) is {way} than that of {share:.0%} of items."


def _influence(parent: Parent, item_id: str, wording: Wording) -> Influence:
    amount = parent["contribution"]
    told = wording["parents"][parent["kind"]]
    subject = told["subject"].format(feature=parent["feature"])
    via = next((via for via in parent["via"] if not via.get("missing")), None)
    if parent["kind"] == FEATURE.kind:
        return _feature_influence(parent, subject, via, wording)
    how = "" if via is None else _through(via, wording)
    if parent["kind"] == HISTORY.kind:
        how += _deeds(parent, item_id, wording)
    elif not how and (events := _main_events(parent)):
        clause = told.get("raising", "") if amount > 0 else told.get("lowering", "")
        how = clause.format(items=_names(events))
    return Influence(subject, amount, how)


def _feature_influence(parent: Parent, subject: str, via: Via | None, wording: Wording) -> Influence:
    amount = parent["contribution"]
    measure = None if via is None else wording["vias"].get(via["feature"])
    if parent["feature"] == LEFT_BLANK:
        subject = f"What they left blank ({str(parent['value']).strip('()')})"
    elif parent["value"] is not None and not (measure and measure.get("replaces_value")):
        subject += f" ({_shown(parent['value'])})"
    if via is None:
        lacks = [f", by a guess at its {via['feature']}, which is not known" for via in parent["via"]]
        return Influence(subject, amount, "".join(lacks[:1]))
    if "matched" in via:
        return Influence(
            subject, amount, f": it matches the item's {via['feature']} ({_shown(via['matched'])})"
        )
    if via["feature"] == TASTE and not via["value"]:
        like = "like" if amount > 0 else "unlike"
        examples = f", for example {_names(via['examples'])}" if via.get("examples") else ""
        return Influence(subject, amount, f": it is {like} what such users favour{examples}")
    return Influence(subject, amount, _through(via, wording))


def _deeds(parent: Parent, item_id: str, wording: Wording) -> str:
    """What the user did that counts most in their history."""
    events = _main_events(parent)
    deeds = []
    for event in events:
        if event["item_id"] == item_id:
            deeds.append("turned this very item down" if event.get("negative") else _deed(parent, wording))
    others = [event for event in events if event["item_id"] != item_id]
    if chosen := [event for event in others if not event.get("negative")]:
        elsewhere = ", which points to other items" if parent["contribution"] < 0 else ""
        deeds.append(f"chose {_names(chosen)}{elsewhere}")
    if rejected := [event for event in others if event.get("negative")]:
        deeds.append(f"turned down {_names(rejected)}")
    return f"; what counts most is that they {', and '.join(deeds)}" if deeds else ""


def _deed(parent: Parent, wording: Wording) -> str:
    """What the user did with the very item that is explained."""
    for via in parent["via"]:
        measure = wording["vias"].get(via["feature"])
        if measure and "deed" in measure and via["value"]:
            return measure["deed"].format(value=_measured(via["value"], measure))
    return "chose this very item"


def _main_events(parent: Parent) -> list[PastEvent]:
    """Those that pull the parent's way, and are not minor beside the strongest."""
    events = [e for e in parent.get("events", ()) if e["contribution"] * parent["contribution"] > 0]
    return [event for event in events if event["contribution"] / events[0]["contribution"] >= _MINOR]


def _through(via: Via, wording: Wording) -> str:
    if measure := wording["vias"].get(via["feature"]):
        return measure.get("clause", "").format(value=_measured(via["value"], measure))
    if via["value"] is None:
        return (
            ", through what else such users choose"
            if via["feature"] == TASTE
            else f", through its {via['feature']}"
        )
    if via["feature"] == TASTE:
        return f", through its words ({_shown(via['value'])})"
    counted = via.get("counted", [])
    lacking = via.get("lacking", [])
    values = [*counted, *(f"not {value}" for value in lacking[: 1 if counted else 2])]
    return f", through its {via['feature']} ({_shown(values or via['value'])})"


def _name(item: NamedItem | Explanation) -> str:
    return _shown(item["label"]) if item["label"] else f"Item {item['item_id']}"


def _names(items: Sequence[NamedItem]) -> str:
    """Labels are quoted, since they may hold commas and "and" themselves."""
    names = [f"“{_name(item)}”" if item["label"] else f"item {item['item_id']}" for item in items]
    return " and ".join(names[:_MOST_NAMED])


def _measured(value: Value, measure: ViaWording) -> str:
    unit = measure.get("unit")
    if unit is None or not isinstance(value, int | float):
        return _shown(value)
    if unit == "km":
        return _distance(value)
    return {1: "once", 2: "twice"}.get(round(value), f"{_shown(value)} times")


def _distance(km: float) -> str:
    if km < 0.995:
        return f"{round(km, 2) * 1000:.0f} m" if km >= 0.01 else "under 10 m"
    return f"{km:.1f} km" if km < 10 else f"{km:,.0f} km"


def _shown(value: Value) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value[:_MOST_VALUES])) + (", …" if len(value) > _MOST_VALUES else "")
    return f"{value:.10g}" if isinstance(value, int | float) else str(value)
