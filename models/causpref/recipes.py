"""Recipes, and the layering of a recipe, a placement and a request into one `Query`."""

from collections.abc import Mapping, Sequence
from typing import Any

from causpref.arrays import Weights
from causpref.errors import QueryError, suggestion
from causpref.query import Query
from causpref.steering import check_boosts, check_pins

Layer = Mapping[str, Any]  # fields of a `Query`. One that is absent or None is left to the layers below

_LEVELLED = 40
_UNTUNED = 0.02  # above 0, so that general appeal still orders what nothing else tells apart
DEFAULT_RECIPE = "for-you"
RECIPES: Mapping[str, Layer] = {
    DEFAULT_RECIPE: {},
    "discover": {"popularity": _UNTUNED, "exclude_seen": True, "latest_events": 5, "levelled": _LEVELLED},
    "bought-together": {
        "popularity": _UNTUNED,
        "exclude_seen": False,
        "latest_events": 0,
        "levelled": _LEVELLED,
    },
    "buy-again": {"only_seen": True, "only_purchases": True, "by_due_date": True},
    "feed": {"fatigue": True, "explore": 0.1},
    "rerank": {"exclude_seen": False, "every_candidate": True},
}


def tuned_recipes(popularities: Weights) -> dict[str, Layer]:
    """The recipes, with the `popularity` that training chose for some of them."""
    tuned = {name: {"popularity": round(value.item(), 4)} for name, value in popularities.items()}
    return {name: {**defaults, **tuned.get(name, {})} for name, defaults in RECIPES.items()}


def layered(
    request: Layer,
    placement: Sequence[Layer] = (),
    *,
    recipes: Mapping[str, Layer] = RECIPES,
    exclude_seen: bool = True,
) -> Query:
    """The request over the placement over the recipe. `placement` is its defaults, then its rules in force.

    A higher layer's field wins, but all filters must hold and all boosts add. The placement's pins are
    joined, a later rule's coming first, and a request's pins replace them.
    """
    fields: dict[str, Any] = {}
    boosts: list[Mapping[str, Any]] = []
    pins: list[Mapping[str, Any]] = []
    for layer in (*placement, request):
        fields.update((name, value) for name, value in layer.items() if value is not None)
        if layer.get("boost") is not None:
            check_boosts(layer["boost"])
            boosts = [*layer["boost"], *boosts]  # the request's first, so that an error numbers them as sent
        if layer.get("pin") is not None:
            check_pins(layer["pin"])
            pins = [*layer["pin"], *([] if layer is request else pins)]
    fields["filter"] = request.get("filter")
    fields["placement_filters"] = [layer["filter"] for layer in placement if layer.get("filter")]
    fields["boost"] = boosts or None
    fields["pin"] = pins

    name = fields.get("recipe", DEFAULT_RECIPE)
    if not isinstance(name, str) or name not in recipes:
        raise QueryError("recipe", f"There is no recipe {name!r}. {suggestion(str(name), recipes)}")
    if name == "rerank":
        if "candidates" not in fields:
            raise QueryError("candidates", "The recipe rerank orders the items you list here. Send some.")
        fields.setdefault("k", len(fields["candidates"]) + len(pins) or 1)
    return Query(**{"exclude_seen": exclude_seen, **recipes[name], **fields})
