"""Choosing a source's settings from labels, beside baselines that get the same scores and folds.

A `search` tallies every candidate with the library's kernels, and `choosing` picks among them. The
kernels are fast, but know less than the daemon does. So the caller may `confirm` the few candidates
that are picked by running them through the real thing.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unflap.arrays import Floats
from unflap.compiled import compile_now
from unflap.errors import InputError
from unflap.example import Example
from unflap.judging import grids, running
from unflap.judging.choosing import Candidates, Choice, Confirm, Grid, Limit, Mending, Settings
from unflap.judging.corrections import Correction
from unflap.judging.jobs import Progress, Spread, in_turn, no_progress
from unflap.judging.measures import TIE, Measures, Outcome, idle_label
from unflap.judging.search import MANY_FRAMES, FrameSearch, Search, TimedSearch
from unflap.judging.tallies import DELAY_FRAMES, DELAY_SECONDS
from unflap.judging.timing import Timing
from unflap.judging.trial import Confirmed, Trial
from unflap.judging.validation import Folds
from unflap.model import Model

# The methods.
DECODER = "unflap"
HYSTERESIS = "hysteresis"
DELAYS = "on/off delays"

# The limits on the delay that the trade-off shows.
_FRAME_LIMITS = (0.25, 0.5, *grids.FRAME_DELAYS[1:])
_MOST_TIME_LIMITS = 6
_MOST_COSTLY_LIMITS = 3


@dataclass(frozen=True)
class Tuning:
    model: Model  # with the best settings that a model can hold, which are those in frames
    settings: dict[str, Any]  # the best of all, as a [[source]] names them; delays in seconds
    kept: bool  # the given settings stay, since no others were clearly better
    choices: dict[str, Choice]  # for DECODER, DELAYS and, with two labels, HYSTERESIS
    trade_off: dict[float, dict[str, Choice]]  # the same under tighter limits on the delay
    in_seconds: bool  # the unit of those limits, which is otherwise frames
    truth: Measures
    alone: Outcome  # each frame judged by itself
    untuned: Outcome  # the settings as they were given
    folds: Folds

    @property
    def winners(self) -> list[str]:
        """The methods that did best on held-out frames, preferring those that were in time."""
        any_in_time = any(choice.in_time for choice in self.choices.values())
        objectives = {}
        for method, choice in self.choices.items():
            if choice.in_time or not any_in_time:
                objectives[method] = choice.held_out.objective
        best = max(objectives.values())
        return [method for method, objective in objectives.items() if objective >= best - TIE]


def tune(
    model: Model,
    examples: Sequence[Example],
    max_delay: float | None = None,
    fixed: Collection[str] = (),
    progress: Progress = no_progress,
    *,
    max_seconds: float | None = None,
    timing: Timing | None = None,
    only_frames: bool = False,
    corrections: Sequence[Correction] = (),
    confirm: Callable[[dict[str, Any]], list[Confirmed]] | None = None,
    confirming: Progress = no_progress,
    spread: Spread = in_turn,
) -> Tuning:
    """Maximise event F1 plus accuracy. The scorer is not refitted.

    `max_delay` limits the mean number of frames from a true onset to its alert, and `max_seconds`
    the mean time. The settings named in `fixed` keep their values. With `timing`, only settings in
    seconds are tried, and each reading weighs as much as it lasts. With `corrections`, the
    other labels are taken to be the given settings' own, and those stay unless others mend more.

    `confirm` runs the examples through the real thing, with some settings changed as in
    `Tuning.settings`. All of the decoder's results are then its results. It is called in several
    batches, and `confirming` follows each. `spread` may run a batch, or the search, in parallel.
    """
    has_times = running.times(examples) is not None
    limit = _limit(max_delay, max_seconds, has_times)
    _check(model, examples, has_corrections=bool(corrections))

    progress(0.0)
    with compile_now():
        idle = idle_label(model.scorer.labels)
        trial = Trial(examples, idle, corrections, weigh_by_time=timing is not None)
        search: Search
        if timing is None:
            search = FrameSearch(model, trial, fixed, only_frames)
        else:
            search = TimedSearch(model, trial, fixed, timing)
        given = trial.tally_confirmed(confirm({})) if confirm else search.given_tally()
        tallied = search.run(spread, progress)

    def against_given(decoder_grids: list[Grid], confirm_batch: Confirm | None) -> Candidates:
        if corrections:
            return Mending(decoder_grids, given, search.given_settings(), confirm_batch)
        return Candidates(decoder_grids, given, confirm_batch)

    confirm_batch = None
    if confirm:
        confirm_batch = _in_batches(confirm, trial, search, spread, confirming)
    methods = {DECODER: against_given(tallied.of_decoder, confirm_batch)}
    if tallied.hysteresis:
        methods[HYSTERESIS] = Candidates([tallied.hysteresis])
    methods[DELAYS] = Candidates([tallied.on_off_delays])
    choices = {method: candidates.choose(limit) for method, candidates in methods.items()}

    limits = _tighter_limits(choices.values(), has_times)
    if confirm and limits and len(trial.truth) > MANY_FRAMES:  # each costs a whole replay or two
        stride = math.ceil(len(limits) / _MOST_COSTLY_LIMITS)
        limits = limits[::stride]
    trade_off = _trade_off(methods, limits)

    chosen = choices[DECODER].settings
    for_model = chosen
    if timing is None and "on_after" in chosen:  # a model holds no delays
        for_model = against_given([tallied.penalties], None).choose(limit).settings
    return Tuning(
        model=search.model_with(for_model),
        settings=search.complete(chosen),
        kept=not chosen,
        choices=choices,
        trade_off=trade_off,
        in_seconds=has_times,
        truth=Outcome.of(trial.truth_tally).measures,
        alone=search.alone(),
        untuned=Outcome.of(given),
        folds=trial.folds,
    )


def _limit(frames: float | None, seconds: float | None, has_times: bool) -> Limit:
    limit = Limit()
    if seconds is not None:
        if not has_times:
            raise InputError("the recording has no times, so give the delay as a number of frames")
        limit = Limit(seconds, DELAY_SECONDS)
    elif frames is not None:
        limit = Limit(frames, DELAY_FRAMES)
    if not limit.most >= 0:  # so that NaN is refused too
        raise InputError(f"the delay must be 0 or more, found {limit.most}")
    return limit


def _check(model: Model, examples: Sequence[Example], has_corrections: bool) -> None:
    names = model.scorer.labels
    present: set[int] = set()
    for example in examples:
        model.scorer.check(example.frames.shape[1:])
        present.update(np.unique(example.labels[example.labels >= 0]).tolist())
    if not present:
        raise InputError("tuning needs labelled frames, and there are none")
    if max(present) >= len(names):
        raise InputError(f"label {max(present)} is beyond the model's {list(names)}")
    if len(present) == 1 and not has_corrections:
        name = names[present.pop()]
        raise InputError(f"every labelled frame is {name!r}; tuning needs a second label")


def _in_batches(
    confirm: Callable[[dict[str, Any]], list[Confirmed]],
    trial: Trial,
    search: Search,
    spread: Spread,
    progress: Progress,
) -> Confirm:
    """The caller's `confirm`, in the form that `Candidates` takes."""

    def confirm_one(chosen: Settings) -> Floats:
        return trial.tally_confirmed(confirm(search.complete(chosen)))

    def confirm_batch(batch: list[Settings]) -> list[Floats]:
        progress(0.0)
        return spread(confirm_one, batch, progress)

    return confirm_batch


def _tighter_limits(choices: Collection[Choice], has_times: bool) -> list[Limit]:
    """Round limits that would hurry the slowest of these choices."""
    if has_times:
        slowest = max(choice.fitted.seconds or 0 for choice in choices)
        limits = [Limit(most, DELAY_SECONDS) for most in grids.DURATIONS if most < slowest]
        return limits[-_MOST_TIME_LIMITS:]
    slowest = max(choice.fitted.delay or 0 for choice in choices)
    return [Limit(most, DELAY_FRAMES) for most in _FRAME_LIMITS if most < slowest]


def _trade_off(
    methods: dict[str, Candidates], limits: Sequence[Limit]
) -> dict[float, dict[str, Choice]]:
    trade_off: dict[float, dict[str, Choice]] = {}
    for method, candidates in methods.items():
        for limit, choice in zip(limits, candidates.choose_each(limits), strict=True):
            trade_off.setdefault(limit.most, {})[method] = choice
    return trade_off
