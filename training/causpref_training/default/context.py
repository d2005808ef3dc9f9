"""Context: user-side nodes of the graph whose value belongs to an event."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref.data.clock import CLOCK, HOUR, clock_of
from causpref.data.columns import TASTE, Column
from causpref.data.encoding import Encoding, encode, spans
from causpref.data.schema import Schema
from causpref.scoring.terms.trend_events import DAY
from causpref_training.data.features import fit_encodings
from causpref_training.data.interactions import MOST_USER_VALUES, Interactions
from causpref_training.data.sparse_profiles import SparseProfiles
from causpref_training.default.comparisons import Comparisons
from causpref_training.default.discovery import EDGE_LEVEL, ENTRY_LEVEL, node_widths
from causpref_training.default.sign_flip import Conditioned
from causpref_training.default.structure import first_space
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.algebra import on

MOST_READ = 2_000_000  # events; of a longer log, some users settle the encodings and the nodes
_MOST_EVENTS = 50_000  # on which the hour and the weekday are tried
_LEAST_SIZE = 0.1**2  # of their effect on a score: they were not asked for, and make lists vary with time
MOST_OCCASIONS = 200_000
MOST_OCCASIONS_A_USER = 3  # on average, where that allows more


def with_context(data: Interactions, listed: tuple[Column, ...], rng: np.random.Generator) -> Interactions:
    """With a node for each listed column, and for the hour and the weekday if their effect recurs."""
    taken = {column.name.casefold() for column in (*data.schema.user_columns, *listed)}
    derived = [column for column in CLOCK if data.is_timed and column.name not in taken]
    if not listed and not derived:
        return data
    share = MOST_READ / len(data.item_indices)
    some = data.among(rng.permutation(data.user_count) < share * data.user_count) if share < 1 else data
    context = _with_clock(some, [column.name for column in derived])
    visits = context.filter((some.baskets < 0) | pl.Series(some.baskets).is_first_distinct().to_numpy())
    encodings = fit_encodings(visits, [*listed, *derived], MOST_USER_VALUES, curves=True)
    of_time = [
        e for e in encodings if data.is_timed and e.name.casefold() in {column.name for column in CLOCK}
    ]
    barred = _not_recurring(some, context, of_time, rng) if of_time else {}
    idle = {name for name, nodes in barred.items() if len(nodes) > len(data.schema.items)}
    kept = [column for column in derived if column.name in barred.keys() - idle]
    names = [column.name for column in (*listed, *kept)]
    encodings = [encoding for encoding in encodings if encoding.name in names]
    added = {"context_columns": (*listed, *kept), "clock": [column.name for column in derived]}
    data = replace(
        data,
        schema=Schema(**dict(data.schema) | added | {"users": (*data.schema.users, *encodings)}),
        context=_with_clock(data, [column.name for column in kept]).select(names),
        barred_edges=data.barred_edges | {(name, node) for name in barred for node in barred[name]},
    )
    return _with_profiles(data, encodings, rng) if encodings else data


def without_context(schema: Schema) -> Schema:
    names = {column.name for column in schema.context_columns}
    users = [encoding for encoding in schema.users if encoding.name not in names]
    return Schema(**dict(schema) | {"users": users, "context_columns": (), "clock": ()})


def with_context_of(data: Interactions, schema: Schema, rng: np.random.Generator) -> Interactions:
    """With the nodes that `with_context` settled on other users' events."""
    encodings = list(schema.users[len(data.schema.users) :])
    context = _with_clock(data, schema.clock) if encodings else data.context
    data = replace(data, schema=schema, context=context)
    return _with_profiles(data, encodings, rng) if encodings else data


def _with_clock(data: Interactions, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame(
        [*data.context, *(clock_of(pl.Series(data.timestamps)).select(names) if names else ())]
    )


def _not_recurring(
    data: Interactions, context: pl.DataFrame, encodings: list[Encoding], rng: np.random.Generator
) -> dict[str, list[str]]:
    """For each encoding, the item nodes on which its effect is slight or does not repeat from day to day.

    However many users read one Tuesday's article, it is one Tuesday. So here days are the samples,
    and none weighs more than the median day.
    """
    weighted = WeightedInteractions(data)
    space = first_space(weighted, rng)
    events = rng.permutation(np.flatnonzero(np.isfinite(data.timestamps)))[:_MOST_EVENTS]
    _, days = np.unique(data.timestamps[events] // DAY, return_inverse=True)
    totals = np.bincount(days, weighted.event_weights[events])
    weights = weighted.event_weights[events] / np.maximum(totals, np.median(totals))[days]
    root = np.sqrt(weights / weights.mean())[:, None]
    day_means = sparse.csr_array((weights / np.bincount(days, weights)[days], (days, np.arange(len(days)))))
    responses = _responses(weighted, space.responses(standardised=True), events) * root
    by_day = Conditioned(
        on(weighted.device, root), on(weighted.device, responses), spans(node_widths(space)), days
    )
    nodes = [*(encoding.name for encoding in data.schema.items), TASTE]
    barred = {}
    for encoding in encodings:
        columns = encode([encoding], context[events])
        if encoding.name.casefold() == HOUR.name:  # compared within a day, so that no day sets others' mean
            columns -= (day_means @ columns)[days]
        tests = by_day.test(on(weighted.device, columns * root))
        level = ENTRY_LEVEL / (len(encodings) * len(nodes))
        enters = any(test.p_value < level and test.size >= _LEAST_SIZE for test in tests)
        barred[encoding.name] = [
            node for node, test in zip(nodes, tests, strict=True) if not enters or test.p_value >= EDGE_LEVEL
        ]
    return barred


def _responses(weighted: WeightedInteractions, of_items: Floats, events: Rows) -> Floats:
    """[events, columns]: the chosen item's or, if it was shown, its contrast with the others of that hour."""
    data = weighted.data
    responses = of_items[data.item_indices[events]]
    if weighted.clicks is not None:
        contrasts = Comparisons.of(data, [column.name for column in CLOCK]).contrasts(weighted.clicks, data)
        shown = data.was_shown[events]
        responses[shown] = contrasts[events[shown]] @ of_items
    return responses


def _with_profiles(data: Interactions, encodings: list[Encoding], rng: np.random.Generator) -> Interactions:
    """A profile for each set of features and context. Past a limit, some users' context counts as missing."""
    context = data.context.select(encoding.name for encoding in encodings)
    users = data.user_of_event
    occasions = np.bincount(users[np.unique(_first_alike(users, context))])
    order = rng.permutation(data.user_count)
    most = max(MOST_OCCASIONS, MOST_OCCASIONS_A_USER * data.user_count)
    kept = np.isin(users, order[occasions[order].cumsum() <= most])
    context = context.select(pl.when(pl.Series(kept)).then(pl.all()).name.keep())
    examples, profiles = np.unique(_first_alike(data.profile_of_event, context), return_inverse=True)
    without = data.profile_of_event[examples]  # each new profile's old one, without context
    return replace(
        data,
        profiles=SparseProfiles.side_by_side(
            [data.profiles[without], SparseProfiles.encode(encodings, context[examples])]
        ),
        environments=data.environments[without],
        profile_of_user=profiles[data.starts[:-1]],
        profile_in_context=profiles,
    )


def _first_alike(groups: Rows, context: pl.DataFrame) -> Rows:
    """[events]: the first event of the same group with the same context."""
    keys = pl.DataFrame({"": groups} | {str(n): column for n, column in enumerate(context)})
    return keys.with_row_index().select(pl.col("index").min().over(keys.columns)).to_series().to_numpy()
