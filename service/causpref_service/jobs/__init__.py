"""Retraining: the one procedure, and the worker that runs it for queued jobs."""
