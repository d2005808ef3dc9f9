"""The `causpref` command. Each subcommand imports what it needs when it runs, so that all start fast."""

import os
import sys

from causpref.errors import CausPrefError

USER_MISTAKE = 2


def main() -> None:
    # Spinning OpenMP threads make training ten times slower as soon as anything else wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from causpref_service.cli.app import create_app

    try:
        create_app()(prog_name="causpref")
    except (CausPrefError, OSError) as error:
        from causpref_service.cli.output import tell

        tell(f"Error: {_explain(error)}", "red")
        sys.exit(USER_MISTAKE)


def _explain(error: CausPrefError | OSError) -> str:
    if isinstance(error, OSError):
        place = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror or error}{place}. Check the path, its permissions and the free disk space."
    if details := getattr(error, "details", None):
        return f"{details} {getattr(error, 'remedy', '')}"
    return str(error)
