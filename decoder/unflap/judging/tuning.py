"""Choosing penalty, lag and threshold from labels, beside rivals that get the same treatment."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from unflap.arrays import Floats, Ints
from unflap.errors import InputError
from unflap.example import Example
from unflap.judging import grids, rivals, running
from unflap.judging.contest import LEVEL, Choice, Contest, Outcome, Settings
from unflap.judging.folds import Folds, deal
from unflap.judging.measures import Judge, Measures, summarise
from unflap.model import Model
from unflap.scorers.base import IDLE

DECODER, HYSTERESIS, DELAYS = "unflap", "hysteresis", "on/off delays"
LONGEST_LAG = 64
TRADE_OFF = (0.25, 0.5, 1, 2, 3, 5, 8, 13, 21, 34, 55)  # limits on the mean delay

Progress = Callable[[float], object]  # takes the share of the work that is done
Entries = Iterator[tuple[Settings, Ints]]


@dataclass(frozen=True)
class Tuning:
    model: Model  # with the chosen settings
    kept: bool  # the given settings stay, since tuning did worse than they on held-out frames
    choices: dict[str, Choice]  # for DECODER, DELAYS and, with two labels, HYSTERESIS
    trade_off: dict[float, dict[str, Choice]]  # the same under tighter limits on the delay
    truth: Measures
    alone: Outcome  # each frame judged by itself
    untuned: Outcome  # the model as it was given
    folds: Folds

    @property
    def winners(self) -> list[str]:
        """The methods that did best on held-out frames, preferring those that were in time."""
        timely = {method: choice for method, choice in self.choices.items() if choice.in_time}
        merits = {name: choice.held_out.merit for name, choice in (timely or self.choices).items()}
        return [name for name, merit in merits.items() if merit >= max(merits.values()) - LEVEL]


def idle_label(labels: Sequence[str]) -> int | None:
    """The label whose runs are not episodes, if there is one."""
    return labels.index(IDLE) if IDLE in labels else None


def tune(
    model: Model,
    examples: Sequence[Example],
    max_delay: float | None = None,
    fixed: Collection[str] = (),
    progress: Progress = lambda _: None,
) -> Tuning:
    """Maximise event F1 plus accuracy. The scorer is not refitted.

    `max_delay` limits the mean number of frames from a true onset to its alert.
    The settings named in `fixed` keep the model's values.
    """
    if max_delay is not None and not max_delay >= 0:
        raise InputError(f"the delay must be 0 or more frames, found {max_delay}")
    _check(model, examples)
    start = grids.in_the_readings_units(model, examples, fixed)
    search = _Search(start if "lag" in fixed else start.replace(lag=LONGEST_LAG), examples, fixed)
    contests = {DECODER: Contest(search.decoders(lambda share: progress(0.6 * share)))}
    if search.two_labels:
        contests[HYSTERESIS] = Contest(search.hysteresis())
    contests[DELAYS] = Contest(search.delays(lambda share: progress(0.6 + 0.4 * share)))

    def choose(limit: float | None) -> dict[str, Choice]:
        return {method: contest.choose(limit) for method, contest in contests.items()}

    choices = choose(max_delay)
    judge, frames = search.judge, np.arange(len(search.truth))
    untuned = Outcome.of(judge.tally(*running.online([model], examples)[0]))
    in_time = max_delay is None or (untuned.delay is not None and untuned.delay <= max_delay)
    kept = in_time and untuned.merit > choices[DECODER].held_out.merit + LEVEL
    tuned = model if kept else search.model.replace(**choices[DECODER].settings)
    slowest = max(choice.fitted.delay or 0 for choice in choices.values())
    return Tuning(
        tuned if kept or "lag" in fixed else _with_shortest_lag(tuned, examples),
        kept,
        choices,
        {limit: choose(limit) for limit in TRADE_OFF if limit < slowest},
        truth=summarise(judge.tally(search.truth).sum(axis=0)),
        alone=Outcome.of(judge.tally(search.verdicts.clip(min=0), frames)),
        untuned=untuned,
        folds=search.folds,
    )


def _check(model: Model, examples: Sequence[Example]) -> None:
    names = model.scorer.labels
    for example in examples:
        model.scorer.check(example.frames.shape[1:])
    present = {label for example in examples for label in np.unique(example.labels) if label >= 0}
    if not present:
        raise InputError("tuning needs labelled frames, and there are none")
    if max(present) >= len(names):
        raise InputError(f"label {max(present)} is beyond the model's {list(names)}")
    if len(present) == 1:
        raise InputError(
            f"every labelled frame is {names[present.pop()]!r}; tuning needs a second label"
        )


def _with_shortest_lag(model: Model, examples: Sequence[Example]) -> Model:
    """A longer lag does not slow alerts down, so take the power of two that forces no frame."""
    sent = running.online([model], examples)[0].sent
    longest = int((sent - np.arange(len(sent))).max())
    return model.replace(lag=min(1 << longest.bit_length(), model.lag))


class _Cut(NamedTuple):
    """A threshold as the rivals take it: a frame is active where `margin` exceeds `offset`."""

    settings: Settings
    margin: Floats
    offset: float = 0.0


class _Search:
    """Each method's candidates, tallied on the same scores, thresholds and folds."""

    def __init__(self, model: Model, examples: Sequence[Example], fixed: Collection[str]) -> None:
        self.model, self._examples, self._fixed = model, examples, fixed
        labels = [example.labels for example in examples]
        self.truth, self.folds = np.concatenate(labels), deal(examples)
        self.judge = Judge(labels, idle_label(model.scorer.labels), self.folds.of_frame)
        self.verdicts, self._margin = running.alone(model, examples)
        self._opens = running.first_frames(examples)
        self.two_labels = len(model.scorer.labels) == 2
        self._cuts = [_Cut({"margin": 0.0} if self.two_labels else {}, self._margin)]
        self._options: list[Settings] = [{}]
        if self.two_labels and "threshold" in set(model.scorer.settings) - set(fixed):
            self._vary_threshold()

    def _vary_threshold(self) -> None:
        model, examples, margin = self.model, self._examples, self._margin
        if model.scorer.threshold_factors:  # no offset stands in for it, so the rivals rescore too
            self._options = [{"threshold": value} for value in grids.multiples(model)]
            self._cuts = [
                _Cut(option, running.alone(model.replace(**option), examples)[1])
                for option in self._options
            ]
        else:
            offsets = grids.offsets(margin, self.truth)
            values = grids.thresholds(model, examples, margin, offsets)
            self._options = [{"threshold": value} for value in values]
            self._cuts = [_Cut({"margin": offset}, margin, offset) for offset in offsets]

    def decoders(self, progress: Progress) -> Entries:
        model = self.model
        penalties = [model.penalty] if "penalty" in self._fixed else grids.penalties(model)
        for done, option in enumerate(self._options):
            progress(done / len(self._options))
            scorer = model.replace(**option).scorer
            models = [Model(scorer, penalty, model.lag) for penalty in penalties]
            streams = running.online(models, self._examples)
            for penalty, stream in zip(penalties, streams, strict=True):
                yield {"penalty": penalty} | option, self.judge.tally(*stream)

    def hysteresis(self) -> Entries:
        for cut, band in product(self._cuts, grids.bands(self._margin)):
            stream = rivals.hysteresis(cut.margin, cut.offset, band, self._opens)
            yield cut.settings | {"band": band}, self.judge.tally(*stream)

    def delays(self, progress: Progress) -> Entries:
        for done, (settings, margin, offset) in enumerate(self._cuts, 1):
            verdicts = self.verdicts
            if self.two_labels:
                verdicts = np.where(np.isnan(margin), rivals.MISSING, margin > offset)
            for on, off in product(grids.WAITS, repeat=2):
                stream = rivals.delays(verdicts, on, off, self.model.lag, self._opens)
                yield settings | {"on": on, "off": off}, self.judge.tally(*stream)
            progress(done / len(self._cuts))
