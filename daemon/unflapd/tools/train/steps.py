"""The steps that `train` and `tune` have in common."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from unflap import InputError
from unflap.judging import tuning
from unflap.judging.tuning import Tuning
from unflap.judging.validation import Progress
from unflapd import terminal
from unflapd.config.duration import Delay
from unflapd.engine.feed import ON_OFF_TICK
from unflapd.tools.train.examples import Scored, Subject


def tune(
    subject: Subject, fixed: set[str], max_delay: tuple[float | None, float | None], for_file: bool
) -> Tuning:
    """With `for_file`, only what a model file can hold is tuned."""
    source, model, examples, timing, combined, from_history = subject
    frames, seconds = max_delay
    if timing and frames is not None:
        raise InputError(f"this source is timed, so give --max-delay a unit, such as {frames:g}s")
    if for_file and (source.timed or combined):
        raise InputError("a model file holds no delays; leave out --out, and paste the settings")
    if combined:
        fixed = fixed | {"threshold", "scale", "hysteresis"}
    # A switch or a source with `tick` is timed too: a change takes twice the penalty in ticks.
    in_ticks = timing is not None and (for_file or "penalty" in fixed)
    if timing and in_ticks:
        timing = timing._replace(off_after=None, graded=True)
        fixed = fixed | {"hysteresis"}
        if "penalty" in fixed:
            fixed.add("on_after")
    with progress("tuning") as advance:
        result = tuning.tune(
            model, examples, frames, fixed, advance,
            max_seconds=seconds, timing=timing, only_frames=for_file, cautious=not from_history,
        )  # fmt: skip
    settings, tuned = dict(result.settings), result.model
    if in_ticks:
        penalty = settings.pop("on_after") / (2 * (source.tick or ON_OFF_TICK))
        settings, tuned = {"penalty": penalty} | settings, tuned.replace(penalty=penalty)
    if combined:
        settings = {name: settings[name] for name in ("on_after", "off_after") if name in settings}
    if isinstance(tuned.scorer, Scored):
        tuned = replace(tuned, scorer=tuned.scorer.scorer)
    return replace(result, settings=settings, model=tuned)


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
