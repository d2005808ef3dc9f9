"""Streaming a file of users through a model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl

from causpref import Recommender
from causpref.batch import Batch
from causpref.data.cleaning import readable_features
from causpref.data.columns import DTYPES
from causpref.query import Event, Query
from causpref_service.home import Home, open_home
from causpref_service.serving.loading import load_live
from causpref_service.storage.profiles import load_profiles
from causpref_training.tables import read_profiles, write_table

_ROWS_AT_ONCE = 200_000  # of output


def recommend_to_file(
    users: Path, output: Path, query: Query, model: Path | None, home_folder: Path | None
) -> dict[str, Any]:
    with ExitStack() as stack:
        home = None if model else stack.enter_context(open_home(home_folder, create=False))
        recommender = load_live(home).recommender if home else Recommender.load(str(model))
        query.exclude_seen = home is None or home.settings.exclude_seen
        batch = Batch(recommender, query)
        written: dict[str, Any] = {
            "model_version": recommender.version,
            "users": 0,
            "rows": 0,
            "output": output,
        }

        def answers() -> Iterator[pl.DataFrame]:
            yield batch.recommend(pl.DataFrame(schema={"user_id": pl.String}))  # the header, come what may
            for chunk in read_profiles(users, recommender.request_columns):
                for part in chunk.iter_slices(_ROWS_AT_ONCE // query.k + 1):
                    table = (
                        batch.recommend(*_with_stored(part, home, recommender))
                        if home
                        else batch.recommend(part)
                    )
                    written["users"] += part.height
                    written["rows"] += table.height
                    yield table

        write_table(answers(), output)
    return written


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
