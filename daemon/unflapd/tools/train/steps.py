"""The steps that `train` and `tune` have in common."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from unflap import InputError
from unflap.judging import tuning
from unflap.judging.tuning import Confirmed, Tuning
from unflap.judging.validation import Progress
from unflapd import terminal
from unflapd.config import Source
from unflapd.config.duration import Delay
from unflapd.tools.train import pasting
from unflapd.tools.train.confirming import through_engine
from unflapd.tools.train.subject import Scored, Subject


def tune(
    subject: Subject, fixed: set[str], max_delay: tuple[float | None, float | None], for_file: bool
) -> Tuning:
    """With `for_file`, only what a model file can hold is tuned."""
    frames, seconds = max_delay
    if subject.timing and frames is not None:
        raise InputError(f"this source is timed, so give --max-delay a unit, such as {frames:g}s")
    if subject.timing and for_file:
        raise InputError("a model file holds no delays; leave out --out, and paste the settings")
    if subject.combined:
        fixed = fixed | {"threshold", "scale", "hysteresis"}

    def confirm(settings: dict[str, Any]) -> list[Confirmed]:
        pasted = pasting.for_source(settings, subject)

        def change(source: Source) -> Source:
            return pasting.applied(source, pasted) if source in subject.sources else source

        return through_engine(subject, change)

    with progress("tuning") as advance:
        result = tuning.tune(
            subject.model,
            subject.examples,
            frames,
            fixed,
            advance,
            max_seconds=seconds,
            timing=subject.timing,
            only_frames=for_file,
            cautious=not subject.from_history,
            confirm=confirm,
        )
    if isinstance(result.model.scorer, Scored):
        return replace(result, model=replace(result.model, scorer=result.model.scorer.scorer))
    return result


def parse_delay(written: str | None) -> tuple[float | None, float | None]:
    """`--max-delay` as a number of frames, or as seconds."""
    if written is None:
        return None, None
    try:
        return float(written), None
    except ValueError:
        return None, float(Delay.parse(written))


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
