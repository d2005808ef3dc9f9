"""Wrote `checkpoints-1`: one small checkpoint of each kind, and the answers of release 0.1.0.

Its imports are that release's. In a checkout of it, with this file and `questions.py` copied in:

    python -m tests.released.make_checkpoints tests/released/checkpoints-1

A folder that has been released is never made again.
"""

# isort: skip_file

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from benchmarks.markets import seasonal_market
from causpref.sequence import SequenceSettings
from causpref_training import indexing
from causpref_training.blending import SequenceRecipe
from causpref_training.default.recipe import DefaultRecipe
from causpref_training.options import TrainingOptions
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.simulation import dining_market
from causpref_training.trainer import fit
from tests.fixtures import trained
from tests.released.questions import library_answers, service_answers


def environment():
    return trained(seasonal_market(0, pulls=(0.9, 0.5, 0.0), items=60), environment="season")


def sequences():
    """Every user's visits are put in one order, which a sequence model can learn."""
    market = dining_market(users=400, items=50)
    market = replace(market, events=market.events.sort("user_id", "item_id"))
    network = SequenceSettings(width=8, window=8, units=2)
    settings = SequenceTraining(network=network, max_epochs=12, batch_events=256)
    options = TrainingOptions(device="cpu", sequences=True)
    return fit(market, options, recipe=lambda *_: SequenceRecipe(DefaultRecipe(), settings))


def paper():
    return trained(dining_market(users=200, items=50), preset="paper")


def ivf():
    """The thresholds are lowered so that a small catalogue gets inverted lists, with many cells."""
    lowered = {"MOST_FLAT": 100, "DEPTHS": (16, 128, 240), "_WINNERS_PER_CELL": 10, "_ITEMS_PER_CELL": 30}
    with patch.multiple(indexing, **lowered):
        return trained(seasonal_market(1, pulls=(0.6, 0.6), users=300, items=240))


def make(target):
    for train in (environment, sequences, paper, ivf):
        kind = train.__name__
        model = target / kind / "model"
        if model.exists():
            continue
        train().save(model)
        with tempfile.TemporaryDirectory() as scratch:
            answers = library_answers(kind, model) | service_answers(kind, model, Path(scratch))
        rounded = json.loads(json.dumps(answers), parse_float=lambda text: round(float(text), 6))
        lines = (f'"{name}":{json.dumps(answer, separators=",:")}' for name, answer in rounded.items())
        (target / kind / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
