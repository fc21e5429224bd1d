"""Shares long jobs out among the processor's cores.

The engine is Python, so threads would take turns. A forked child has the recordings already, and
sends back only its results. It ends with its share, so none outlives the command for long.
"""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, TypeVar

from unflap.judging.jobs import Progress, in_turn

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_PROCESSES = 4  # each needs the memory of a whole replay


def over_cores(
    work: Callable[[Job], Result], jobs: Sequence[Job], progress: Progress
) -> list[Result]:
    """As `in_turn` does. This process takes the first share, and its progress stands for all."""
    count = min(count_cores(), len(jobs))
    if count < 2:
        return in_turn(work, jobs, progress)
    first_share, *others = (jobs[first::count] for first in range(count))
    with ExitStack() as stack:
        pipes = [stack.enter_context(_child(work, share)) for share in others]
        shares = [in_turn(work, first_share, progress)]
        for pipe, share in zip(pipes, others, strict=True):
            try:
                shares.append(pickle.load(pipe))
            except (EOFError, pickle.UnpicklingError):  # it failed; if it must, let it fail here
                shares.append([work(job) for job in share])
    return [shares[place % count][place // count] for place in range(len(jobs))]


def count_cores() -> int:
    """Elsewhere than on Linux, a fork is unsafe or impossible."""
    if sys.platform == "linux":
        return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    return 1


@contextmanager
def _child(work: Callable[[Job], object], jobs: Sequence[Job]) -> Iterator[BinaryIO]:
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.close(reading)
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump([work(job) for job in jobs], pipe)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as results:
            yield results
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
