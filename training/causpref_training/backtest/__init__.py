"""Asking a model about events that it has not seen: for fitting, validation, the gate and `evaluate`."""
