"""The import that a retraining job begins with, where `refresh_from` names a source."""

import logging

from causpref.errors import DataError
from causpref_service.home import Home
from causpref_service.ingestion import read_for_import, store_reading
from causpref_training.tables import Sources

log = logging.getLogger(__name__)


def refresh(home: Home, source: str, job: int) -> str:
    """What was imported, in words. Values that requests have posted since the last refresh stay."""
    try:
        reading = read_for_import(home, Sources(folder=source))
        imported = store_reading(home, reading, keep_posted=True)
    except DataError as error:
        raise DataError(f"Nothing was imported from refresh_from, and nothing was trained. {error}") from None
    cautions = reading.report.cautions()
    for caution in cautions:
        log.warning(caution, extra={"job": job})
    lines = imported.describe().splitlines()
    if cautions:
        lines.append(f"The worker's log has {len(cautions)} of the reader's remarks.")
    summary = " ".join(["Refreshed.", *lines])
    log.info(summary, extra={"job": job})
    return summary
