"""`causpref experiments`"""

from typing import TYPE_CHECKING, Annotated

import typer

from causpref_service.cli.models import VersionName
from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import print_json, print_result, results, say, table

if TYPE_CHECKING:
    from causpref_service.results.experiments import Arm, Experiment

HEADERS = ("Id", "Status", "Started", "Share", "Control", "Treatment", "Lift", "95% interval", "Verdict")


def start(
    version: VersionName,
    share: Annotated[float, typer.Option(help="The part of the users that it gets.")] = 0.1,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Give a share of users to a version, and compare it with the live one."""
    from causpref_service.home import open_home
    from causpref_service.results import experiments

    with open_home(home, create=False) as opened:
        started = experiments.start(opened, version, share)
    text = f"Experiment {started['id']} gives {share * 100:g}% of users to version {version}."
    print_result(as_json, started, f"{text} `causpref experiments list` shows how it goes.")


def list_(home: Home = None, as_json: AsJson = False) -> None:
    """List the experiments and their results, newest first."""
    from causpref_service.home import open_home
    from causpref_service.results.experiments import read_experiments

    with open_home(home, create=False) as opened, opened.database.reading() as connection:
        listing = read_experiments(connection)
    if as_json:
        print_json(listing)
    elif not listing["experiments"]:
        say("There are no experiments yet. `causpref experiments start VERSION` starts one.")
    else:
        results().print(table(HEADERS, map(_row, listing["experiments"])))
        for experiment in listing["experiments"]:
            for warning in experiment["warnings"]:
                say(f"Experiment {experiment['id']}: {warning['message']}")


def stop(
    experiment: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Default: the running one.")
    ] = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Return everyone to the live version."""
    from causpref_service.home import open_home
    from causpref_service.results import experiments

    with open_home(home, create=False) as opened:
        stopped = experiments.stop(opened, experiment)
    print_result(as_json, stopped, f"Experiment {stopped['id']} is stopped. Verdict: {stopped['verdict']}.")


def _row(experiment: "Experiment") -> tuple[object, ...]:
    lift = experiment["lift"]
    return (
        experiment["id"],
        experiment["status"],
        experiment["started_at"],
        f"{experiment['share'] * 100:g}%",
        *map(_arm, experiment["arms"]),
        None if lift["estimate"] is None else f"{lift['estimate']:+.1%}",
        f"{lift['low']:+.1%} " + ("or more" if lift["high"] is None else f"to {lift['high']:+.1%}"),
        experiment["verdict"],
    )


def _arm(arm: "Arm") -> str:
    return f"version {arm['version']}: {arm['converted']:,} of {arm['users']:,}"


COMMANDS = (start, list_, stop)
