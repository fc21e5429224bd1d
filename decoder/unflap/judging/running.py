"""Decoding recorded costs as the daemon would, with the results laid end to end.

Tuning tries thousands of settings, which is too many for the engine. So `timed` restates what a
two-label `TimedDecoder` comes down to, a level between 0 and 1, as one compiled loop. Tests hold it
to the decoder, and the settings that it leads to are replayed through the engine.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import kernel
from unflap.decoding.bank import DecoderBank
from unflap.decoding.kernels import DECIDED, DELAY, FORCED, FRAME
from unflap.decoding.timed import LONE_SAMPLE, TOLERANCE, Change, TimedDecoder, per_second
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


def timed(
    strengths: Floats, timeline: Timeline, on_after: float, off_after: float, samples: Flags
) -> Stream:
    """Two labels, from readings that each stand until the next.

    `samples` marks the readings that are samples, of which one alone never makes a change.
    """
    count = len(strengths)
    labels, sent, late = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count)
    _, seconds, opens = timeline
    _timed(
        strengths, seconds, opens, samples, float(on_after), float(off_after), labels, sent, late
    )
    return Stream(labels, sent, late)


@kernel
def _timed(
    strengths: Floats, seconds: Floats, opens: Flags, samples: Flags, on_after: float,
    off_after: float, labels: Ints, sent: Ints, late: Floats,
) -> None:  # fmt: skip
    label = side = began = 0  # `side` is the reading's sign
    progress, allowance = 0.0, math.inf  # towards the other label; what this reading may still add
    for at in range(len(strengths)):
        if opens[at]:
            label, side, progress, allowance = 0, 0, 0.0, math.inf
        strength, before = strengths[at], side
        side = int(strength > 0) - int(strength < 0)
        delay = on_after if side > 0 else off_after
        if samples[at]:
            allowance = LONE_SAMPLE if side != before and delay > 0 else math.inf
        gain, left = 0.0, 1 - progress
        if side:
            gain = min(abs(strength) * seconds[at] / delay, allowance) if delay else math.inf
            allowance -= min(gain, 1.0)
        if side == (-1 if label else 1):  # the reading speaks against the label
            if not progress and side != before:
                began = at
            progress += gain
        else:
            progress = progress - gain if progress - gain > TOLERANCE else 0.0
        labels[at], sent[at], late[at] = label, at, 0.0
        ends = at + 1 == len(strengths) or opens[at + 1]
        if ends and progress < 1 - TOLERANCE:  # the end takes the cheaper path
            cheaper = progress > 0.5 or (progress == 0.5 and label == 1)
            left, progress = 0.0, 1.0 if cheaper else 0.0
        if progress >= 1 - TOLERANCE:
            label, progress = 1 - label, 0.0
            wait = left * delay / abs(strength) if left else 0.0
            for earlier in range(began, at + 1):
                labels[earlier], sent[earlier], late[earlier] = label, at, wait


def timed_classes(
    costs: Floats, timeline: Timeline, on_after: float, off_after: float, samples: Flags,
    rest: int | None,
) -> Stream:  # fmt: skip
    """The same for any labels, from `costs` (T, K) between 0 and 1. `rest` is the label `idle`."""
    count = len(costs)
    labels, sent, late = np.full(count, rest or 0), np.arange(count), np.zeros(count)
    for start, stop in pairwise([*np.flatnonzero(timeline.opens).tolist(), count]):
        clocks = np.maximum.accumulate(timeline.clocks[start:stop])
        readings = zip(
            clocks.tolist(), costs[start:stop].tolist(), samples[start:stop], strict=True
        )
        changes = _changes(readings, TimedDecoder.start(costs.shape[1], rest), on_after, off_after)
        ends = [*(change.stamp for change in changes[1:]), stop - start]
        for change, end in zip(changes, ends, strict=False):
            last = int(np.searchsorted(clocks, change.clock, "right")) - 1
            run = slice(start + change.stamp, start + end)
            labels[run], sent[run] = change.label, start + last
            late[run] = change.clock - clocks[last]
    return Stream(labels, sent, late)


def _changes(
    readings: Iterable[tuple[float, list[float], bool]], decoder: TimedDecoder, on_after: float,
    off_after: float,
) -> list[Change]:  # fmt: skip
    """Each is stamped with the number of the reading that began it."""
    changes, rest, still = [], decoder.label, decoder.rates
    best, until, clock = None, math.inf, 0.0
    for at, (clock, costs, is_sample) in enumerate(readings):
        if until < clock:
            changes += decoder.push(until, still, at)
        delay = off_after if rest is not None and not costs[rest] else on_after
        rates = tuple([per_second(cost, delay) for cost in costs])
        if is_sample:
            is_lone = costs.index(0) != best and 0 < max(rates) < math.inf
            best, until = costs.index(0), clock + LONE_SAMPLE / max(rates) if is_lone else math.inf
        changes += decoder.push(clock, rates if clock < until else still, at)
    return changes + decoder.flush(clock)
