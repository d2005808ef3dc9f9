"""This process's rank among those that `torchrun` started. Without `torchrun` it is rank 0 of 1."""

import os


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def share() -> tuple[int, int]:
    """Which share of the users this process reads, and of how many."""
    return rank(), world_size()


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0")) if world_size() > 1 else 0


def is_leader() -> bool:
    return rank() == 0
