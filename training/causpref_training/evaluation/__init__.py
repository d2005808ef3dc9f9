"""Comparing models under distribution shift: what `causpref evaluate` runs."""
