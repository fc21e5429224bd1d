"""`TimedDecoder` for a whole series of readings, as one kernel. `stabilize` and `tune` use it.

`viterbi` cannot give quite the same. It breaks ties towards the lowest state, and whole seconds
make ties common: five seconds of "on" must be enough for a delay of five. It also needs all costs
beforehand, and here the rates depend on the label that is already certain.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import bare_kernel, on_stack, specialised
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
    unwanted = Decoded(path, path[:0], np.empty(0))
    back = _run(scores, seconds, opens, _NO_FLAGS, weighing, delays, unwanted)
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
    lasts = np.flatnonzero(opens[1:])
    back[lasts] = decoded.labels[lasts, np.newaxis]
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
        before = on_stack(labels, np.float64)
        leader = first_open = 0
        rested = side = NO_LABEL
        allowance = math.inf  # seconds for which the standing reading may still count
        ended = True
        for row in range(len(scores)):
            if ended:
                rested = delays.idle
                side = NO_LABEL
                allowance = math.inf
                for label in range(labels):
                    costs[label] = 0.0 if rested in (label, NO_LABEL) else PENALTY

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
                before[label] = costs[label]
                grown = rates[label] * duration  # NaN where an instant is enough
                costs[label] += grown if grown < DECISIVE else DECISIVE
            leader, low = first_minimum(costs)
            ended = len(opens) > 0 and (row + 1 == len(opens) or opens[row + 1])
            survivors = 0
            for label in range(labels):
                behind = costs[label] - low
                survives = behind < PENALTY - TOLERANCE
                survivors += int(survives)
                costs[label] = behind if behind < PENALTY else PENALTY
                back[row, label] = label if survives else leader
            if ended:
                leaders[row] = leader

            if len(decided_in) and (survivors == 1 or ended):
                wait = 0.0
                if survivors == 1 and leader != rested:
                    for label in range(labels):
                        if rates[label] > 0:
                            to_go = PENALTY - before[label] + before[leader]
                            wait = max(wait, to_go / rates[label])
                for open_row in range(first_open, row + 1):
                    decided_in[open_row] = row
                    decided_after[open_row] = wait
                first_open = row + 1
            if survivors == 1:
                rested = leader
        return leader

    return forward


@bare_kernel
def _drop_uncertain(back: Pointers, starts: Ints, idle: int, leaders: Ints) -> None:
    """Let each sequence go on to its end in the last label on which all survivors agree."""
    survivors = on_stack(back.shape[1], np.int64)
    for sequence in range(len(starts)):
        start = starts[sequence]
        stop = starts[sequence + 1] if sequence + 1 < len(starts) else len(back)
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
