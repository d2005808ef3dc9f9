"""`causpref placements`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import orjson
import typer

from causpref.errors import DataError
from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import print_json, print_result, results, say, table

if TYPE_CHECKING:
    from causpref_service.api.placement_bodies import PlacementSettings
    from causpref_service.home import Home as OpenHome
    from causpref_service.storage.placements import Document, Placement

Name = Annotated[str, typer.Argument(metavar="NAME", help="What requests send as `placement`.")]
HEADERS = ("Placement", "Recipe", "Rules", "In force now", "Changed")


def list_(home: Home = None, as_json: AsJson = False) -> None:
    """List the stored placements."""
    from causpref_service.api.routes.placements import shown
    from causpref_service.home import open_home
    from causpref_service.storage.placements import all_placements

    with open_home(home, create=False) as opened, opened.database.reading() as connection:
        stored = all_placements(connection)
    if as_json:
        print_json({"placements": list(map(shown, stored))})
    elif not stored:
        say("There are no placements yet. `causpref placements put NAME FILE` stores one.")
    else:
        results().print(table(HEADERS, map(_row, stored)))


def get(name: Name, home: Home = None, as_json: AsJson = True) -> None:
    """Print one as JSON, to edit and to put back."""
    from causpref_service.api.routes.placements import shown
    from causpref_service.home import open_home
    from causpref_service.storage.placements import read_placement

    with open_home(home, create=False) as opened, opened.database.reading() as connection:
        print_json(shown(read_placement(connection, name)))


def put(
    name: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="JSON with `defaults` and `rules`.")],
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Add or replace one. If the file has a `revision`, it must still be the stored one."""
    from causpref_service.api.placement_bodies import check_name
    from causpref_service.api.routes.placements import shown
    from causpref_service.home import open_home
    from causpref_service.storage.placements import put_placement

    check_name(name)
    body = read_settings(file)
    with open_home(home, create=False) as opened:
        settings = checked_in(opened, body)
        with opened.database.writing() as connection:
            stored = put_placement(connection, name, settings, body.revision)
    print_result(as_json, shown(stored), f"The placement {name!r} is stored. Servers follow in two seconds.")


def delete(name: Name, home: Home = None) -> None:
    """Remove one. Its name is then only a label, and its results stay."""
    from causpref_service.home import open_home
    from causpref_service.storage.placements import delete_placement

    with open_home(home, create=False) as opened, opened.database.writing() as connection:
        delete_placement(connection, name)
    say(f"The placement {name!r} is deleted.")


def read_settings(file: Path) -> "PlacementSettings":
    from causpref_service.api.placement_bodies import parsed_settings

    try:
        return parsed_settings(orjson.loads(file.read_text(encoding="utf-8-sig")))
    except ValueError as error:
        raise DataError(
            f"{file} is not JSON ({error}). Give an object with `defaults` and `rules`."
        ) from None
    except DataError as error:
        raise DataError(f"{file}: {error}") from None


def checked_in(home: "OpenHome", body: "PlacementSettings") -> "Document":
    """The settings to store, checked against the live version's catalogue if there is one."""
    from causpref_service.api.placement_bodies import check_settings
    from causpref_service.serving.loading import load_version
    from causpref_service.storage.versions import live_version

    with home.database.reading() as connection:
        live = live_version(connection)
    settings = body.document()
    recommender = None if live is None else load_version(home, live, indexed=False).recommender
    check_settings(settings, recommender, home.settings.max_k)
    return settings


def _row(placement: "Placement") -> tuple[object, ...]:
    from causpref_service.registry import iso_time

    rules = placement.settings["rules"]
    in_force = (rules[n].get("name", f"rule {n + 1}") for n in placement.rules_in_force(None))
    recipe = placement.settings["defaults"].get("recipe")
    return placement.name, recipe, len(rules), ", ".join(in_force), iso_time(placement.updated_at)


COMMANDS = (list_, get, put, delete)
