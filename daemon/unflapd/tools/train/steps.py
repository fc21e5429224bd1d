"""The steps that `train` and `tune` have in common."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from unflap import InputError
from unflap.judging import tuning
from unflap.judging.jobs import Progress, in_turn
from unflap.judging.trial import Confirmed
from unflap.judging.tuning import Tuning
from unflapd.replay.cores import over_cores
from unflapd.text import terminal
from unflapd.tools.replay.limits import DelayLimit
from unflapd.tools.replay.recorded import seldom_collecting
from unflapd.tools.train import pasting
from unflapd.tools.train.confirming import through_engine
from unflapd.tools.train.subject import Scored, Subject

_WORTH_SPREADING = 20_000  # frames


def tune(subject: Subject, fixed: set[str], limit: DelayLimit | None, for_file: bool) -> Tuning:
    """With `for_file`, only what a model file can hold is tuned."""
    frames = limit.most if limit and limit.in_frames else None
    seconds = limit.most if limit and not limit.in_frames else None
    if subject.timing and frames is not None:
        raise InputError(f"this source is timed, so give --max-delay a unit, such as {frames:g}s")
    if subject.timing and for_file:
        raise InputError("a model file holds no delays; leave out --out, and paste the settings")
    if subject.combined:
        fixed = fixed | {"threshold", "scale", "hysteresis"}

    def confirm(settings: dict[str, Any]) -> list[Confirmed]:
        pasted = pasting.for_source(settings, subject)
        return through_engine(subject, pasting.change_for(subject, pasted))

    is_long = sum(len(example.labels) for example in subject.examples) > _WORTH_SPREADING
    with seldom_collecting(), _stages() as stage:
        result = tuning.tune(
            subject.model,
            subject.examples,
            frames,
            fixed,
            partial(stage, "tuning"),
            max_seconds=seconds,
            timing=subject.timing,
            only_frames=for_file,
            corrections=subject.corrections,
            confirm=confirm,
            confirming=partial(stage, "running the best settings through the engine"),
            spread=over_cores if is_long else in_turn,
        )
    if isinstance(result.model.scorer, Scored):
        return replace(result, model=replace(result.model, scorer=result.model.scorer.scorer))
    return result


@contextmanager
def _stages() -> Iterator[Callable[[str, float], None]]:
    """One `progress` after another. The next begins when the last has been completed."""
    advance: Progress | None = None
    with ExitStack() as shown:

        def stage(doing: str, share: float) -> None:
            nonlocal advance
            advance = advance or shown.enter_context(progress(doing))
            advance(share)
            if share == 1:
                shown.close()
                advance = None

        yield stage


@contextmanager
def progress(doing: str) -> Iterator[Progress]:
    """A bar on a terminal. In a log, a line for each tenth once the run has taken a while."""
    started, logged = time.monotonic(), 0
    in_a_log = not terminal.console(stderr=True).is_terminal
    with terminal.progress(doing) as bar:

        def advance(share: float) -> None:
            nonlocal logged
            bar(share)
            if in_a_log and time.monotonic() - started > 3 and int(10 * share) > logged:
                logged = int(10 * share)
                terminal.note(f"{doing}: {share:.0%}")

        yield advance
