"""Columns and their values: how each is typed, cleaned and encoded."""
