"""The labelled examples of one tuning, laid out once so that every method is judged alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Floats, Ints
from unflap.example import Example
from unflap.judging import running
from unflap.judging.corrections import Correction
from unflap.judging.measures import Judge
from unflap.judging.running import Stream
from unflap.judging.tallies import CORRECT, WEIGHT
from unflap.judging.validation import deal


class Confirmed(NamedTuple):
    """What the real thing decided in one sequence, in T rows that need not be the frames."""

    truth: Ints  # (T,)
    places: Ints  # (T,): the frame in which each row begins, among those of all the examples
    stream: Stream  # its `sent` counts those frames too
    seconds: Floats | None  # (T,): how long each row lasts, if that is what it weighs

    def part(self, rows: slice) -> "Confirmed":
        labels, sent, late = self.stream
        if late is not None:
            late = late[rows]
        seconds = self.seconds
        if seconds is not None:
            seconds = seconds[rows]
        stream = Stream(labels[rows], sent[rows], late)
        return Confirmed(self.truth[rows], self.places[rows], stream, seconds)


class Trial:
    def __init__(
        self,
        examples: Sequence[Example],
        idle: int | None,
        corrections: Sequence[Correction],
        weigh_by_time: bool,
    ) -> None:
        truths = [example.labels for example in examples]
        self.examples = examples
        self.idle = idle
        self.corrections = corrections
        self.truth = np.concatenate(truths)
        self.folds = deal(examples)
        self.timeline = running.Timeline.of(examples)
        self._times = running.times(examples)
        weights = self.timeline.seconds if weigh_by_time else None
        self._judge = self._judge_of(truths, weights, places=None)
        self.truth_tally = self._judge.tally(self.truth)

    def tally(self, stream: Stream) -> Floats:
        """Of a decision for each frame."""
        return self._judge.tally(stream.labels, stream.sent, stream.late)

    def tally_confirmed(self, sequences: list[Confirmed]) -> Floats:
        """Of decisions that come in rows of their own, and so bring their own truth."""
        truths, places, streams, seconds = zip(*sequences, strict=True)
        weights = None
        if seconds[0] is not None:
            weights = np.concatenate(seconds)
        judge = self._judge_of(truths, weights, np.concatenate(places))
        labels, sent, late = map(np.concatenate, zip(*streams, strict=True))
        tally = judge.tally(labels, sent, late)
        # Held-out figures add up folds of several candidates, so seconds and frames must not mix.
        tally[:, [CORRECT, WEIGHT]] *= self.truth_tally[:, WEIGHT].sum() / tally[:, WEIGHT].sum()
        return tally

    def _judge_of(
        self, truths: Sequence[Ints], weights: Floats | None, places: Ints | None
    ) -> Judge:
        folds = self.folds.of_frame
        return Judge(truths, self.idle, folds, self._times, weights, places, self.corrections)
