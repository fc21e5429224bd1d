"""Decoding recorded costs as the daemon would, with the results laid end to end."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.decoding.bank import DecoderBank
from unflap.decoding.kernels import DECIDED, DELAY, FORCED, FRAME
from unflap.example import Example
from unflap.model import NOMINAL_INTERVAL, Model

MISSING = -1  # the verdict of a frame that has no value, or is impossible in every state


class Stream(NamedTuple):
    """What a method decided, and when."""

    labels: Ints  # (T,)
    sent: Ints  # (T,): the last frame to come before each one was decided
    late: Floats | None = None  # (T,): how many seconds after that, where a timer decided


class Timeline(NamedTuple):
    """When the frames of several sequences came."""

    clocks: Floats
    seconds: Floats  # until the next frame of the sequence; 0 for its last
    opens: Flags  # the first frame of each sequence

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Timeline":
        all_clocks = []
        seconds = []
        opens = []
        for example in examples:
            clocks = _clocks_of(example)
            all_clocks.append(clocks)
            never_falling = np.maximum.accumulate(clocks)
            seconds.append(np.diff(never_falling, append=-np.inf).clip(min=0))
            opens.append(np.arange(len(clocks)) == 0)
        return cls(np.concatenate(all_clocks), np.concatenate(seconds), np.concatenate(opens))


def _clocks_of(example: Example) -> Floats:
    if example.times is None:
        return np.arange(len(example.frames), dtype=np.float64) * NOMINAL_INTERVAL
    return example.times


def times(examples: Sequence[Example]) -> Floats | None:
    """Of all frames, if every example has them."""
    parts = []
    for example in examples:
        if example.times is None:
            return None
        parts.append(example.times)
    return np.concatenate(parts)


def alone(model: Model, examples: Sequence[Example]) -> tuple[Ints, Floats]:
    """Each frame's own verdict, or `MISSING`, and its margin."""
    all_verdicts = []
    margins = []
    for example in examples:
        for costs in model.costs_in_parts(example.frames, example.times):
            margin, verdicts = model.judge(costs)
            all_verdicts.append(np.where(np.isnan(margin), MISSING, verdicts))
            margins.append(margin)
    return np.concatenate(all_verdicts), np.concatenate(margins)


def through_gaps(labels: Ints, missing: Flags) -> Ints:
    """Whoever judges frames alone keeps the last verdict through a missing frame.

    Missing frames at the start take the first verdict that follows.
    """
    if not missing.any():
        return labels
    last_present = np.maximum.accumulate(np.where(missing, 0, np.arange(len(labels))))
    first_present = missing.argmin()
    return labels[np.maximum(last_present, first_present)]


def held(verdicts: Ints, opens: Flags) -> Ints:
    """The same for `MISSING` in sequences laid end to end. One that has nothing else is idle."""
    sequences = np.split(verdicts, np.flatnonzero(opens)[1:])
    filled = [through_gaps(sequence, sequence == MISSING) for sequence in sequences]
    return np.concatenate(filled).clip(min=0)


def decode(
    models: Sequence[Model], sequences: Iterable[Iterable[Floats]], fresh: bool = True
) -> list[tuple[Stream, Flags]]:
    """Each model's online decisions, and which were forced. A sequence's costs may come in parts.

    Unless `fresh`, the sequences are those of one region, which remembers its last label.
    """
    decoders = [_Recorder(model) for model in models]
    frame_count = 0
    for sequence in sequences:
        if fresh:
            for decoder in decoders:
                decoder.bank.reset(0, frames=frame_count)
        for costs, ends in _with_ends(sequence):
            for decoder in decoders:
                decoder.push(costs, ends)
            frame_count += len(costs)
    return [decoder.result() for decoder in decoders]


def online(models: Sequence[Model], examples: Sequence[Example]) -> list[Stream]:
    """The decisions of models that share one scorer, each example in a fresh region."""
    costs = (models[0].costs_in_parts(example.frames, example.times) for example in examples)
    return [stream for stream, _ in decode(models, costs)]


class _Recorder:
    """Decodes one region, and keeps its decisions."""

    def __init__(self, model: Model) -> None:
        self.bank = DecoderBank(model.transitions, model.lag)
        self._parts: list[Ints] = []

    def push(self, costs: Floats, ends: Flags) -> None:
        rows = np.zeros(len(costs), np.int64)
        decisions = self.bank.push(rows, costs, ends).decisions
        sent = decisions[:, FRAME] + decisions[:, DELAY]
        self._parts.append(np.array([decisions[:, DECIDED], sent, decisions[:, FORCED]]))

    def result(self) -> tuple[Stream, Flags]:
        labels, sent, forced = np.hstack(self._parts)
        return Stream(labels, sent), forced > 0


def _with_ends(sequence: Iterable[Floats]) -> Iterator[tuple[Floats, Flags]]:
    """Each part of the costs, with flags that mark the last frame of the whole sequence."""
    parts = iter(sequence)
    costs = next(parts, None)
    while costs is not None:
        following = next(parts, None)
        ends = np.zeros(len(costs), np.bool_)
        ends[-1] = following is None
        yield costs, ends
        costs = following
