"""Asking a model about events that it was not trained on: for fitting, validation, the gate and `evaluate`."""
