"""Settings: from flags, then `CAUSPREF_*` variables, then `causpref.toml`."""

import math
import re
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from charset_normalizer import from_bytes
from pydantic import Field, PositiveInt, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from causpref.errors import DataError, suggestion
from causpref.locations import Location, as_location

FILE_NAME = "causpref.toml"
MULTIPROCESS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # the variable that names a folder for workers' counts
DEFAULT_HOME = Path(".causpref")
# The keys of `causpref.toml` that describe the data. The table readers check those.
TABLE_KEYS = {"min_rating", "positive_events", "events", "users", "items", "interactions"}
TRAINING_KEYS = {"preset", "device", "seed", "environment", "sequences", "max_users"}
MAX_SEED = 2**32 - 1
MOST_USERS = 2**31 - 1
MOST_DAYS = 3660

Preset = Literal["default", "paper", "paper-linear"]
Device = Literal["auto", "cpu", "cuda"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CAUSPREF_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    home: Path = DEFAULT_HOME
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    models_url: SecretStr | None = None

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: PositiveInt = 1
    model: Path | None = None
    exclude_seen: bool = True
    access_log: bool = False

    api_key: SecretStr | None = None
    admin_key: SecretStr | None = None
    api_key_file: Path | None = None
    admin_key_file: Path | None = None

    max_body_bytes: PositiveInt = 10_000_000
    max_k: PositiveInt = 1_000
    max_ids: PositiveInt = 10_000
    max_rows: PositiveInt = 10_000
    max_value_bytes: int = Field(1_000, ge=1)
    max_pending: PositiveInt = 128
    rate_limit: PositiveInt | None = None  # requests a minute for each key

    # None means "not set": a retraining then does as the live version did.
    preset: Preset | None = None
    device: Device | None = None
    seed: int | None = Field(None, ge=0, le=MAX_SEED)
    environment: str | None = Field(None, max_length=1000)
    sequences: bool | None = None
    max_users: int | None = Field(None, ge=0, le=MOST_USERS)  # 0: everyone

    retrain_schedule: str | None = None
    refresh_from: SecretStr | None = None  # a data folder or URL that each job imports first
    retrain_on_drift: bool = False
    drift_window_seconds: int = Field(86_400, ge=24, le=366 * 86_400)
    job_lease_seconds: float = Field(30, ge=1)
    keep_versions: PositiveInt = 10
    conversion_window_days: float = Field(7, gt=0, le=MOST_DAYS)
    keep_results_days: int = Field(400, ge=1, le=MOST_DAYS)

    @field_validator("retrain_schedule")
    @classmethod
    def _is_cron(cls, schedule: str | None) -> str | None:
        if schedule is not None:
            from croniter import croniter

            try:
                croniter(schedule).get_next()
            except ValueError:
                raise ValueError("not a cron schedule; '0 3 * * *' is 03:00 UTC every day") from None
        return schedule

    @field_validator("models_url")
    @classmethod
    def _is_the_same_place_for_every_process(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not re.match(r"[a-z][a-z0-9]+://|/", url.get_secret_value()):
            raise ValueError("not a URL such as s3://bucket/path, nor an absolute path")
        return url

    @model_validator(mode="after")
    def _has_one_source_for_each_key(self) -> Self:
        for name in ("api_key", "admin_key"):
            if getattr(self, name) is not None and getattr(self, f"{name}_file") is not None:
                raise ValueError(f"{name} and {name}_file are both set; keep one")
        return self

    def key(self, name: Literal["api_key", "admin_key"]) -> str | None:
        """A key, given directly or in a file."""
        secret = getattr(self, name)
        path = getattr(self, f"{name}_file")
        if secret is None and path is None:
            return None
        try:
            key: str = secret.get_secret_value() if path is None else path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError):
            raise DataError(f"Cannot read {path} as text. Check CAUSPREF_{name.upper()}_FILE.") from None
        if not key.strip():
            raise DataError(f"The {name} is blank. Give it a long random value, or unset it.")
        return key.strip()

    def as_variables(self) -> dict[str, str]:
        """The environment in which a child process finds these same settings."""
        values = {name: value for name, value in self if value is not None}
        return {
            f"CAUSPREF_{name.upper()}": value.get_secret_value()
            if isinstance(value, SecretStr)
            else str(value)
            for name, value in values.items()
        }


def load_settings(data: str | Path | None = None, **flags: object) -> Settings:
    """Flags that are None were not given. A data folder's file may set training options only."""
    given: dict[str, Any] = EnvSettingsSource(Settings)()
    given |= {name: value for name, value in flags.items() if value is not None}
    local = _read(Path(FILE_NAME))
    home = Path(str(given.get("home", local.get("home", DEFAULT_HOME)))).expanduser().absolute()
    of_data = {} if data is None else _read(_settings_file_of(as_location(data)))
    training = {name: value for name, value in of_data.items() if name in TRAINING_KEYS}
    values: dict[str, Any] = {**_read(home / FILE_NAME), **local, **training, **given, "home": home}
    try:
        return Settings(**values)
    except ValidationError as error:
        raise DataError(_explain(error)) from None


def _settings_file_of(data: Location) -> Location:
    return data if data.is_file() else data / FILE_NAME


def _read(path: Location) -> dict[str, Any]:
    if path.suffix.lower() != ".toml" or not path.is_file():
        return {}
    text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16"], threshold=math.inf).best()
    if text is None:
        raise DataError(f"{path} is not UTF-8. Save it as UTF-8.")
    try:
        table = tomllib.loads(str(text))
    except tomllib.TOMLDecodeError as error:
        raise DataError(f"{path} is not valid TOML: {error}. Correct it, or remove the file.") from None
    known = Settings.model_fields.keys() | TABLE_KEYS
    for name in sorted(table.keys() - known):
        raise DataError(f"{path} sets {name!r}, which is not a setting. {suggestion(name, known)}")
    return {name: value for name, value in table.items() if name not in TABLE_KEYS}


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    cause = first["msg"].removeprefix("Value error, ")
    if not first["loc"]:
        return f"The settings conflict: {cause}."
    name = str(first["loc"][0])
    return f"The setting {name} is wrong: {cause}. Correct its flag, CAUSPREF_{name.upper()} or {FILE_NAME}."
