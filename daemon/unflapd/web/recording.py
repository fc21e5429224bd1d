"""The compiled part of `History`: one call notes a whole batch."""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import inlined, kernel
from unflap.decoding.kernels import CHANGED, DECIDED, DELAY, FORCED, FRAME, ROW, STATE

Table = NDArray[Any]

# In place of a label. The page's script knows these too.
MISSING, OPEN = -1, -2
# The bits of an entry's `marks`.
WAS_FORCED, ENDS = 1, 2

# One frame.
ENTRY = np.dtype(
    [("time", "f8"), ("score", "f4"), ("alone", "i2"), ("decided", "i2"), ("marks", "u1")]
)
# One row of a pipeline.
TALLY = np.dtype(
    [
        ("first", "i8"),  # the number of the first frame seen
        ("next", "i8"),
        ("flips", "i8"),  # of the decided frames, each judged alone
        ("changes", "i8"),  # of the decisions
        ("watched", "f8"),  # the time until which it keeps its slot
        ("state", "i4"),  # of the latest decision
        ("alone", "i2"),  # the label of the latest decided frame that was evidence
        ("known", "?"),  # false where the row may have passed to another region
    ],
    align=True,
)
# Whose pictures a slot holds, and of which frames. Rows count from 1 here, so that 0 is nobody.
SLOT = np.dtype([(name, "i8") for name in ("live", "alerted", "onset", "deciding", "state")])
LIVE, ALERT = 0, 1

_SQUARINGS = 12
_POWER = 2**_SQUARINGS


# The score is only shown, so it may round as it likes in return for loops that vectorise.
@numba.njit(cache=True, fastmath={"reassoc", "nsz", "nnan"})  # type: ignore[untyped-decorator]
def _pooled(costs: Floats) -> float:
    """-log(sum(exp(-costs))) to within 0.01, for finite costs."""
    least, total = costs[0], 0.0
    for state in range(len(costs)):
        least = costs[state] if costs[state] < least else least
    for state in range(len(costs)):
        share = 1 - min(costs[state] - least, 50.0) * (1 / _POWER)  # exp(-x) is (1 - x/n)ⁿ
        for _ in range(_SQUARINGS):
            share *= share
        total += share
    return float(least - math.log(total))


@inlined
def _judge(cost: Floats, bounds: Ints) -> tuple[float, int]:
    """`Model.margin` and `Model.alone` for one frame, without their temporary arrays."""
    first, rival, alone, least = 0.0, np.inf, MISSING, np.inf
    for label in range(len(bounds) - 1):
        pooled = cost[bounds[label]]
        if pooled != pooled:
            return np.nan, MISSING
        if bounds[label + 1] - bounds[label] > 1:
            pooled = _pooled(cost[bounds[label] : bounds[label + 1]])
        if pooled < least:
            alone, least = label, pooled
        if label == 0:
            first = pooled
        elif pooled < rival:
            rival = pooled
    return first - rival, alone


@kernel
def note(
    rows: Ints,
    frames: Floats,
    clocks: Floats,
    costs: Floats,
    ends: Flags,
    decisions: Ints,
    epoch: float,
    bounds: Ints,
    idle: int,
    tallies: Table,
    entries: Table,
    slots: Table,
    pictures: Table,
    alerts: Table,
) -> bool:
    """Note each frame, then the decisions that it released. A row without a frame only ends.

    Returns false, having done nothing, if a row is not known.
    """
    for row in rows:
        if row >= len(tallies) or not tallies[row]["known"]:
            return False
    depth, span, taken = entries.shape[1], alerts.shape[1], 0
    for index in range(len(rows)):
        row = rows[index]
        tally, place = tallies[row], row % len(slots)
        slot = slots[place]
        if index < len(costs):
            entry = entries[row, tally["next"] % depth]
            score, alone = _judge(costs[index], bounds)
            entry["time"], entry["score"] = epoch + clocks[index], score
            entry["alone"], entry["decided"], entry["marks"] = alone, OPEN, 0
            tally["next"] += 1
            if not slot["live"] or tallies[slot["live"] - 1]["watched"] < entry["time"]:
                slot["live"] = row + 1
            if slot["live"] == row + 1:
                picture, frame = pictures[place, LIVE], frames[index]
                for pixel in range(len(frame)):
                    picture[pixel] = frame[pixel]
        newest, alerted = tally["next"] - 1, False
        if ends[index]:
            entries[row, newest % depth]["marks"] |= ENDS
        while taken < len(decisions) and decisions[taken, ROW] == row:
            number, label = decisions[taken, FRAME], decisions[taken, DECIDED]
            if number + decisions[taken, DELAY] != newest:
                break
            if newest - number < depth and number >= tally["first"]:
                entry = entries[row, number % depth]
                entry["decided"] = label
                entry["marks"] |= WAS_FORCED * decisions[taken, FORCED]
                if entry["alone"] != MISSING:
                    tally["flips"] += entry["alone"] != tally["alone"]
                    tally["alone"] = entry["alone"]
            tally["state"] = decisions[taken, STATE]
            tally["changes"] += decisions[taken, CHANGED]
            if decisions[taken, CHANGED] and label != idle and slot["live"] == row + 1:
                slot["alerted"], slot["state"], alerted = row + 1, tally["state"], True
                slot["onset"], slot["deciding"] = number, newest
            taken += 1
        if alerted:
            for pixel in range(pictures.shape[2]):
                pictures[place, ALERT, pixel] = pictures[place, LIVE, pixel]
            for number in range(newest - span + 1, newest + 1):
                alerts[place, number % span] = entries[row, number % depth]
    return True
