"""`causpref migrate`"""

from causpref_service.cli.options import Home
from causpref_service.cli.output import tell


def migrate(home: Home = None) -> None:
    """Create or upgrade the database's tables. Every other command does this too, when it is needed."""
    from causpref_service.home import open_home

    with open_home(home):
        tell("The database is up to date.")
