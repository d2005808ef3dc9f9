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
    "rating": frozenset({"stars", "bookrating", "userrating", "starrating"}),
    "event": frozenset({"eventtype", "eventname", "action", "interaction", "interactiontype"}),
}
# Likeliest first. Unlike an alias, such a column is used only if it can be read as the field.
GUESSES: dict[str, tuple[str, ...]] = {
    "rating": ("overall", "overallrating", "reviewrating", "reviewscore", "ratingvalue"),
    "event": ("feedbacktype", "actiontype", "activitytype", "behaviortype", "behaviourtype", "eventaction"),
    "weight": ("weight", "quantity", "qty", "playcount", "plays", "count"),
    "basket_id": tuple(
        noun + suffix
        for suffix in ("id", "no", "number", "")
        for noun in ("basket", "order", "invoice", "receipt", "cart", "transaction")
        if suffix or noun in ("basket", "invoice")
    ),
    "label": ("label", "clicked", "click", "isclick"),
    "slot": ("slot",),
    "value": ("value", "revenue", "salesvalue", "linetotal"),
    "recommendation_id": ("recommendationid",),
}


def matching(name: str, header: Collection[str]) -> list[str]:
    """The column of exactly this name, or else those that differ from it in case and punctuation."""
    key = name_key(name)
    return [name] if name in header else [column for column in header if name_key(column) == key]


def aliased(field: str, header: Iterable[str]) -> list[str]:
    """The columns whose names usually mean `field`.

    `product_id` outranks `product`, and `event_timestamp` outranks `event_date`.
    """
    found = {column: name_key(column) for column in header if name_key(column) in ALIASES.get(field, ())}
    days = {key.removesuffix("stamp").removesuffix("time") + "date" for key in found.values()}
    finest = [column for column, key in found.items() if key not in days]
    return [column for column in finest if found[column].endswith("id")] or finest


def ending_in_an_id(field: str, header: Iterable[str]) -> list[str]:
    """The columns such as `properties.product_id` and `ti_sku`, whose last words name `field`'s id."""
    endings = {key for key in ALIASES[field] if key.endswith("id") or key in ("sku", "isbn", "asin")}
    named = {column: name_words(column) for column in header if field == "item_id" or "." in column}
    return [
        column
        for column, words in named.items()
        if "".join(words[-1:]) in endings or "".join(words[-2:]) in endings
    ]


def other_ids(header: Iterable[str]) -> list[str]:
    """The columns named as ids of something other than a user, a basket or the event itself."""
    known = ALIASES["user_id"].union(GUESSES["basket_id"], {"eventid", "sessionid", "visitid", "requestid"})
    known = known.union(GUESSES["recommendation_id"], {"anonymousid", "deviceid", "distinctid", "messageid"})
    named = {
        column: name_words(column) for column in header if name_key(column) not in known and "." not in column
    }
    return [
        column
        for column, words in named.items()
        if len(words) > 1 and words[-1] == "id" and words[0] != "user"
    ]
