"""Moving from CausPref's answer to the sequence model's as a history grows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from causpref.arrays import Floats, Rows, Weights, section
from causpref.data.schema import SequenceSettings
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.sequence import SequenceReader


@dataclass(slots=True)
class SequenceState:
    """At popularity 1, score = (1 − share) × CausPref's + share × the sequence model's."""

    share: float
    pull: Floats  # [vector]: share × (the sequence model's query − the general one)
    rows: Rows  # the events read, oldest first
    by_event: Floats  # [events, vector]: each one's part of share × the sequence model's query
    reader: SequenceReader
    inputs: NDArray[np.float32]  # [events, width]

    def context_path(self) -> list[int]:
        return list(self.reader.read(self.inputs).context_path)


class SequenceBlend:
    def __init__(self, settings: SequenceSettings, weights: Weights) -> None:
        network = {name: np.asarray(array, np.float32) for name, array in section(weights, "network").items()}
        self._reader = SequenceReader(network, settings)
        self._shares: list[float] = weights["share"].tolist()  # by number of events, up to the window
        self._centre = weights["centre"]  # taken off the stored vectors, so that scores centre on zero
        self._columns = slice(-1 - settings.width, -1)

    def follow(self, history: list[int], catalogue: Catalogue, general: Floats) -> SequenceState:
        rows = np.array(history[-self._reader.settings.window :])
        share = self._shares[len(rows)]
        by_event = np.zeros((len(rows), len(general)))
        inputs = np.asarray(catalogue.vectors(rows)[:, self._columns] + self._centre, np.float32)
        by_event[:, self._columns] = share * self._reader.attribute(inputs)
        return SequenceState(share, by_event.sum(0) - share * general, rows, by_event, self._reader, inputs)
