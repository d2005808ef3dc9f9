"""Training from Python."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from causpref.data.dataset import PositiveRule
from causpref.errors import DataError
from causpref_training.engine import distributed
from causpref_training.fitting import TrainedModel, fit
from causpref_training.options import Device, Preset, TrainingOptions
from causpref_training.tables import Sources, read_dataset


def train(
    users: Any,
    items: Any,
    interactions: Any,
    *,
    preset: Preset = "default",
    device: Device = "auto",
    seed: int = 0,
    environment: str | None = None,
    sequences: bool = False,
    min_rating: float | None = None,
    positive_events: list[str] | None = None,
    max_users: int | None = None,
) -> TrainedModel:
    """Train on three tables, each a Polars or pandas frame or a path. `users` and `items` may be None.

    The result has `save(folder)`, `metrics`, `graph` and `notes`.
    """
    try:
        options = TrainingOptions(
            preset=preset,
            device=device,
            seed=seed,
            environment=environment,
            sequences=sequences,
            max_users=max_users,
        )
        given = PositiveRule.model_validate({"min_rating": min_rating, "positive_events": positive_events})
    except ValidationError as error:
        mistake = error.errors()[0]
        raise DataError(f"{mistake['loc'][0]}: {mistake['msg']}.") from None
    users, items, interactions = (Path(t) if isinstance(t, str) else t for t in (users, items, interactions))
    reading = read_dataset(
        Sources(users=users, items=items, interactions=interactions),
        environment=environment,
        share=distributed.share(),
    )
    rule = reading.dataset.rule.model_copy(update=given.model_dump(exclude_none=True))
    reading = replace(reading, dataset=replace(reading.dataset, rule=rule))
    cautions = reading.report.cautions()
    for caution in cautions:
        logging.getLogger(__name__).warning(caution)
    model = fit(reading.without_hidden(), options)
    return replace(model, notes=cautions + model.notes)
