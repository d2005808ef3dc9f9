import pytest

from causpref.data.schema import SequenceSettings
from causpref_training.data.simulation import dining_market
from tests.fixtures import served, trained


@pytest.fixture(scope="session")
def paper():
    return trained(dining_market(users=250, items=150), preset="paper")


@pytest.fixture(scope="session")
def with_sequences():
    """Trained on the market with every user's visits put in one order, which a sequence model can learn."""
    from dataclasses import replace

    from causpref_training.default.trainer import DefaultTrainer
    from causpref_training.fitting import fit
    from causpref_training.options import TrainingOptions
    from causpref_training.sequences.blending import SequenceTrainer
    from causpref_training.sequences.settings import SequenceTraining

    market = dining_market(users=500, items=150)
    market = replace(market, events=market.events.sort("user_id", "item_id"))
    settings = SequenceTraining(network=SequenceSettings(width=16, window=8), max_epochs=12, batch_events=256)
    options = TrainingOptions(device="cpu", sequences=True)
    return market, fit(market, options, trainer=lambda *_: SequenceTrainer(DefaultTrainer(), settings))


@pytest.fixture(scope="session", params=["default", "paper", "sequences"])
def any_model(request):
    """One contract holds for every kind of model."""
    if request.param == "default":
        return request.getfixturevalue("recommender")
    return served(
        request.getfixturevalue("paper")
        if request.param == "paper"
        else request.getfixturevalue("with_sequences")[1]
    )
