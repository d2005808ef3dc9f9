"""Recognise the id and event columns under the names that exports give them."""

from collections.abc import Collection, Iterable

from causpref.data.columns import name_words


def name_key(name: str) -> str:
    """What two spellings of a column name have in common."""
    return "".join(name_words(name)) or name


def _ids(nouns: str) -> frozenset[str]:
    return frozenset(key for noun in nouns.split() for key in (noun, f"{noun}id", f"id{noun}"))


ALIASES: dict[str, frozenset[str]] = {
    "user_id": _ids(
        "user customer client member visitor account consumer buyer reader reviewer player profile"
    )
    | {"uid"},
    "item_id": _ids("item product movie film book article place restaurant business song track video game")
    | {"iid", "sku", "isbn", "asin", "contentid", "listingid", "recipeid", "courseid", "stockcode"},
    "timestamp": frozenset(
        [
            "time",
            "ts",
            "date",
            "datetime",
            "createdat",
            "occurredat",
            "eventtime",
            "eventdate",
            "eventtimestamp",
            "orderdate",
            "purchasedate",
            "invoicedate",
            "ratedat",
            "unixtime",
        ]
    ),
    "position": frozenset(),
    "rating": frozenset({"stars", "bookrating", "userrating", "starrating"}),
    "event": frozenset({"eventtype", "eventname", "action", "interaction", "interactiontype"}),
    "event_id": frozenset(),
}


def matching(name: str, header: Collection[str]) -> list[str]:
    """The column of exactly this name, or else those that differ from it in case and punctuation."""
    key = name_key(name)
    return [name] if name in header else [column for column in header if name_key(column) == key]


def aliased(field: str, header: Iterable[str]) -> list[str]:
    """The columns whose names usually mean `field`; `product_id` outranks `product`."""
    found = [column for column in header if name_key(column) in ALIASES[field]]
    return [column for column in found if name_key(column).endswith("id")] or found
