"""`causpref demo`"""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causpref.errors import DataError
from causpref_service.cli.output import say, tell
from causpref_service.cli.serve import Host, Port, run_server

if TYPE_CHECKING:
    from causpref_service.settings import Settings

_VISITED = "r131"  # a restaurant near the example diner

DemoHome = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        help="Holds checkpoints and the embedded database. "
        "Default: CAUSPREF_HOME, or ./.causpref/demo (./.causpref with a database URL).",
        show_default=False,
    ),
]


def demo(
    home: DemoHome = None,
    host: Host = None,
    port: Port = None,
    serve: Annotated[bool, typer.Option(help="Serve it once it is trained.")] = True,
) -> None:
    """Train on a simulated dining-out market, serve it, and print a request to try."""
    from causpref_service.api.access import Access
    from causpref_service.listening import bind
    from causpref_service.settings import DEFAULT_HOME, load_settings

    settings = load_settings(home=home, host=host, port=port)
    if settings.home == DEFAULT_HOME.absolute() and home is None and settings.database_url is None:
        settings = settings.model_copy(update={"home": settings.home / "demo"})  # leaves room for real data
    if not serve:
        say("This is a simulated dining-out market: its diners and restaurants are not real.")
        return _train_once(settings)
    keyless = Access(settings).keyless
    bind(settings).close()  # a taken port is better found before the training than after
    command = [
        sys.executable,
        "-P",
        "-m",
        "causpref_service",
        "demo",
        "--no-serve",
        "--home",
        str(settings.home),
    ]
    if failure := subprocess.run(command).returncode:  # in a process of its own, so that serving has no torch
        raise typer.Exit(failure)
    in_city = _is_city(settings)
    return run_server(settings, lambda url: _invite(url, keyless, in_city))


def _train_once(settings: "Settings") -> None:
    from causpref_service.cli.training import TrainCommand, train_in_home
    from causpref_service.home import open_home
    from causpref_service.jobs.request import JobRequest
    from causpref_service.storage.importing import import_data
    from causpref_service.storage.incoming import Incoming
    from causpref_service.storage.state import read_counters, recall, remember
    from causpref_service.storage.versions import lineage
    from causpref_training.data.simulation import city_market, with_impressions

    with open_home(settings) as home, home.database.writing(patient=True) as connection:
        if not recall(connection, "demo"):
            if read_counters(connection)["data"]:
                raise DataError(
                    "This home holds other data, which the demo would mix with. Name an empty --home."
                )
            market = with_impressions(city_market(users=2000, items=300))
            import_data(connection, Incoming(market, market.users["user_id"], market.items["item_id"]))
            remember(connection, "demo", "city")
        trained = bool(lineage(connection))
    if trained:
        tell(f"Using the model trained earlier in {settings.home}.")
    else:
        train_in_home(TrainCommand(settings, JobRequest(), as_json=False), None)


def _is_city(settings: "Settings") -> bool:
    """A demo home that an earlier release made holds a market without places."""
    from causpref_service.home import open_home
    from causpref_service.storage.state import recall

    with open_home(settings) as home, home.database.reading() as connection:
        return bool(recall(connection, "demo") == "city")


def _invite(url: str, keyless: bool, in_city: bool) -> None:
    from causpref_training.data.simulation import CITY_FEATURES, EXAMPLE_FEATURES

    body = shlex.quote(
        json.dumps(
            {"features": CITY_FEATURES if in_city else EXAMPLE_FEATURES, "history": [_VISITED], "k": 3}
        )
    )
    key = "" if keyless else ' -H "X-API-Key: $CAUSPREF_API_KEY"'
    say(f"\nServing on {url} (Ctrl-C stops it).")
    say(f"Open {url}/ in a browser to see why each item ranks, or try:\n")
    say(f"curl -s {url}/recommend -H 'Content-Type: application/json'{key} -d {body}\n")
    sys.stdout.flush()
