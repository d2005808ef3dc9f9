"""What a retraining is asked to do. It names no source: the data is the database's, and `refresh_from`'s."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from causpref_service.settings import MAX_SEED, MOST_USERS, TRAINING_KEYS, Device, Preset, Settings


class JobRequest(BaseModel):
    """An option left out comes from the worker's settings, or else from the live version."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        json_schema_extra={"examples": [{}, {"seed": 1, "promote": False}]},
    )

    preset: Preset | None = None
    device: Device | None = None
    seed: int | None = Field(None, ge=0, le=MAX_SEED)
    environment: str | None = Field(None, max_length=1000, description="A user column; empty for none.")
    sequences: bool | None = None
    max_users: int | None = Field(
        None, ge=0, le=MOST_USERS, description="The size of a sample; 0 for everyone."
    )
    min_rating: float | None = Field(None, allow_inf_nan=False, description="Lower ratings are not positive.")
    promote: bool = Field(True, description="Promote the new version if the gate passes it.")

    def rating_threshold(self, inherited: dict[str, Any]) -> float | None:
        """None leaves the rule that came with the data."""
        return inherited.get("min_rating") if self.min_rating is None else self.min_rating

    def options(self, settings: Settings, inherited: dict[str, Any]) -> dict[str, Any]:
        """The training options. The device is never inherited: it belongs to the machine."""
        stated = settings.model_dump(include=TRAINING_KEYS, exclude_none=True)
        stated |= self.model_dump(include=TRAINING_KEYS, exclude_none=True)
        paper = stated.get("preset", "default") != "default"  # it has no environments or sequences
        heritable = {"seed", "max_users"} if paper else TRAINING_KEYS - {"device"}
        options = {name: inherited[name] for name in heritable if name in inherited} | stated
        return options | {name: options.get(name) or None for name in ("environment", "max_users")}
