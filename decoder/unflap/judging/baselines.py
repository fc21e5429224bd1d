"""The usual cures for flapping, to compare the decoder with.

Each takes sequences laid end to end, and starts `idle` wherever `opens` marks a first frame.
"""

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import kernel
from unflap.judging.running import MISSING, Stream


def hysteresis(margin: Floats, band: float = 0.0, opens: Flags | None = None) -> Stream:
    """Turn on above `band` and off at or below `-band`. NaN holds."""
    count = len(margin)
    if opens is None:
        opens = np.zeros(count, np.bool_)
    margin = np.ascontiguousarray(margin, np.float64)
    labels = np.empty(count, np.int64)
    _hysteresis(margin, opens.reshape(count), float(band), labels)
    return Stream(labels, sent=np.arange(count))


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
    if opens is None:
        opens = np.zeros(count, np.bool_)
    opens = opens.reshape(count)
    lengths = seconds
    if lengths is None:
        lengths = np.ones(count)
    verdicts = np.ascontiguousarray(verdicts, np.int64)

    labels = np.empty(count, np.int64)
    sent = np.arange(count)
    late = np.zeros(count)
    _delays(verdicts, lengths, opens, float(on), float(off), backdate, labels, sent, late)
    if seconds is None:
        return Stream(labels, sent)
    return Stream(labels, sent, late)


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
    verdicts: Ints,
    lengths: Floats,
    opens: Flags,
    on: float,
    off: float,
    backdate: int,
    labels: Ints,
    sent: Ints,
    late: Floats,
) -> None:
    """Fills in `labels`, `sent` and `late`."""
    label = 0
    pending = 0  # the latest verdict
    pending_since = 0
    lasted = 0.0
    for frame in range(len(verdicts)):
        if opens[frame]:
            label = 0
            pending = 0
        labels[frame] = label
        if verdicts[frame] == MISSING:
            continue
        if verdicts[frame] != pending:
            pending = verdicts[frame]
            pending_since = frame
            lasted = 0.0
        delay = on if pending else off
        remaining = delay - lasted
        lasted += lengths[frame]
        if pending != label and (remaining < lengths[frame] or remaining <= 0):
            label = pending
            for earlier in range(max(pending_since, frame - backdate), frame + 1):
                labels[earlier] = label
                sent[earlier] = frame
                late[earlier] = remaining
