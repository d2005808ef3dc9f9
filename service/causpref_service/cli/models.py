"""`causpref models`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from causpref.errors import CheckpointError
from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import print_json, print_result, results, say, table, tell

if TYPE_CHECKING:
    from causpref_service.registry import VersionInfo

VersionName = Annotated[str, typer.Argument(metavar="VERSION", help="As `models list` shows it.")]
HEADERS = ("Version", "Live", "Created", "Source", "Preset", "Events", "NDCG", "Baseline", "Gate")


def list_(home: Home = None, as_json: AsJson = False) -> None:
    """List the registered versions, newest first."""
    from causpref_service.home import open_home
    from causpref_service.registry import list_versions

    with open_home(home, create=False) as opened:
        listing = list_versions(opened)
    if as_json:
        print_json(listing)
    elif not listing["models"]:
        say("There are no versions yet. `causpref train DATA` makes one.")
    else:
        results().print(table(HEADERS, map(_row, listing["models"])))
    if listing["promotion_held"] and not as_json:
        say("Automatic promotion is held since a rollback, until the next `causpref models promote`.")


def _row(version: "VersionInfo") -> tuple[object, ...]:
    validation = version["metrics"].get("validation")
    gate = version["gate"]
    return (
        version["version"],
        "live" if version["live"] else None,
        version["created_at"],
        version["source"],
        version["settings"].get("preset"),
        f"{version['metrics']['data']['events']:,}",
        validation and f"{validation['ndcg']:.4f}",
        validation and f"{validation['popularity_ndcg']:.4f} ({_baseline_name(validation)})",
        None if gate is None else "passed" if gate["passed"] else "refused",
    )


def _baseline_name(validation: dict[str, Any]) -> str:
    """What `popularity_ndcg` measures. The key is the same whatever the baseline."""
    if "among_shown" in validation:
        return "click rates"
    return "recent popularity" if "by_time" in validation else "popularity"


def add(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A checkpoint, as `train --out` writes it.")],
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Register a checkpoint trained elsewhere. It goes live only if it is the first."""
    from causpref_service.home import open_home
    from causpref_service.transfer import add_checkpoint

    with open_home(home) as opened:
        added = add_checkpoint(opened, folder)
    name = added.version.name
    if added.unknown_items:
        tell(f"{added.unknown_items:,} of its items are not in the database; import them to serve them.")
    result = {"model_version": name, "promoted": added.promoted, "unknown_items": added.unknown_items}
    state = "It is live." if added.promoted else f"`causpref models promote {name}` makes it live."
    print_result(as_json, result, f"Added version {name}. {state}")


def export(
    version: VersionName,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Copy a version's checkpoint out of the registry."""
    from causpref_service.home import open_home
    from causpref_service.transfer import export_checkpoint

    with open_home(home, create=False) as opened:
        export_checkpoint(opened, version, folder)
    print_result(
        as_json, {"model_version": version, "folder": folder}, f"Wrote version {version} to {folder}."
    )


def upload(home: Home = None, as_json: AsJson = False) -> None:
    """Copy to the model store each version that it lacks or holds damaged."""
    from causpref_service.home import open_home
    from causpref_service.transfer import upload_checkpoints

    with open_home(home, create=False) as opened:
        result = upload_checkpoints(opened)
    text = f"Versions uploaded: {len(result.uploaded)}. Already in the store: {len(result.present)}."
    print_result(as_json, asdict(result), text)
    if result.missing:
        raise CheckpointError(
            f"Neither the store nor this machine has a whole copy of version {', '.join(result.missing)}. "
            "Run this on the machine that registered it."
        )


def promote(version: VersionName, home: Home = None, as_json: AsJson = False) -> None:
    """Make a version live on every replica, whatever the gate said of it."""
    from causpref_service import registry
    from causpref_service.home import open_home

    with open_home(home, create=False) as opened:
        name = registry.promote(opened, version).name
    print_result(as_json, {"model_version": name, "promotion_held": False}, f"Version {name} is live.")


def rollback(home: Home = None, as_json: AsJson = False) -> None:
    """Return to the previously live version, and hold automatic promotion until the next `promote`."""
    from causpref_service import registry
    from causpref_service.home import open_home

    with open_home(home, create=False) as opened:
        name = registry.rollback(opened).name
    text = (
        f"Version {name} is live again. Automatic promotion is held until the next `causpref models promote`."
    )
    print_result(as_json, {"model_version": name, "promotion_held": True}, text)


COMMANDS = (list_, add, export, upload, promote, rollback)
