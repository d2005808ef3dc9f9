"""`causpref experiments`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import print_json, print_result, results, say, table
from causpref_service.cli.placements import checked_in, read_settings

if TYPE_CHECKING:
    from causpref_service.results.experiments import Arm, Experiment
    from causpref_service.results.lift import Lift
    from causpref_service.results.value_lift import ValueLift

HEADERS = (
    "Id",
    "Status",
    "Started",
    "Tries",
    "Share",
    "Control",
    "Treatment",
    "Lift",
    "Value a user",
    "Verdict",
)
HUGE_LIFT = 1000  # an upper bound beyond it says nothing, and would fill the line


def start(
    version: Annotated[str | None, typer.Argument(metavar="[VERSION]", help="Try this version.")] = None,
    placement: Annotated[
        str | None, typer.Option(metavar="NAME", help="For --settings or --holdout.")
    ] = None,
    settings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Try these settings for the placement.")
    ] = None,
    holdout: Annotated[
        bool, typer.Option("--holdout", help="Try no lists, to measure what they cause.")
    ] = False,
    share: Annotated[float, typer.Option(help="The part of the users who get the treatment.")] = 0.1,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Give a share of users another version, other settings for a placement, or no lists."""
    from causpref_service.api.placement_bodies import check_name
    from causpref_service.home import open_home
    from causpref_service.results import experiments

    if placement is not None:
        check_name(placement)
    with open_home(home, create=False) as opened:
        checked = None if settings is None else checked_in(opened, read_settings(settings))
        started = experiments.start(
            opened, experiments.Treatment(version, placement, checked, holdout), share
        )
    text = f"Experiment {started['id']} gives {share * 100:g}% of users {_treatment(started)}."
    print_result(as_json, started, f"{text} `causpref experiments list` shows how it goes.")


def list_(home: Home = None, as_json: AsJson = False) -> None:
    """List the experiments and their results with 95% intervals, newest first."""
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
    """Return everyone to the live version and the stored placements."""
    from causpref_service.home import open_home
    from causpref_service.results import experiments

    with open_home(home, create=False) as opened:
        name = experiments.stop(opened, experiment)
        with opened.database.reading() as connection:
            stopped = experiments.read_experiment(connection, name)
    print_result(as_json, stopped, f"Experiment {name} is stopped. Verdict: {_verdict(stopped)}.")


def _row(experiment: "Experiment") -> tuple[object, ...]:
    return (
        experiment["id"],
        experiment["status"],
        experiment["started_at"],
        _treatment(experiment),
        f"{experiment['share'] * 100:g}%",
        *(_arm(arm, experiment["holdout"]) for arm in experiment["arms"]),
        _lift(experiment["lift"]),
        _value_lift(experiment["value_lift"]),
        _verdict(experiment),
    )


def _treatment(experiment: "Experiment") -> str:
    placement = experiment["placement"]
    if experiment["holdout"]:
        return "no lists" if placement is None else f"no list in {placement!r}"
    return f"version {experiment['version']}" if placement is None else f"other settings in {placement!r}"


def _arm(arm: "Arm", is_holdout: bool) -> str:
    if is_holdout:
        return f"{arm['active']:,} of {arm['users']:,} active"
    version = "" if arm["version"] is None else f"version {arm['version']}: "
    return f"{version}{arm['converted']:,} of {arm['users']:,}"


def _lift(lift: "Lift") -> str | None:
    if lift["estimate"] is None:
        return None
    high = lift["high"]
    upper_end = "or more" if high is None or high > HUGE_LIFT else f"to {high:+,.1%}"
    return f"{lift['estimate']:+,.1%} ({lift['low']:+,.1%} {upper_end})"


def _value_lift(lift: "ValueLift") -> str | None:
    if lift["low"] is None:
        return None
    return f"{lift['estimate']:+,.2f} ({lift['low']:+,.2f} to {lift['high']:+,.2f})"


def _verdict(experiment: "Experiment") -> str:
    verdict = experiment["verdict"]
    return f"{verdict} without lists" if experiment["holdout"] and verdict != "undecided" else verdict


COMMANDS = (start, list_, stop)
