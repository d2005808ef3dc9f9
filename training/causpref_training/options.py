"""What a user may choose about a training."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Preset = Literal["default", "paper", "paper-linear"]
Device = Literal["auto", "cpu", "cuda"]


class TrainingOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    preset: Preset = "default"
    device: Device = "auto"
    seed: int = Field(0, ge=0, lt=2**63)
    environment: str | None = None  # the user column that names a region, season or platform
    sequences: bool = False
    max_users: int | None = Field(None, ge=0)  # learn from a sample of so many; None or 0: from everyone
