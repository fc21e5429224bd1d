"""Decoding examples with settings in seconds, where a reading stands until the next one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.decoding.series import decode_sequences
from unflap.evidence import NO_LABEL, Delays, Weighing, reads_scores, scores_from_costs
from unflap.example import Example
from unflap.judging.running import Stream
from unflap.judging.trial import Trial
from unflap.model import Model
from unflap.scorers.classes import Classes


class Timing(NamedTuple):
    """The settings of a source that is set in seconds."""

    on_after: float = 0.0
    off_after: float | None = 0.0  # None where it follows `on_after`, as for classes
    hysteresis: float = 0.0
    samples: bool = False  # reports = "samples"
    graded: bool = False  # it has a `scale`; without one, any reading of a `score` counts fully
    triggers: bool = False  # they are forgotten over `off_after`


@dataclass(frozen=True)
class Readings(Example):
    """The input of a timed region. A missing frame leaves the reading before it standing."""

    offline: Flags | None = None  # from these frames on nothing counts, until the next reading


def is_binary(model: Model) -> bool:
    """Whether one margin says everything about a frame."""
    return len(model.scorer.labels) == 2 and not isinstance(model.scorer, Classes)


class TimedRunner:
    """Decodes the examples of a trial, again and again with other settings."""

    def __init__(self, trial: Trial, has_reading: Flags) -> None:
        self._trial = trial
        self._has_reading = has_reading
        is_news = has_reading | _offline(trial.examples) | trial.timeline.opens
        news = np.flatnonzero(is_news)
        #: For each frame, the one whose reading stands at that time.
        self.standing: Ints = np.repeat(news, np.diff(news, append=len(is_news)))

    def scores(self, model: Model, margin: Floats) -> Floats:
        """(T, scores) of the reading that stands at each frame. No `Timing` changes them."""
        examples = self._trial.examples
        if reads_scores(model):
            scores = np.concatenate([example.frames for example in examples], dtype=np.float64)
        elif is_binary(model):
            scores = margin
        else:
            costs = np.concatenate([model.costs(example.frames) for example in examples])
            scores = scores_from_costs(model, costs)
        scores = scores.reshape(len(scores), -1)
        return np.ascontiguousarray(scores[self.standing])

    def decode(self, model: Model, scores: Floats, timing: Timing) -> Stream:
        is_sample = self._has_reading
        if not timing.samples:
            is_sample = np.zeros(0, np.bool_)
        timeline = self._trial.timeline
        weighing = Weighing.of(model, timing.hysteresis, timing.graded)
        delays = self._delays(model, timing)
        labels, sent, late = decode_sequences(
            scores, timeline.seconds, timeline.opens, is_sample, weighing, delays
        )
        return Stream(labels, sent, late)

    def _delays(self, model: Model, timing: Timing) -> Delays:
        if is_binary(model):
            idle = 0
        elif self._trial.idle is None:
            idle = NO_LABEL
        else:
            idle = self._trial.idle
        off_after = timing.off_after
        if off_after is None:
            off_after = timing.on_after
        delays = Delays.net(timing.on_after, off_after, idle)
        if timing.triggers and timing.on_after:
            return delays._replace(forget_after=delays.off_after)
        return delays


def _offline(examples: Sequence[Example]) -> Flags:
    parts = []
    for example in examples:
        if isinstance(example, Readings) and example.offline is not None:
            parts.append(example.offline)
        else:
            parts.append(np.zeros(len(example.frames), np.bool_))
    return np.concatenate(parts)
