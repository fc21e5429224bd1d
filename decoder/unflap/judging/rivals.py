"""The usual cures for flapping, to compare the decoder with.

Each takes sequences laid end to end, and starts `idle` wherever `opens` marks a first frame.
"""

from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import kernel

MISSING = -1


class Stream(NamedTuple):
    """What a method decided, and when."""

    labels: Ints  # (T,)
    sent: Ints  # (T,): the frame on whose arrival each one was decided


def hysteresis(
    margin: Floats, threshold: float = 0.0, band: float = 0.0, opens: Flags | None = None
) -> Stream:
    """Turn on above `threshold + band` and off at or below `threshold - band`. NaN holds."""
    labels = np.empty(len(margin), np.int64)
    margin = np.ascontiguousarray(margin, np.float64)
    _hysteresis(margin, _opens(opens, len(margin)), threshold - band, threshold + band, labels)
    return Stream(labels, np.arange(len(margin)))


def delays(
    verdicts: Ints, on: int, off: int, backdate: int = 0, opens: Flags | None = None
) -> Stream:
    """Take a new label once it has lasted `on` more frames, or `off` more if it is label 0.

    A change is dated back to where the wait began, by at most `backdate` frames, as the decoder
    does within its lag. A `MISSING` verdict neither counts towards the wait nor ends it.
    """
    labels, sent = np.empty(len(verdicts), np.int64), np.arange(len(verdicts))
    verdicts = np.ascontiguousarray(verdicts, np.int64)
    _delays(verdicts, _opens(opens, len(verdicts)), on, off, backdate, labels, sent)
    return Stream(labels, sent)


def _opens(opens: Flags | None, count: int) -> Flags:
    return np.zeros(count, np.bool_) if opens is None else opens.reshape(count)


@kernel
def _hysteresis(margin: Floats, opens: Flags, low: float, high: float, labels: Ints) -> None:
    label = 0
    for frame in range(len(margin)):
        if margin[frame] > high:
            label = 1
        elif margin[frame] <= low or opens[frame]:
            label = 0
        labels[frame] = label


@kernel
def _delays(
    verdicts: Ints, opens: Flags, on: int, off: int, backdate: int, labels: Ints, sent: Ints
) -> None:
    label = pending = since = lasted = 0
    for frame in range(len(verdicts)):
        if opens[frame]:
            label = pending = 0
        labels[frame] = label
        if verdicts[frame] == MISSING:
            continue
        if verdicts[frame] != pending:
            pending, since, lasted = verdicts[frame], frame, 0
        lasted += 1
        if pending != label and lasted > (on if pending else off):
            label = pending
            for earlier in range(max(since, frame - backdate), frame + 1):
                labels[earlier], sent[earlier] = label, frame
