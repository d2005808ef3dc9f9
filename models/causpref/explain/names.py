"""Names for the two nodes of the graph that are no column of anyone's tables."""

from causpref.data.blanks import LEFT_BLANK
from causpref.data.columns import TASTE

READABLE_NAMES = {LEFT_BLANK: "fields left blank", TASTE: "taste (learned from who chose what)"}


def readable_node(node_id: str) -> str:
    """A node's id as a person should read it. Any column's stays as it is, such as `user.age`."""
    side, _, feature = node_id.partition(".")
    is_derived = (side, feature) in (("user", LEFT_BLANK), ("item", TASTE))
    return f"{side}: {READABLE_NAMES[feature]}" if is_derived else node_id
