"""Alembic's scripts. `storage.migrate.HEAD` names the newest."""
