"""Turn the messages of Segment's tracking API, and the rows of a GA4 export, into events.

A message comes from outside, so any part of it may be missing or of the wrong type. Such a part is left
out; nothing here raises.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from causpref.data.cleaning import clean
from causpref.data.columns import Column, name_words
from causpref.data.dataset import MAX_SLOT, MAX_VALUE
from causpref.data.event_names import names_an_impression

Message = Mapping[str, Any]

_ORDERS = frozenset({"ordercompleted", "completedorder", "orderplaced", "placedorder", "purchase"})
_REFUNDS = frozenset({"orderrefunded", "refundedorder", "ordercancelled", "ordercanceled", "refund"})
_NUMBER = Column(name="number", type="number")
_NOT_SET = "(not set)"  # GA4's empty value


def identity(message: Message) -> tuple[str | None, str | None]:
    """The user id and the anonymous id. In an `alias`, the second is its `previousId`."""
    anonymous_key = "previousId" if message.get("type") == "alias" else "anonymousId"
    return _first_text(message, "userId"), _first_text(message, anonymous_key)


def track_events(message: Message) -> list[dict[str, Any]]:
    """An event for each product of a `track` message, with the keys of a posted event; otherwise none.

    The timestamp is as the message wrote it. Keys without a value are left out.
    """
    user_id = _first_text(message, "userId", "anonymousId")
    name = _first_text(message, "event")
    if message.get("type") != "track" or user_id is None or name is None:
        return []
    properties = _object(message.get("properties"))
    listed = _objects(properties.get("products"))
    products = listed or [properties]
    id_keys = ("product_id", "productId", "sku", "id") if listed else ("product_id", "productId", "sku")
    key = "".join(name_words(name))
    sign = 1 if key in _ORDERS else -1 if key in _REFUNDS else 0
    amounts = _amounts(products, properties) if sign else [None] * len(products)
    slots = _slots(products, is_shown_list=bool(listed) and names_an_impression(name))
    message_id = _first_text(message, "messageId")
    events = []
    for index, (product, amount, slot) in enumerate(zip(products, amounts, slots, strict=True)):
        event = {
            "user_id": user_id,
            "item_id": _first_text(product, *id_keys),
            "event": name,
            "event_id": f"{message_id}:{index}" if message_id and listed else message_id,
            "timestamp": message.get("timestamp") or message.get("originalTimestamp"),
            "rating": _number(product.get("rating")) if key == "productreviewed" else None,
            "basket_id": (_first_text(properties, "order_id", "orderId") or message_id) if sign else None,
            "value": None if amount is None else amount if sign > 0 else -abs(amount),
            "slot": slot,
            "recommendation_id": _first_text(product, "recommendation_id")
            or _first_text(properties, "recommendation_id"),
        }
        if event["item_id"] is not None:
            events.append({field: value for field, value in event.items() if value is not None})
    return events


def message_from_ga4(row: Message) -> Message:
    """A row of GA4's BigQuery export, as the `track` message that says the same."""
    order = _object(row.get("ecommerce"))
    parameters = {
        _first_text(parameter, "key"): _object(parameter.get("value")).get("string_value")
        for parameter in _objects(row.get("event_params"))
    }
    products = [
        {
            "product_id": item.get("item_id"),
            "price": item.get("price"),
            "quantity": item.get("quantity"),
            "position": item.get("item_list_index"),
        }
        for item in _objects(row.get("items"))
    ]
    return {
        "type": "track",
        "event": row.get("event_name"),
        "userId": row.get("user_id"),
        "anonymousId": row.get("user_pseudo_id"),
        "timestamp": row.get("event_timestamp"),
        "properties": {
            "products": products,
            "order_id": order.get("transaction_id"),
            "revenue": order.get("purchase_revenue") or order.get("refund_value"),
            "recommendation_id": parameters.get("recommendation_id"),
        },
    }


def _amounts(products: Sequence[Message], order: Message) -> list[float | None]:
    """Each line's price times its quantity. If no line has a price, they share the order's total."""
    quantities = [_number(product.get("quantity")) for product in products]
    counts = [1.0 if quantity is None else quantity for quantity in quantities]
    prices = [_number(product.get("price")) for product in products]
    if all(price is None for price in prices) and sum(counts) > 0:
        totals = (_number(order.get(key)) for key in ("revenue", "total", "value"))
        total = next((total for total in totals if total is not None), None)
        prices = [None if total is None else total / sum(counts)] * len(products)
    amounts = [None if price is None else price * count for price, count in zip(prices, counts, strict=True)]
    return [
        round(amount, 9) if amount is not None and abs(amount) <= MAX_VALUE else None for amount in amounts
    ]


def _slots(products: Sequence[Message], *, is_shown_list: bool) -> list[int | None]:
    """Each product's `position`. A shown list may count from 0, or give no positions and go by its order."""
    positions = [_number(product.get("position")) for product in products]
    if is_shown_list and all(position is None for position in positions):
        positions = list(range(1, len(products) + 1))
    elif is_shown_list and 0 in positions:
        positions = [None if position is None else position + 1 for position in positions]
    return [
        int(position) if position is not None and 1 <= position <= MAX_SLOT and position % 1 == 0 else None
        for position in positions
    ]


def _first_text(values: Message, *keys: str) -> str | None:
    """The first of these keys that holds text or a whole number."""
    for key in keys:
        value = values.get(key)
        if type(value) is int or (type(value) is float and value.is_integer()):
            return str(int(value))
        if isinstance(value, str) and value.strip() and value != _NOT_SET:
            return value
    return None


def _number(value: object) -> float | None:
    """By the rules for a posted value, so `"$19.99"` is one."""
    try:
        number = clean(_NUMBER, value)
    except ValueError:
        return None
    return number if isinstance(number, float) else None


def _object(value: object) -> Message:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[Message]:
    """A bare value in a list of products is taken for the product's id."""
    if not isinstance(value, list):
        return []
    return [part if isinstance(part, dict) else {"product_id": part} for part in value]
