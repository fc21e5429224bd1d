"""How long work is handed out. The library starts no processes, but its caller may."""

from collections.abc import Callable, Sequence
from typing import Any

Progress = Callable[[float], object]  # takes the share of the work that is done
Spread = Callable[[Callable[[Any], Any], Sequence[Any], Progress], list[Any]]  # as `in_turn`


def no_progress(share: float) -> None:
    """A `Progress` that shows nothing."""


def in_turn(work: Callable[[Any], Any], jobs: Sequence[Any], progress: Progress) -> list[Any]:
    """The results of jobs that do not depend on each other."""
    results = []
    for job in jobs:
        results.append(work(job))
        progress(len(results) / len(jobs))
    return results
