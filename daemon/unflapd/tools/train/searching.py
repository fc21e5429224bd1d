"""Runs the library's search on a subject, with the engine to confirm what it picks."""

from dataclasses import replace
from functools import partial
from typing import Any

from unflap import InputError
from unflap.judging.jobs import Spread, in_turn
from unflap.judging.trial import Confirmed
from unflap.judging.tuning import Tuning, tune
from unflapd.replay.cores import over_cores
from unflapd.tools.replay.limits import DelayLimit
from unflapd.tools.replay.recorded import seldom_collecting
from unflapd.tools.train import pasting, progress
from unflapd.tools.train.confirming import through_engine
from unflapd.tools.train.subject import Scored, Subject

_WORTH_SPREADING = 20_000  # frames


def search(subject: Subject, fixed: set[str], limit: DelayLimit | None, for_file: bool) -> Tuning:
    """With `for_file`, only what a model file can hold is tuned."""
    max_frames = None
    max_seconds = None
    if limit and limit.in_frames:
        max_frames = limit.most
    elif limit:
        max_seconds = limit.most
    if subject.timing and max_frames is not None:
        raise InputError(
            f"this source is timed, so give --max-delay a unit, such as {max_frames:g}s"
        )
    if subject.timing and for_file:
        raise InputError("a model file holds no delays; leave out --out, and paste the settings")
    if subject.combined:
        fixed = fixed | {"threshold", "scale", "hysteresis"}

    with seldom_collecting(), progress.stages() as advance_stage:
        tuning = tune(
            subject.model,
            subject.examples,
            max_delay=max_frames,
            fixed=fixed,
            progress=partial(advance_stage, "tuning"),
            max_seconds=max_seconds,
            timing=subject.timing,
            only_frames=for_file,
            corrections=subject.corrections,
            confirm=partial(_confirm, subject),
            confirming=partial(advance_stage, "running the best settings through the engine"),
            spread=_spread_for(subject),
        )
    return _with_real_scorer(tuning)


def _confirm(subject: Subject, settings: dict[str, Any]) -> list[Confirmed]:
    """The settings go the way that a user's would: through the lines of a `[[source]]`."""
    pasted = pasting.for_source(settings, subject)
    return through_engine(subject, pasting.change_for(subject, pasted))


def _spread_for(subject: Subject) -> Spread:
    frame_count = sum(len(example.labels) for example in subject.examples)
    if frame_count > _WORTH_SPREADING:
        return over_cores
    return in_turn


def _with_real_scorer(tuning: Tuning) -> Tuning:
    stand_in = tuning.model.scorer
    if not isinstance(stand_in, Scored):
        return tuning
    model = replace(tuning.model, scorer=stand_in.scorer)
    return replace(tuning, model=model)
