"""What the users of an experiment's two arms did, summed in the database."""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import orjson
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Executable,
    Subquery,
    and_,
    cast,
    delete,
    func,
    or_,
    select,
    true,
    update,
)

from causpref.data.dataset import Default, PositiveRule
from causpref_service.storage.experiments import StoredExperiment, all_experiments
from causpref_service.storage.tables import events, experiment_users, experiments

NO_MONEY = 1e-9  # a total under this is what rounding left of an order and its refund


class ArmCounts(NamedTuple):
    """These are stored in this order once an experiment's users are gone, so add new ones at the end."""

    users: int = 0
    converted: int = 0
    later_ids: int = 0  # of `users`: those merged with another id that had a list earlier
    active: int = 0
    paying: int = 0  # those whose values do not add up to zero
    value: float = 0.0
    value_squares: float = 0.0  # the sum of the square of each user's value


def arm_counts(connection: Connection, experiment: StoredExperiment) -> tuple[ArmCounts, ArmCounts]:
    """Of the control, then of the treatment."""
    if experiment.totals is not None:
        control, treatment = orjson.loads(experiment.totals)
        return ArmCounts(*control), ArmCounts(*treatment)
    enrolled = _enrolled(experiment)
    sizes = select(
        enrolled.c.treated,
        func.count().label("users"),
        func.count().filter(enrolled.c.converted).label("converted"),
        func.count().filter(enrolled.c.nth_id > 1).label("later_ids"),
    ).group_by(enrolled.c.treated)
    figures: dict[bool, dict[str, Any]] = {False: {}, True: {}}
    for query in (sizes, _outcomes(connection, experiment, enrolled)):
        for row in map(dict, connection.execute(query).mappings()):
            figures[row.pop("treated")].update(row)
    return ArmCounts(**figures[False]), ArmCounts(**figures[True])


def _enrolled(experiment: StoredExperiment) -> Subquery:
    """After a merge several rows have one `user_id`. `nth_id` numbers them by their first lists."""
    user = experiment_users.c
    nth_id = func.row_number().over(partition_by=user.user_id, order_by=(user.first_list_at, user.draw))
    rows = select(user.user_id, user.treated, user.converted, user.first_list_at, nth_id.label("nth_id"))
    return rows.where(user.experiment == experiment.id).subquery()


def _outcomes(connection: Connection, experiment: StoredExperiment, enrolled: Subquery) -> Executable:
    """Positive events and refunds. Each counts once, for the arm that gave its user their first list."""
    is_positive = _is_positive(connection, experiment)
    # Adding 0 rules out the index on time. With old statistics PostgreSQL would scan it once for each user.
    time = events.c.timestamp + 0
    first_list_at = enrolled.c.first_list_at
    in_whole_seconds = time == cast(time, BigInteger)  # so it may be up to a second later than it says
    conditions = [
        enrolled.c.nth_id == 1,
        time > first_list_at - 1,
        or_(time >= first_list_at, in_whole_seconds),
        true() if experiment.stopped_at is None else time <= experiment.stopped_at,
        or_(is_positive, events.c.value < 0),
    ]
    by_user = (
        select(
            enrolled.c.treated,
            func.count().filter(is_positive).label("positives"),
            func.sum(events.c.value).label("value"),
        )
        .join_from(enrolled, events, events.c.user_id == enrolled.c.user_id)
        .where(*conditions)
        .group_by(enrolled.c.user_id, enrolled.c.treated)
        .subquery()
    )
    value = by_user.c.value
    has_paid = func.abs(value) > NO_MONEY
    return select(
        by_user.c.treated,
        func.count().filter(by_user.c.positives > 0).label("active"),
        func.count().filter(has_paid).label("paying"),
        func.coalesce(func.sum(value).filter(has_paid), 0.0).label("value"),
        func.coalesce(func.sum(value * value).filter(has_paid), 0.0).label("value_squares"),
    ).group_by(by_user.c.treated)


def _is_positive(connection: Connection, experiment: StoredExperiment) -> ColumnElement[bool]:
    """`PositiveRule.accepts` in SQL: an event's name, rating and weight must each be missing or pass."""
    if experiment.rule is None:  # an earlier release started it
        rule = PositiveRule(defaults=get_args(Default))
    else:
        rule = PositiveRule.model_validate_json(experiment.rule)
    name = events.c.event
    rating = events.c.rating
    weight = events.c.weight

    user = experiment_users.c
    earliest = select(func.min(user.first_list_at)).where(user.experiment == experiment.id).scalar_subquery()
    names = set(connection.scalars(select(name).distinct().where(events.c.timestamp > earliest - 1))) - {None}
    accepted = {each for each in names if rule.accepts(None, each)}
    rejected = names - accepted
    name_passes = name.in_(accepted) if len(accepted) < len(rejected) else name.not_in(rejected)

    if rule.min_rating is None:
        rating_passes = _has_sign(rating, zero=rule.accepts(0, None), negative=rule.accepts(-1, None))
    else:
        rating_passes = rating >= rule.min_rating
    weight_passes = _has_sign(weight, zero=rule.accepts(None, None, 0), negative=rule.accepts(None, None, -1))
    return and_(
        or_(name.is_(None), name_passes),
        or_(rating.is_(None), rating_passes),
        or_(weight.is_(None), weight_passes),
    )


def _has_sign(number: ColumnElement[Any], *, zero: bool, negative: bool) -> ColumnElement[bool]:
    """A positive number always passes."""
    tests = [(number > 0, True), (number == 0, zero), (number < 0, negative)]
    return or_(*(test for test, passes in tests if passes))


def final_totals(connection: Connection, settled_before: float) -> dict[int, str]:
    """By id, of the long-stopped experiments that still have their users. It is slow, so it takes no lock."""
    return {
        experiment.id: orjson.dumps(list(map(tuple, arm_counts(connection, experiment)))).decode()
        for experiment in all_experiments(connection)
        if experiment.totals is None and experiment.stopped_at and experiment.stopped_at < settled_before
    }


def expire_experiments(connection: Connection, totals: Mapping[int, str], kept_from: float) -> None:
    """Put their `final_totals` in place of experiments' users, and drop old experiments."""
    for number, counts in totals.items():
        unsettled = update(experiments).where(experiments.c.id == number, experiments.c.totals.is_(None))
        connection.execute(unsettled.values(totals=counts))
        connection.execute(delete(experiment_users).where(experiment_users.c.experiment == number))
    connection.execute(delete(experiments).where(experiments.c.stopped_at < kept_from))
