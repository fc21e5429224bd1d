"""`TimedDecoder` for a whole series of readings, as one kernel. `stabilize` and `tune` use it.

`viterbi` cannot give quite the same. It breaks ties towards the lowest state, and whole seconds
make ties common: five seconds of "on" must be enough for a delay of five. It also needs all costs
beforehand, and here the rates depend on the label that is already certain.

Most scores speak for the label at rest, and change no cost. Evidence is monotonic in the score, so
a score between two that spoke for a label does so too. The kernel keeps each label's range, and
passes over such scores without weighing them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import bare_kernel, inlined, on_stack, specialised
from unflap.decoding.kernels import Pointers, first_minimum, trace
from unflap.decoding.timed import DECISIVE, PENALTY, TOLERANCE
from unflap.evidence import (
    NO_LABEL,
    Delays,
    Weighing,
    fill_evidence,
    fill_rates,
    lone_span,
    side_of,
)

_NO_FLAGS = np.empty(0, np.bool_)
_ONE_START = np.zeros(1, np.int64)


class Decoded(NamedTuple):
    labels: Ints  # (T,)
    decided_in: Ints  # (T,): the reading during which each label became certain
    decided_after: Floats  # (T,): how many seconds into that reading


def certain_labels(
    scores: Floats, seconds: Floats, weighing: Weighing, delays: Delays, opens: Flags = _NO_FLAGS
) -> Ints:
    """The labels (T,) for `scores` (T, width) that stand for `seconds` (T,), or if empty for 1.

    `opens` marks the first readings of sequences that are laid end to end. A change that has not
    served its delay by the end of its sequence is not made.
    """
    path = np.empty(len(scores), np.int64)
    if not len(scores):
        return path
    undated = Decoded(path, np.empty(0, np.int64), np.empty(0))
    back = _run(scores, seconds, opens, _NO_FLAGS, weighing, delays, undated)
    starts = np.flatnonzero(opens) if len(opens) else _ONE_START
    _drop_uncertain(back, starts, delays.idle, path)
    path[-1] = back[-1, 0]
    trace(back, path, 0)
    return path


def decode_sequences(
    scores: Floats,
    seconds: Floats,
    opens: Flags,
    samples: Flags,
    weighing: Weighing,
    delays: Delays,
) -> Decoded:
    """The same for sequences laid end to end, each of which ends on its cheapest path.

    `opens` marks their first readings, and `samples` the readings that are new samples.
    """
    count = len(scores)
    decoded = Decoded(np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count))
    back = _run(scores, seconds, opens, samples, weighing, delays, decoded)
    last_rows = np.flatnonzero(opens[1:])
    back[last_rows] = decoded.labels[last_rows, np.newaxis]
    trace(back, decoded.labels, 0)
    return decoded


def _run(
    scores: Floats,
    seconds: Floats,
    opens: Flags,
    samples: Flags,
    weighing: Weighing,
    delays: Delays,
    decoded: Decoded,
) -> Pointers:
    """Also leaves each sequence's cheapest label in `decoded.labels`, at its last reading."""
    count, width = scores.shape
    back = np.empty((count, max(width, 2)), np.uint16)
    forward = _forward(width if width <= 2 else 0)
    decoded.labels[-1] = forward(scores, seconds, opens, samples, weighing, delays, back, *decoded)
    return back


@specialised
def _forward(fixed_width: int) -> Any:
    """The kernel for readings of `fixed_width` numbers, or with 0 for any width."""

    def forward(
        scores: Floats,
        seconds: Floats,
        opens: Flags,
        samples: Flags,
        weighing: Weighing,
        delays: Delays,
        back: Pointers,
        leaders: Ints,
        decided_in: Ints,
        decided_after: Floats,
    ) -> int:
        """Fill in where each label comes from after each reading. Returns the cheapest label."""
        width = fixed_width or scores.shape[1]
        labels = 2 if fixed_width else width
        reading = on_stack(width, np.float64)
        evidence = on_stack(labels, np.float64)
        rates = on_stack(labels, np.float64)
        costs = on_stack(labels, np.float64)
        costs_before = on_stack(labels, np.float64)
        lowest = on_stack(labels, np.float64)  # of the scores that have spoken for each label
        highest = on_stack(labels, np.float64)
        for label in range(labels):
            lowest[label] = math.inf
            highest[label] = -math.inf
        leader = 0
        row = 0
        while row < len(scores):
            stop = _end_of_sequence(opens, row, len(scores))
            first_open = row
            rested = delays.idle
            side = NO_LABEL
            allowance = math.inf  # seconds for which the standing reading may still count
            for label in range(labels):
                costs[label] = 0.0 if rested in (label, NO_LABEL) else PENALTY

            while row < stop:
                for column in range(width):
                    reading[column] = scores[row, column]
                fill_evidence(reading, weighing, evidence)
                fill_rates(evidence, delays, rested, rates)
                duration = seconds[row] if len(seconds) else 1.0
                if len(samples):
                    if samples[row]:
                        earlier_side = side
                        side = side_of(evidence)
                        is_lone = side != earlier_side and side != rested
                        allowance = lone_span(rates) if is_lone else math.inf
                    duration = min(duration, allowance)
                    allowance -= duration

                for label in range(labels):
                    costs_before[label] = costs[label]
                leader, survivors, is_at_rest = _step(costs, rates, duration, back[row])
                row += 1
                if survivors > 1:
                    continue
                if len(decided_in):
                    wait = 0.0 if leader == rested else _seconds_to_win(leader, costs_before, rates)
                    _date(decided_in, decided_after, first_open, row, wait)
                rested = leader
                first_open = row

                if width == 1 and is_at_rest and side_of(evidence) == rested:
                    lowest[rested] = min(lowest[rested], reading[0])
                    highest[rested] = max(highest[rested], reading[0])
                    row = _rest(scores, row, stop, lowest[rested], highest[rested], rested, back)
                    if len(decided_in):
                        for passed in range(first_open, row):
                            _date(decided_in, decided_after, passed, passed + 1, 0.0)
                            if len(samples) and samples[passed]:
                                side = rested
                                allowance = math.inf
                    first_open = row

            leaders[stop - 1] = leader
            if len(decided_in):
                _date(decided_in, decided_after, first_open, stop, 0.0)
        return leader

    return forward


@inlined
def _rest(
    scores: Floats, start: int, stop: int, lowest: float, highest: float, label: int, back: Pointers
) -> int:
    """Stay on `label` while the scores are within the range. Returns the row that ends it."""
    for row in range(np.uint64(start), np.uint64(stop)):  # unsigned: no check for index < 0
        if not lowest <= scores[row, 0] <= highest:
            return np.int64(row)  # type: ignore[return-value]
        back[row, 0] = label
        back[row, 1] = label
    return stop


@inlined
def _end_of_sequence(opens: Flags, start: int, count: int) -> int:
    for row in range(start + 1, len(opens)):
        if opens[row]:
            return row
    return count


@inlined
def _step(costs: Floats, rates: Floats, seconds: float, back: Pointers) -> tuple[int, int, bool]:
    """Add a reading's costs, and note which label each one comes from.

    Returns the cheapest label, the number of survivors, and whether all others are a whole penalty
    behind. A label that is behind by a hair less is no survivor, but keeps its cost, or readings
    that each count for less than `TOLERANCE` would never add up.
    """
    for label in range(len(costs)):
        added = rates[label] * seconds  # NaN where an instant is enough
        costs[label] += added if added < DECISIVE else DECISIVE
    leader, lowest = first_minimum(costs)
    survivors = 0
    within_penalty = 0
    for label in range(len(costs)):
        behind = costs[label] - lowest
        survives = behind < PENALTY - TOLERANCE
        survivors += int(survives)
        within_penalty += int(behind < PENALTY)
        costs[label] = behind if behind < PENALTY else PENALTY
        back[label] = label if survives else leader
    return leader, survivors, within_penalty == 1


@inlined
def _seconds_to_win(leader: int, costs: Floats, rates: Floats) -> float:
    """Until every other label is a whole penalty behind `leader`."""
    seconds = 0.0
    for label in range(len(costs)):
        if rates[label] > 0:
            to_go = PENALTY - costs[label] + costs[leader]
            seconds = max(seconds, to_go / rates[label])
    return seconds


@inlined
def _date(decided_in: Ints, decided_after: Floats, start: int, stop: int, seconds: float) -> None:
    """The rows from `start` up to `stop` were decided `seconds` into the last of them."""
    for row in range(start, stop):
        decided_in[row] = stop - 1
        decided_after[row] = seconds


@bare_kernel
def _drop_uncertain(back: Pointers, starts: Ints, idle: int, leaders: Ints) -> None:
    """Let each sequence go on to its end in the last label on which all survivors agree."""
    survivors = on_stack(back.shape[1], np.int64)
    stop = len(back)
    for sequence in range(len(starts) - 1, -1, -1):
        start = starts[sequence]
        for label in range(len(survivors)):
            survivors[label] = label
        row = stop
        agreed = False
        while row > start and not agreed:
            row -= 1
            agreed = True
            for label in range(len(survivors)):
                survivors[label] = back[row, survivors[label]]
                agreed &= survivors[label] == survivors[0]
        if agreed:
            certain = survivors[0]
        elif idle == NO_LABEL:
            certain = leaders[stop - 1]
        else:
            certain = idle
        for later_row in range(row, stop):
            for label in range(len(survivors)):
                back[later_row, label] = certain
        stop = start
