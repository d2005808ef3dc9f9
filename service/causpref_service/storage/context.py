"""The names that events' context has had, and freeing one."""

import orjson
from sqlalchemy import Connection, bindparam, select, update

from causpref_service.errors import NotFoundError
from causpref_service.storage import features
from causpref_service.storage.database import IDS_PER_STATEMENT, Lock, take_lock
from causpref_service.storage.state import advance, read_columns, write_columns
from causpref_service.storage.tables import events

REWRITE = update(events).where(events.c.id == bindparam("row")).values(context=bindparam("rest"))


def delete_context(connection: Connection, name: str) -> None:
    """Forget the name and its type, and take its values out of the stored events."""
    advance(connection, "data")
    take_lock(connection, Lock.ERASURE)  # waits for feedback in flight, which could add a value
    columns = read_columns(connection, "context")
    if all(column.name != name for column in columns):
        raise NotFoundError(f"No event has a context named {name!r}. GET /context lists the names.")
    write_columns(connection, "context", [column for column in columns if column.name != name])
    may_have_it = events.c.context.contains(orjson.dumps(name).decode(), autoescape=True)
    query = (
        select(*events.c["id", "context"]).where(may_have_it).order_by(events.c.id).limit(IDS_PER_STATEMENT)
    )
    last = 0
    while rows := connection.execute(query.where(events.c.id > last)).all():
        connection.execute(REWRITE, [{"row": row.id, "rest": _without(row.context, name)} for row in rows])
        last = rows[-1].id


def _without(context: str, name: str) -> str | None:
    values = features.decode(context)
    values.pop(name, None)
    return features.encode(values) if values else None
