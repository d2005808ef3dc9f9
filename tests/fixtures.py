"""Ways to make the models and files that tests share."""

import os

import pytest

from causpref_training.options import TrainingOptions


def trained(dataset, **options):
    from causpref_training.fitting import fit

    return fit(dataset, TrainingOptions(device="cpu", **options))


def trained_without_terms(dataset, **options):
    """For a test that is not about the terms beside NeuMF, which take half of a small training's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("causpref_training.terms.kinds.TRAINERS", [])
        return trained(dataset, **options)


def served(model):
    from causpref import Recommender

    return Recommender(model.checkpoint, "test")


def write_csvs(dataset, folder):
    dataset.users.write_csv(folder / "users.csv")
    dataset.items.write_csv(folder / "items.csv")
    dataset.events.write_csv(folder / "interactions.csv")
    return folder


def require_gpu(present, what):
    if not present:
        (pytest.fail if os.environ.get("CAUSPREF_TEST_GPU") == "1" else pytest.skip)(f"no {what}")
