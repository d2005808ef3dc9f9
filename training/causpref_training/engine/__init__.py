"""What every model trains with: the loop, losses, negative sampling and data parallelism."""
