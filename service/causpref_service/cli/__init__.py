"""The `causpref` command."""
