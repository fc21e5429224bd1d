"""Showing how far a long run has come, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from unflap.judging.jobs import Progress
from unflapd.text import terminal

_QUIET_SECONDS = 3  # a run that is over by then leaves nothing in a log


@contextmanager
def showing(doing: str) -> Iterator[Progress]:
    """A bar on a terminal. In a log, a line for each tenth once the run has taken a while."""
    started = time.monotonic()
    logged_tenths = 0
    in_a_log = not terminal.console(stderr=True).is_terminal
    with terminal.progress(doing) as bar:

        def advance(share: float) -> None:
            nonlocal logged_tenths
            bar(share)
            tenths = int(10 * share)
            if in_a_log and time.monotonic() - started > _QUIET_SECONDS and tenths > logged_tenths:
                logged_tenths = tenths
                terminal.note(f"{doing}: {share:.0%}")

        yield advance


@contextmanager
def stages() -> Iterator[Callable[[str, float], None]]:
    """Shows one stage after another. The next begins when the last has been completed."""
    advance: Progress | None = None
    with ExitStack() as current_stage:

        def advance_stage(doing: str, share: float) -> None:
            nonlocal advance
            if advance is None:
                advance = current_stage.enter_context(showing(doing))
            advance(share)
            if share == 1:
                current_stage.close()
                advance = None

        yield advance_stage
