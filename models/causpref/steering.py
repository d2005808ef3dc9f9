"""The options with which a caller steers a list, and their limits. The catalogue checks the columns."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from causpref.errors import QueryError, suggestion

AllOf = Mapping[str, Mapping[str, Any]]
Filter = AllOf | Sequence[AllOf]  # of a list, any must hold
Boosts = Sequence[Mapping[str, Any]]
Pins = Sequence[Mapping[str, Any]]

MOST_ALTERNATIVES = 20  # in a list of filters
MOST_BOOSTS = 20  # of a request, of a placement's defaults, or of one rule
MOST_BOOSTS_IN_ALL = 200
MOST_BOOST = 1000.0
MOST_CAPPED = 5  # columns in max_per
MOST_FIELDS = 100
MOST_PINS = 50
MOST_PINNED_RANK = 1000
MOST_RELEVANCE = 1e6
_BOOST_EXAMPLE = '{"filter": {"cuisine": {"eq": "hotpot"}}, "by": 0.5}'


def check_boosts(boosts: Boosts, most: int = MOST_BOOSTS) -> None:
    if not isinstance(boosts, list | tuple) or len(boosts) > most:
        raise QueryError("boost", f"Give a list of up to {most} boosts, such as [{_BOOST_EXAMPLE}].")
    for n, boost in enumerate(boosts):
        if not isinstance(boost, Mapping):
            raise QueryError(f"boost.{n}", f"Give a filter and an amount, such as {_BOOST_EXAMPLE}.")
        check_keys(f"boost.{n}", boost, ("filter", "by"))
        if not boost.get("filter"):
            raise QueryError(f"boost.{n}.filter", f"Say which items to boost, as in {_BOOST_EXAMPLE}.")
        if not (is_number(boost.get("by")) and abs(boost["by"]) <= MOST_BOOST):
            raise QueryError(f"boost.{n}.by", f"Give a number from {-MOST_BOOST:g} to {MOST_BOOST:g}.")


def check_pins(pins: Pins) -> None:
    example = '{"item_id": "r7", "rank": 1}'
    if not isinstance(pins, list | tuple) or len(pins) > MOST_PINS:
        raise QueryError("pin", f"Give a list of up to {MOST_PINS} pins, such as [{example}].")
    for n, pin in enumerate(pins):
        if not isinstance(pin, Mapping):
            raise QueryError(f"pin.{n}", f"Give an item and its rank, such as {example}.")
        check_keys(f"pin.{n}", pin, ("item_id", "rank"))
        if not (isinstance(pin.get("item_id"), str) or is_whole(pin.get("item_id"))):
            raise QueryError(f"pin.{n}.item_id", f"Give the id of the item to pin, as in {example}.")
        if not (is_whole(pin.get("rank")) and 1 <= pin["rank"] <= MOST_PINNED_RANK):
            raise QueryError(f"pin.{n}.rank", f"Give a whole number from 1 to {MOST_PINNED_RANK:,}.")
        if any(earlier["rank"] == pin["rank"] for earlier in pins[:n]):
            raise QueryError(f"pin.{n}.rank", "Another item is pinned at this rank. Give each its own.")
        if any(str(earlier["item_id"]) == str(pin["item_id"]) for earlier in pins[:n]):
            raise QueryError(f"pin.{n}.item_id", "This item is pinned twice. Keep one of its pins.")


def check_relevance(relevance: Mapping[str, float], candidates: Sequence[str] | None) -> None:
    if not isinstance(relevance, Mapping):
        raise QueryError("relevance", 'Give scores by item id, such as {"r7": 1.2}.')
    if relevance and candidates is None:
        raise QueryError("relevance", "These are scores for `candidates`. Send those too.")
    for item, value in relevance.items():
        if not (is_number(value) and abs(value) <= MOST_RELEVANCE):
            limit = f"{MOST_RELEVANCE:,.0f}"
            raise QueryError(f"relevance.{item}", f"Give a number from -{limit} to {limit}.")


def check_caps(caps: Mapping[str, int]) -> None:
    if not isinstance(caps, Mapping) or len(caps) > MOST_CAPPED:
        raise QueryError(
            "max_per", f'Give up to {MOST_CAPPED} item columns and their counts, such as {{"cuisine": 2}}.'
        )
    for name, most in caps.items():
        if not is_whole(most) or most < 1:
            raise QueryError(f"max_per.{name}", "Give a whole number from 1 up. A filter leaves a value out.")


def check_share(share: float) -> None:
    if not (is_number(share) and 0 <= share <= 1):
        raise QueryError("explore", "Give a share of the slots from 0 to 1, such as 0.1.")


def check_fields(names: Sequence[str]) -> None:
    if (
        not isinstance(names, list | tuple)
        or len(names) > MOST_FIELDS
        or not all(isinstance(name, str) for name in names)
    ):
        raise QueryError("fields", f'Give a list of up to {MOST_FIELDS} item columns, such as ["price"].')


def check_keys(field: str, given: Mapping[str, Any], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            raise QueryError(f"{field}.{name}", f"There is no such field. {suggestion(str(name), known)}")


def is_whole(value: Any) -> bool:
    return isinstance(value, int | Integral) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    """Whether this is a finite number."""
    real = isinstance(value, int | float | Real) and not isinstance(value, bool)
    return real and bool(abs(value) <= sys.float_info.max)
