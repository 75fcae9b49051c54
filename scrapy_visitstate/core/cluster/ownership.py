"""Evens out the workers' workloads, which are numbers of entries, with nobody in charge."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

#: An entry is left to the workers with the least work for this many seconds, and then to any.
FIRST_REFUSAL = 2.0
#: A difference of less than this share of a workload is not worth a handover.
TOLERANCE = 0.1


def quota(own: int | None, others: Sequence[int], waiting: int) -> int:
    """How many of the entries that wait for an owner are this worker's to claim."""
    if own is None or not others:
        return waiting
    return max(0, min(waiting, ceil((own + sum(others) + waiting) / (len(others) + 1)) - own))


def surplus(own: int, others: Sequence[int]) -> int:
    """How many of its entries a worker should give up."""
    if not others or own - min(others) < max(2, TOLERANCE * own):
        return 0
    mean = (own + sum(others)) / (len(others) + 1)
    return max(1, own - ceil(mean)) if own > mean else 0
