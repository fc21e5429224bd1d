"""The usual cures for flapping, to compare the decoder with.

Each takes sequences laid end to end, and starts `idle` wherever `opens` marks a first frame.
"""

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import kernel
from unflap.judging.running import MISSING, Stream


def hysteresis(margin: Floats, band: float = 0.0, opens: Flags | None = None) -> Stream:
    """Turn on above `band` and off at or below `-band`. NaN holds."""
    labels = np.empty(len(margin), np.int64)
    margin = np.ascontiguousarray(margin, np.float64)
    _hysteresis(margin, _opens(opens, len(margin)), float(band), labels)
    return Stream(labels, np.arange(len(margin)))


def delays(
    verdicts: Ints,
    on: float,
    off: float,
    backdate: int = 0,
    opens: Flags | None = None,
    seconds: Floats | None = None,
) -> Stream:
    """Take a new label once it has lasted `on` without a break, or `off` if it is label 0.

    Those count frames, unless `seconds` says how long each verdict stands. A change is dated back
    to where the wait began, by at most `backdate` frames, as the decoder does within its lag.
    A `MISSING` verdict neither counts towards the wait nor ends it.
    """
    count = len(verdicts)
    labels, sent, late = np.empty(count, np.int64), np.arange(count), np.zeros(count)
    verdicts = np.ascontiguousarray(verdicts, np.int64)
    lengths = np.ones(count) if seconds is None else seconds
    waits = float(on), float(off)
    _delays(verdicts, lengths, _opens(opens, count), *waits, backdate, labels, sent, late)
    return Stream(labels, sent, None if seconds is None else late)


def _opens(opens: Flags | None, count: int) -> Flags:
    return np.zeros(count, np.bool_) if opens is None else opens.reshape(count)


@kernel
def _hysteresis(margin: Floats, opens: Flags, band: float, labels: Ints) -> None:
    label = 0
    for frame in range(len(margin)):
        if margin[frame] > band:
            label = 1
        elif margin[frame] <= -band or opens[frame]:
            label = 0
        labels[frame] = label


@kernel
def _delays(
    verdicts: Ints, lengths: Floats, opens: Flags, on: float, off: float, backdate: int,
    labels: Ints, sent: Ints, late: Floats,
) -> None:  # fmt: skip
    label = pending = since = 0
    lasted = 0.0
    for frame in range(len(verdicts)):
        if opens[frame]:
            label = pending = 0
        labels[frame] = label
        if verdicts[frame] == MISSING:
            continue
        if verdicts[frame] != pending:
            pending, since, lasted = verdicts[frame], frame, 0.0
        left = (on if pending else off) - lasted
        lasted += lengths[frame]
        if pending != label and (left < lengths[frame] or left <= 0):
            label = pending
            for earlier in range(max(since, frame - backdate), frame + 1):
                labels[earlier], sent[earlier], late[earlier] = label, frame, left
