"""Streaming many users through a model, into a file."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from sqlalchemy import select

from causpref import Recommender
from causpref.audience import COLUMNS, Audience
from causpref.batch import Batch
from causpref.data.cleaning import readable_features
from causpref.data.columns import DTYPES
from causpref.errors import QueryError
from causpref.locations import without_secrets
from causpref.query import Event
from causpref.recipes import Layer
from causpref_service.api.bodies import MOST_PLACEMENT
from causpref_service.home import Home, open_home
from causpref_service.results.counter import counting
from causpref_service.serving.loading import load_live
from causpref_service.storage import tables
from causpref_service.storage.placements import find_placement
from causpref_service.storage.profiles import load_profiles
from causpref_training.tables import read_profiles, write_table

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 200_000  # of output
STORED_USERS_AT_ONCE = 5000


def recommend_to_file(
    users: str,
    output: str,
    request: Layer,
    placement: str | None,
    model: Path | None,
    home_folder: Path | None,
) -> dict[str, Any]:
    """With a home, each list is counted as served and has a `recommendation_id`."""
    with ExitStack() as stack:
        if model is None:
            home = stack.enter_context(open_home(home_folder, create=False))
            recommender = load_live(home).recommender
            layers = _placement_layers(home, placement, request["timestamp"])
            query = recommender.query(request, layers, exclude_seen=home.settings.exclude_seen)
            lists = stack.enter_context(counting(home.settings, home.database))
            count_list = partial(lists.count, recommender.version, placement or "")
        else:
            recommender = Recommender.load(model)
            query = recommender.query(request)
        batch = Batch(recommender, query)
        written: dict[str, Any] = {
            "model_version": recommender.version,
            "users": 0,
            "rows": 0,
            "output": without_secrets(output),
        }

        def lines_for(part: pl.DataFrame) -> pl.DataFrame:
            if model is not None:
                return batch.recommend(part)
            lines = batch.recommend(*_with_stored(part, home, recommender))
            list_number = (lines["rank"] == 1).cum_sum().alias("list") - 1
            item_ids = lines.group_by(list_number, maintain_order=True).agg("item_id")["item_id"].to_list()
            ids = pl.Series(list(map(count_list, item_ids)), dtype=pl.String)
            return lines.with_columns(recommendation_id=ids.gather(list_number))

        def answers() -> Iterator[pl.DataFrame]:
            yield lines_for(pl.DataFrame(schema={"user_id": pl.String}))  # the header, even with no users
            for chunk in read_profiles(users, recommender.request_columns):
                for part in chunk.iter_slices(_ROWS_AT_ONCE // query.k + 1):
                    lines = lines_for(part)
                    written["users"] += part.height
                    written["rows"] += lines.height
                    yield lines

        write_table(answers(), output)
    return written


def audience_to_file(
    item_ids: Sequence[str], output: str, k: int, request: Layer, home_folder: Path | None
) -> dict[str, Any]:
    """The best k stored users, best first."""
    with open_home(home_folder, create=False) as home:
        recommender = load_live(home).recommender
        query = recommender.query(request, exclude_seen=home.settings.exclude_seen)
        audience = Audience(recommender, item_ids, query)
        best = COLUMNS.to_frame()
        stored = 0
        for users in _stored_user_ids(home):
            stored += users.height
            best = pl.concat([best, audience.suited(*_with_stored(users, home, recommender))])
            best = best.sort("lift", "user_id", descending=[True, False]).head(k)
    ranked = best.with_row_index("rank", offset=1)
    write_table([ranked.select("user_id", pl.exclude("user_id"))], output)
    return {
        "model_version": recommender.version,
        "stored_users": stored,
        "users": best.height,
        "output": without_secrets(output),
    }


def _placement_layers(home: Home, name: str | None, timestamp: float | None) -> list[dict[str, Any]]:
    if name is None:
        return []
    if not 1 <= len(name) <= MOST_PLACEMENT:
        raise QueryError("--placement", f"Give a name of 1 to {MOST_PLACEMENT} characters.")
    with home.database.reading() as connection:
        placement = find_placement(connection, name)
    if placement is None:
        log.warning("No placement is stored as %r, so the name only labels the lists in the results.", name)
        return []
    return placement.layers(timestamp)


def _stored_user_ids(home: Home) -> Iterator[pl.DataFrame]:
    user_id = tables.users.c.user_id
    first = select(user_id).order_by(user_id).limit(STORED_USERS_AT_ONCE)
    statement = first
    while True:
        with home.database.reading() as connection:
            ids = connection.scalars(statement).all()
        if not ids:
            return
        yield pl.DataFrame({"user_id": ids})
        statement = first.where(user_id > ids[-1])


def _with_stored(
    users: pl.DataFrame, home: Home, recommender: Recommender
) -> tuple[pl.DataFrame, dict[str, Sequence[Event]]]:
    """As `/recommend` takes a `user_id`: stored features fill the file's empty cells, and events count."""
    stored = load_profiles(home.database, users["user_id"].unique().to_list())
    if not stored:
        return users, {}
    rows = [
        readable_features(recommender.user_columns, stored[user].features) if user in stored else {}
        for user in users["user_id"]
    ]
    for column in recommender.user_columns:
        values = pl.Series(column.name, [row.get(column.name) for row in rows], DTYPES[column.type])
        if column.name in users.columns:
            given = users.get_column(column.name)
            values = given.zip_with(given.is_not_null(), values)
        users = users.with_columns(values)
    return users, {user: profile.history for user, profile in stored.items()}
