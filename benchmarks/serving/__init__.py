"""/recommend on one core beside an empty route: its rate, recall and latency, and batches."""
