"""How the terms of a score are put in words. Summaries use it, and the console gets it from `GET /graph`."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class ParentWording(TypedDict):
    """One kind of parent."""

    subject: str  # begins a sentence, as "Their basket" or "The boost on {feature}" does
    unit: NotRequired[str]  # what the parent's value counts, in the singular
    raising: NotRequired[str]  # a clause that names its events as {items}, if it raises the score
    lowering: NotRequired[str]  # the same, if it lowers the score
    reason: NotRequired[str]  # for a shopper, if this parent is what lifts an item most


class ViaWording(TypedDict):
    """A `via` that a term measures, and that is no column of the items. Each text may hold {value}."""

    label: str  # stands alone, as "{value} away" does
    clause: NotRequired[str]  # ends a sentence of a summary, as ": it is {value} away" does
    deed: NotRequired[str]  # what the user did with this very item, as in "they chose this very item {value}"
    unit: NotRequired[Literal["km", "times"]]
    replaces_value: NotRequired[bool]  # true if it is shown instead of the parent's own value


class RelationWording(TypedDict):
    """A kind of edge in the graph, other than an effect."""

    sign: str  # a few characters, drawn on the edge
    legend: str
    via: NotRequired[str]  # the `via` that is measured along the edge, if that is not the edge's target
    same_value: NotRequired[bool]  # true if the edge holds for any value that both of its ends have


class Wording(TypedDict):
    parents: dict[str, ParentWording]  # by the parent's `kind`
    vias: dict[str, ViaWording]  # by the via's `feature`
    relations: dict[str, RelationWording]  # by the edge's `relation`
