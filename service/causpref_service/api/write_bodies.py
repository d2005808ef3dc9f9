"""The shapes of requests that write: items, users and feedback."""

from typing import Annotated

from pydantic import Field

from causpref.data.dataset import MAX_SLOT, MAX_VALUE
from causpref_service.api.bodies import Body, Features, HistoryEvent, Id

MOST_RECOMMENDATION_ID = 5_000  # characters; an id grows with its list


class PostedItem(Body):
    item_id: Id
    features: Features = Field(default_factory=dict, description="Merged with those stored; null clears one.")
    hidden: bool | None = Field(None, description="Left out, the item stays as hidden or shown as it was.")


class PostedItems(Body):
    items: Annotated[list[PostedItem], Field(fail_fast=True)]


class PostedUser(Body):
    user_id: Id
    features: Features = Field(default_factory=dict, description="Merged with those stored; null clears one.")


class PostedUsers(Body):
    users: Annotated[list[PostedUser], Field(fail_fast=True)]


class PostedEvent(HistoryEvent):
    user_id: Id
    basket_id: Id | None = Field(
        None, description="The same for events that belong together, as in an order."
    )
    context: Features | None = Field(None, description="What describes the moment, such as the device.")
    event_id: Id | None = Field(None, description="A repeat counts once, which makes a retry safe.")
    recommendation_id: str | None = Field(
        None, max_length=MOST_RECOMMENDATION_ID, description="Of the list that led to this event."
    )
    slot: int | None = Field(None, ge=1, le=MAX_SLOT, description="Where the item was shown, from 1.")
    value: float | None = Field(
        None,
        ge=-MAX_VALUE,
        le=MAX_VALUE,
        description="Money, such as an order line's amount; negative for a refund. It is no weight.",
    )


class Feedback(Body):
    events: Annotated[list[PostedEvent], Field(fail_fast=True)]


class Merge(Body):
    visitor: Id = Field(
        alias="from", description="The id used before logging in. It is no longer stored after."
    )
    into: Id = Field(description="The account. It is created if it is not stored.")
