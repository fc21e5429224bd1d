"""The compiled core. Online and offline share `_observe` and `_advance`, so they round alike.

A region is one row of 64-bit words, seen through views of three types:

    counters   FRAMES, OPEN, BEST and LABEL, as integers
    entry      K floats: the cheapest way into each state at the next frame, before its own cost
    pointers   K 16-bit states for each open frame, oldest first: which state there leads to each
               state of the frame after it

A row of zeros is a fresh region.
"""

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import inlined, kernel

Pointers = NDArray[np.uint16]

FRAMES, OPEN, BEST, LABEL = range(4)
COUNTERS = 4
# The columns of a decision.
ROW, FRAME, STATE, DECIDED, DELAY, FORCED, CHANGED = range(7)
COLUMNS = 7


@inlined
def _observe(entry: Floats, cost: Floats, running: Floats) -> tuple[int, bool]:
    """Add a frame's costs. Returns the cheapest state, and whether the frame was missing."""
    broken = False
    for state in range(len(entry)):
        running[state] = entry[state] + cost[state]
        broken |= running[state] != running[state]
    best = _cheapest(running, 0, len(entry))
    missing = broken or not np.isfinite(running[best])
    if missing:
        for state in range(len(entry)):
            running[state] = entry[state]
        best = _cheapest(running, 0, len(entry))
    low = running[best]
    for state in range(len(entry)):
        running[state] -= low
    return best, missing


@inlined
def _cheapest(running: Floats, start: int, stop: int) -> int:
    best = start
    for state in range(start + 1, stop):
        if running[state] < running[best]:
            best = state
    return best


@inlined
def _advance(
    running: Floats,
    bounds: Ints,
    stay: Floats,
    switch: Floats,
    leaders: Ints,
    entry: Floats,
    pointers: Pointers,
) -> None:
    """Find each state's cheapest predecessor, which does not depend on the next frame."""
    groups = len(stay)
    for group in range(groups):
        leaders[group] = _cheapest(running, bounds[group], bounds[group + 1])
    for group in range(groups):
        leader, moved = leaders[0], running[leaders[0]] + switch[0, group]
        for origin in range(1, groups):
            offer = running[leaders[origin]] + switch[origin, group]
            if offer < moved:
                leader, moved = leaders[origin], offer
        for state in range(bounds[group], bounds[group + 1]):
            kept = running[state] + stay[group]
            keeps = kept < moved or (kept == moved and state < leader)
            entry[state] = min(kept, moved)
            pointers[state] = state if keeps else leader


@kernel
def decode(
    costs: Floats, bounds: Ints, stay: Floats, switch: Floats, pointers: Pointers, path: Ints
) -> None:
    """Offline: keep every backpointer, and trace back once."""
    frames, states = costs.shape
    entry, running = np.zeros(states), np.empty(states)
    leaders = np.empty(len(stay), np.int64)
    state = 0
    for frame in range(frames):
        state, _ = _observe(entry, costs[frame], running)
        _advance(running, bounds, stay, switch, leaders, entry, pointers[frame])
    for frame in range(frames - 1, -1, -1):
        path[frame] = state
        if frame:
            state = pointers[frame - 1, state]


@inlined
def _survey(
    counters: Ints,
    entry: Floats,
    pointers: Pointers,
    labels: Ints,
    survivors: Ints,
    seen: Flags,
    cheapest: Ints,
    agreed: Flags,
) -> int:
    """Follow the survivors back through the open frames, filling `cheapest` and `agreed`.

    Returns a survivor that holds the previous label on the oldest open frame, else the cheapest.
    """
    states = len(labels)
    alive = 0
    for state in range(states):
        if entry[state] < np.inf:
            survivors[alive + 1] = state
            alive += 1
    # The sequence may also end here, so the cheapest state survives even if nothing follows it.
    survivors[0] = counters[BEST]
    newest = counters[OPEN] - 1
    for frame in range(newest, -1, -1):
        if frame != newest:
            survivors[0] = pointers[frame * states + survivors[0]]
        seen[survivors[0]] = True
        label, distinct, same = labels[survivors[0]], 0, True
        for index in range(1, alive + 1):
            state = pointers[frame * states + survivors[index]]
            if not seen[state]:
                seen[state] = True
                distinct += 1
                survivors[distinct] = state
                same &= labels[state] == label
        alive = distinct
        for index in range(alive + 1):
            seen[survivors[index]] = False
        cheapest[frame], agreed[frame] = survivors[0], same
    # Hold the previous label: the cheapest path changes with every wobble around the threshold.
    for index in range(alive + 1):
        if labels[survivors[index]] == counters[LABEL]:
            return survivors[index]  # type: ignore[no-any-return]
    return survivors[0]  # type: ignore[no-any-return]


@inlined
def _release(
    row: int, counters: Ints, state: int, label: int, forced: bool, decision: Ints
) -> None:
    """Decide the oldest open frame."""
    decision[ROW] = row
    decision[FRAME] = counters[FRAMES] - counters[OPEN]
    decision[STATE] = state
    decision[DECIDED] = label
    decision[DELAY] = counters[OPEN] - 1
    decision[FORCED] = forced
    decision[CHANGED] = label != counters[LABEL]
    counters[LABEL] = label
    counters[OPEN] -= 1


@kernel
def finish(row: int, words: Ints, labels: Ints, decisions: Ints) -> int:
    """End a row's sequence as offline would. Returns the number of decisions written."""
    states = len(labels)
    pointers = words[row, COUNTERS + states :].view(np.uint16)
    count, state = words[row, OPEN], words[row, BEST]
    for frame in range(count - 1, -1, -1):
        decisions[frame, STATE] = state
        if frame:
            state = pointers[(frame - 1) * states + state]
    for frame in range(count):
        state = decisions[frame, STATE]
        _release(row, words[row], state, labels[state], False, decisions[frame])
    words[row, COUNTERS : COUNTERS + states] = 0
    return count  # type: ignore[no-any-return]


@kernel
def push(
    rows: Ints,
    costs: Floats,
    ends: Flags,
    words: Ints,
    bounds: Ints,
    stay: Floats,
    switch: Floats,
    labels: Ints,
    lag: int,
    missing: Flags,
    decisions: Ints,
) -> int:
    """Online: give each frame to its row. Returns the number of decisions written."""
    states = len(labels)
    running, leaders = np.empty(states), np.empty(len(stay), np.int64)
    survivors, seen = np.empty(states + 1, np.int64), np.zeros(states, np.bool_)
    cheapest, agreed = np.empty(lag + 1, np.int64), np.empty(lag + 1, np.bool_)
    written = 0
    for index in range(len(rows)):
        row = rows[index]
        counters = words[row]
        entry = counters[COUNTERS : COUNTERS + states].view(np.float64)
        pointers = counters[COUNTERS + states :].view(np.uint16)
        counters[BEST], missing[index] = _observe(entry, costs[index], running)
        newest = pointers[counters[OPEN] * states :]
        _advance(running, bounds, stay, switch, leaders, entry, newest)
        counters[FRAMES] += 1
        counters[OPEN] += 1
        if ends[index]:
            written += finish(row, words, labels, decisions[written:])
            continue
        held = _survey(counters, entry, pointers, labels, survivors, seen, cheapest, agreed)
        released = 0
        while counters[OPEN] and (agreed[released] or counters[OPEN] > lag):
            forced = not agreed[released]
            state = held if forced else cheapest[released]
            _release(row, counters, state, labels[state], forced, decisions[written])
            written += 1
            released += 1
        if released:
            for slot in range(counters[OPEN] * states):
                pointers[slot] = pointers[slot + released * states]
    return written
