"""The promotion gate: whether a new model may replace the live one."""
