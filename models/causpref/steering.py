"""The options with which a caller steers a list, and their limits. The catalogue checks the columns."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from causpref.errors import QueryError, suggestion

AllOf = Mapping[str, Mapping[str, Any]]
Filter = AllOf | Sequence[AllOf]  # of a list, any must hold
Boosts = Sequence[Mapping[str, Any]]

MOST_ALTERNATIVES = 20  # in a list of filters
MOST_BOOSTS = 20
MOST_BOOST = 1000.0
MOST_CAPPED = 5  # columns in max_per
MOST_FIELDS = 100
_BOOST_EXAMPLE = '{"filter": {"cuisine": {"eq": "hotpot"}}, "by": 0.5}'


def check_boosts(boosts: Boosts) -> None:
    if not isinstance(boosts, list | tuple) or len(boosts) > MOST_BOOSTS:
        raise QueryError("boost", f"Give a list of up to {MOST_BOOSTS} boosts, such as [{_BOOST_EXAMPLE}].")
    for n, boost in enumerate(boosts):
        if not isinstance(boost, Mapping):
            raise QueryError(f"boost.{n}", f"Give a filter and an amount, such as {_BOOST_EXAMPLE}.")
        check_keys(f"boost.{n}", boost, ("filter", "by"))
        if not boost.get("filter"):
            raise QueryError(f"boost.{n}.filter", f"Say which items to boost, as in {_BOOST_EXAMPLE}.")
        if not (is_number(boost.get("by")) and abs(boost["by"]) <= MOST_BOOST):
            raise QueryError(f"boost.{n}.by", f"Give a number from {-MOST_BOOST:g} to {MOST_BOOST:g}.")


def check_caps(caps: Mapping[str, int]) -> None:
    if not isinstance(caps, Mapping) or len(caps) > MOST_CAPPED:
        raise QueryError(
            "max_per", f'Give up to {MOST_CAPPED} item columns and their counts, such as {{"cuisine": 2}}.'
        )
    for name, most in caps.items():
        if isinstance(most, bool) or not isinstance(most, Integral) or most < 1:
            raise QueryError(f"max_per.{name}", "Give a whole number from 1 up. A filter leaves a value out.")


def check_share(share: float) -> None:
    if not (is_number(share) and 0 <= share <= 1):
        raise QueryError("explore", "Give a share of the places from 0 to 1, such as 0.1.")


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


def is_number(value: Any) -> bool:
    """A finite one."""
    real = isinstance(value, int | float | Real) and not isinstance(value, bool)
    return real and bool(abs(value) <= sys.float_info.max)
