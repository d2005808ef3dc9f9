"""Event names that are plainly no liking."""

from functools import lru_cache

from causpref.data.columns import name_words

# These decide wherever they stand in a name, as in `order_cancelled`.
_NEGATIVE_STEMS = ("dislik", "refund", "cancel", "downvot", "reject", "chargeback")
_NEUTRAL_STEMS = ("impression", "undo", "remov", "skip")
# These decide only as the whole name, its subject aside: `item_returned` does, `return_visit` does not.
_NEGATIVE = frozenset(
    {"return", "returns", "returned", "hide", "hid", "hidden", "block", "blocked", "hate", "hated"}
    | {"thumbsdown", "thumbdown", "votedown", "notinterested", "notliked", "negative"}
)
_NEUTRAL = frozenset(
    {"shown", "displayed", "served", "exposure", "exposed", "viewlist", "dismiss", "dismissed", "noclick"}
    | {"unlike", "unliked", "unfollow", "unsubscribe", "unfavorite", "unfavourite", "unsave", "notclicked"}
)
_SUBJECTS = frozenset({"item", "product", "order", "purchase", "content", "user", "event"})


@lru_cache(maxsize=4096)
def default_weight(event: str) -> float:
    """-1 for a rejection, 0 for what the user was only shown or took back, and otherwise 1."""
    words = [word for word in name_words(event) if word not in _SUBJECTS]
    whole = "".join(words)
    if whole in _NEUTRAL or any(word.startswith(_NEUTRAL_STEMS) for word in words):
        return 0.0
    return -1.0 if whole in _NEGATIVE or any(word.startswith(_NEGATIVE_STEMS) for word in words) else 1.0
