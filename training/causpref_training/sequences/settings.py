"""How CaseQ is trained. Importing this does not import torch."""

from pydantic import BaseModel, ConfigDict, Field

from causpref.data.schema import SequenceSettings


class SequenceTraining(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    network: SequenceSettings = SequenceSettings()

    alpha: float = Field(0.5, ge=0)  # the weight of the KL term
    pseudo_sequences: int = Field(5, ge=1)  # R
    gumbel_temperature: float | None = Field(None, gt=0)  # None: the plain softmax
    negatives: int = Field(1024, ge=1)  # shared by a batch; a catalogue no larger gets the exact softmax

    dropout: float = Field(0.15, ge=0, lt=1)
    item_dropout: float = Field(0.02, ge=0, lt=1)  # how often an item is treated as new
    learning_rate: float = Field(0.008, gt=0)
    item_decay: float = Field(0.3, ge=0)
    matrix_rate: float = Field(0.02, gt=0)
    matrix_decay: float = Field(0.05, ge=0)
    batch_events: int = Field(2048, ge=1)

    event_budget: int = Field(6_000_000, ge=1)  # events to train on, over all epochs
    min_epochs: int = Field(2, ge=1)
    max_epochs: int = Field(40, ge=1)
    patience: int = Field(3, ge=1)

    validation_users: int = Field(1000, ge=1)  # at most this many held-out users are scored,
    validation_events: int = Field(30, ge=1)  # each on this many of their latest events

    def epochs(self, events: int) -> int:
        return min(max(round(self.event_budget / events), self.min_epochs), self.max_epochs)
