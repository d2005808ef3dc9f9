"""What an event's name says by default: a rejection, an impression, or the undoing of an earlier event."""

import re
from functools import lru_cache

from causpref.data.columns import name_words

# These decide wherever they stand in a name, as in `order_cancelled`.
_NEGATIVE_STEMS = ("dislik", "refund", "cancel", "downvot", "reject", "chargeback")
_FAILED_STEMS = ("fail", "declin", "void")
_NEUTRAL_STEMS = ("undo", "remov", "skip", *_FAILED_STEMS)
# These decide only as the whole name, its subject aside: `item_returned` does, `return_visit` does not.
_NEGATIVE = frozenset(
    {"return", "returns", "returned", "hide", "hid", "hidden", "block", "blocked", "hate", "hated"}
    | {"thumbsdown", "thumbdown", "votedown", "notinterested", "notliked", "negative"}
)
_NEUTRAL = frozenset({"dismiss", "dismissed"})
_SHOWN = frozenset({"shown", "displayed", "served", "exposure", "exposed", "noclick", "notclicked"})
_LISTS = "(item|product)?(list|promotion|promo|searchresults|recommendations?)"
_LIST_VIEWED = re.compile(f"view(ed)?{_LISTS}|{_LISTS}(view|viewed|shown|displayed|filtered)")
_SUBJECTS = frozenset({"item", "product", "order", "purchase", "content", "user", "event"})

_UN_VERB = re.compile(
    "un((?:lik|dislik|lov|follow|subscrib|favou?rit|sav|star|bookmark|pin|wishlist|upvot|hid|block).*)"
)
_REMOVAL = re.compile("(?:removed?|deleted?|undo)(?:from)?(.*)|(.*?)(?:removed?|deleted?|undone|undo)")
_ADDITION = re.compile("^add(ed)?(to)?|add(ed)?$")
_ENDING = re.compile("(ing|ed|es|e|s)$")
_SYNONYMS = {"": "cart", "basket": "cart", "bag": "cart", "favourit": "favorit", "hidden": "hid"}


@lru_cache(maxsize=4096)
def default_weight(event: str) -> float:
    """-1 for a rejection, 0 for what was only shown, failed or was taken back, and otherwise 1."""
    words = _words(event)
    whole = "".join(words)
    if names_an_impression(event) or kind_taken_back(event) is not None:
        return 0.0
    if whole in _NEUTRAL or any(word.startswith(_NEUTRAL_STEMS) for word in words):
        return 0.0
    return -1.0 if whole in _NEGATIVE or any(word.startswith(_NEGATIVE_STEMS) for word in words) else 1.0


@lru_cache(maxsize=4096)
def names_an_impression(event: str) -> bool:
    """Whether the name says that the item was only shown: `impression`, `view_item_list`, `shown`."""
    words = _words(event)
    whole = "".join(words)
    is_list = _LIST_VIEWED.fullmatch(whole) is not None
    return is_list or whole in _SHOWN or any(word.startswith("impression") for word in words)


def names_a_failed_order(status: str) -> bool:
    """Whether a status says that nothing was bought in the end: `cancelled`, `wc-refunded`, `failed`."""
    stems = ("refund", "cancel", "returned", "chargeback", "reject", *_FAILED_STEMS)
    return any(word.startswith(stems) for word in name_words(status))


@lru_cache(maxsize=4096)
def event_kind(event: str) -> str:
    """A key that `like` and `Product Liked` share, as do `wishlist` and `add_to_wishlist`."""
    return _kind(_ADDITION.sub("", "".join(_words(event))))


@lru_cache(maxsize=4096)
def kind_taken_back(event: str) -> str | None:
    """The `event_kind` that this name takes back, as `unlike` does `like`; None for most names."""
    whole = "".join(_words(event))
    if found := _UN_VERB.fullmatch(whole):
        return _kind(found[1])
    if whole != "undo" and (found := _REMOVAL.fullmatch(whole)):
        return _kind(_ADDITION.sub("", found[1] or found[2] or ""))
    return None


def _words(event: str) -> list[str]:
    words = name_words(event)
    return [word for word in words if word not in _SUBJECTS] or words


def _kind(action: str) -> str:
    """The action without its ending. A bare `Product Added` or `Product Removed` is about the cart."""
    stem = re.sub(r"(.)\1$", r"\1", _ENDING.sub("", action))
    return _SYNONYMS.get(stem, stem)
