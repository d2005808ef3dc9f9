"""Training the default model once for each seed, as `causpref train` would, and measuring it."""

from collections.abc import Callable, Sequence
from functools import partial

from causpref.data.dataset import Dataset
from causpref_training.engine.run import Progress
from causpref_training.evaluation.journal import Entry, Journal, key_of
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions
from causpref_training.trained import TrainedModel

_TRAINING = 0.7  # of a seed's progress


def fit_each_seed(
    training: Dataset,
    trainings: Sequence[TrainingOptions],
    measure: Callable[[TrainedModel], Entry],
    journal: Journal[Entry],
    task_key: str,
    progress: Progress,
) -> list[Entry]:
    """`task_key` stands for the data and the measure. A seed that the journal has is not trained."""

    def report(number: int, stage: str, share: float) -> None:
        progress(f"seed {trainings[number].seed}: {stage}", (number + _TRAINING * share) / len(trainings))

    results = []
    for number, options in enumerate(trainings):
        key = key_of(task_key, options.model_dump(exclude={"device"}))
        result = journal.read(key)
        if result is None:
            model = fit(training, options, progress=partial(report, number))
            report(number, "asking", 1)
            result = measure(model)
            journal.write(key, result)
        results.append(result)
    return results
