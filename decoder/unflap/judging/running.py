"""Decoding recorded costs as the daemon would, with the results laid end to end."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.decoding.bank import DecoderBank
from unflap.decoding.kernels import DECIDED, DELAY, FORCED, FRAME
from unflap.example import Example
from unflap.model import NOMINAL_INTERVAL, Model

MISSING = -1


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
        clocks = [
            NOMINAL_INTERVAL * np.arange(len(each.frames)) if each.times is None else each.times
            for each in examples
        ]
        seconds = [np.diff(np.maximum.accumulate(own), append=-np.inf) for own in clocks]
        opens = [np.arange(len(own)) == 0 for own in clocks]
        return cls(np.concatenate(clocks), np.concatenate(seconds).clip(0), np.concatenate(opens))


def times(examples: Sequence[Example]) -> Floats | None:
    """Of all frames, if every example has them."""
    known = [example.times for example in examples if example.times is not None]
    return np.concatenate(known) if len(known) == len(examples) else None


def alone(model: Model, examples: Sequence[Example]) -> tuple[Ints, Floats]:
    """Each frame's own verdict, or `MISSING`, and its margin."""
    parts = [
        model.judge(costs)
        for example in examples
        for costs in model.costs_in_parts(example.frames, example.times)
    ]
    margin, verdicts = map(np.concatenate, zip(*parts, strict=True))
    return np.where(np.isnan(margin), MISSING, verdicts), margin


def through_gaps(labels: Ints, missing: Flags) -> Ints:
    """Whoever judges frames alone keeps the last verdict through a missing frame."""
    last = np.maximum.accumulate(np.where(missing, 0, np.arange(len(labels))))
    return labels[np.maximum(last, missing.argmin())] if missing.any() else labels


def held(verdicts: Ints, opens: Flags) -> Ints:
    """The same for `MISSING` in sequences laid end to end. One that has nothing else is idle."""
    sequences = np.split(verdicts, np.flatnonzero(opens)[1:])
    return np.concatenate([through_gaps(each, each == MISSING) for each in sequences]).clip(min=0)


def decode(
    models: Sequence[Model], sequences: Iterable[Iterable[Floats]], fresh: bool = True
) -> list[tuple[Stream, Flags]]:
    """Each model's online decisions, and which were forced. A sequence's costs may come in parts.

    Unless `fresh`, the sequences are those of one region, which remembers its last label.
    """
    banks = [DecoderBank(model.transitions, model.lag) for model in models]
    found: list[list[Ints]] = [[] for _ in banks]
    frames = 0
    for sequence in sequences:
        for bank in banks if fresh else ():
            bank.reset(0, frames=frames)
        parts = iter(sequence)
        costs = next(parts, None)
        while costs is not None:
            following = next(parts, None)
            rows, ends = np.zeros(len(costs), np.int64), np.zeros(len(costs), np.bool_)
            ends[-1] = following is None
            for bank, own in zip(banks, found, strict=True):
                decisions = bank.push(rows, costs, ends).decisions
                sent = decisions[:, FRAME] + decisions[:, DELAY]
                own.append(np.array([decisions[:, DECIDED], sent, decisions[:, FORCED]]))
            frames, costs = frames + len(costs), following
    return [(Stream(labels, sent), forced > 0) for labels, sent, forced in map(np.hstack, found)]


def online(models: Sequence[Model], examples: Sequence[Example]) -> list[Stream]:
    """The decisions of models that share one scorer, each example in a fresh region."""
    costs = (models[0].costs_in_parts(example.frames, example.times) for example in examples)
    return [stream for stream, _ in decode(models, costs)]
