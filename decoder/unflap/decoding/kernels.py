"""The core of the decoder. Online and offline share `_step`, so they round alike.

Online, a region is one row of 64-bit words, seen through views of three types:

    counters   FRAMES, OPEN, BEST and LABEL, as integers
    entry      K floats: the cheapest way into each state at the next frame, before its own cost
    pointers   K 16-bit states for each open frame, oldest first: which state there leads to each
               state of the frame after it

A row of zeros is a fresh region.

The loops take their lengths from the scratch arrays, which are on the stack (at most 16 bytes a
state). `offline` and `online` can fix those lengths, and the same source is then compiled for that
one shape, with its loops unrolled and its arrays in registers.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import bare_kernel, bare_part, inlined, on_stack, specialised

Pointers = NDArray[np.uint16]
Moves = tuple[Ints, Floats, Floats]  # the bounds, stay and switch of `Transitions`
Work = tuple[Floats, Ints, Floats, Ints, Floats]  # the scratch arrays of `_step`
Notes = tuple[Pointers, Flags, Pointers, Flags]  # and those of `_survey`

FRAMES, OPEN, BEST, LABEL = range(4)
COUNTERS = 4
POINTERS_PER_WORD = 4
# The columns of a decision.
ROW, FRAME, STATE, DECIDED, DELAY, FORCED, CHANGED = range(7)
COLUMNS = 7

_FREE = -0.0  # unlike 0.0, adding it compiles to nothing
_OFFERS_AT_ONCE = 8  # weighed in registers, between loading a target's best and storing it


@inlined
def _workspace(states: int, groups: int) -> Work:
    running = on_stack(states, np.float64)
    # Each group's cheapest state, and the cheapest state to switch into it from, with their costs.
    leaders, lows = on_stack(groups, np.int64), on_stack(groups, np.float64)
    origins, moved = on_stack(groups, np.int64), on_stack(groups, np.float64)
    return running, leaders, lows, origins, moved


@inlined
def _step(
    entry: Floats, cost: Floats, moves: Moves, pointers: Pointers, work: Work
) -> tuple[int, bool]:
    """Add a frame's costs, and find each state's cheapest predecessor for the next frame.

    Returns the cheapest state, and whether the frame was missing.
    """
    bounds, stay, switch = moves
    running, leaders, lows, origins, moved = work
    states, groups = len(running), len(leaders)
    missing = False
    while True:  # a frame that proves unusable is taken again, without its costs
        broken = False
        for each in range(states):
            running[each] = entry[each] + (_FREE if missing else cost[each])
            broken |= running[each] != running[each]
        best, low = _lead(running, bounds, leaders, lows)
        if not (broken | (abs(low) == np.inf)) or missing:
            break
        missing = True
    if groups == 1:  # every path stays or switches, so only the difference counts
        origins[0], moved[0] = best, switch[0, 0] - stay[0]
    else:
        _switch(leaders, lows, low, switch, origins, moved)
    for group in range(groups):
        start, stop = _span(bounds, group, groups, states)
        upkeep = stay[group] if groups > 1 else _FREE
        price, origin = moved[group], np.uint64(origins[group])
        for state in range(np.uint64(start), np.uint64(stop)):  # unsigned: no check for index < 0
            kept = running[state] - low + upkeep  # taking off `low` lets a stream run for years
            entry[state] = kept if kept < price else price
            # Stay if that is cheaper, or as cheap from a lower state. `or` would be a slow branch.
            keeps = int(kept < price) + int(kept <= price) + int(state < origin) >= 2
            pointers[state] = state if keeps else origin
    return best, missing


@inlined
def _span(bounds: Ints, group: int, groups: int, states: int) -> tuple[int, int]:
    """A group's states. The compiler can see through the two usual cases."""
    if groups == 1:
        return 0, states
    if groups == states:
        return group, group + 1
    return bounds[group], bounds[group + 1]


@inlined
def _lead(running: Floats, bounds: Ints, leaders: Ints, lows: Floats) -> tuple[int, float]:
    """Find each group's cheapest state. Returns the cheapest of all, and its cost."""
    for group in range(len(leaders)):
        start, stop = _span(bounds, group, len(leaders), len(running))
        member, lows[group] = first_minimum(running[start:stop])
        leaders[group] = start + member
    group, low = first_minimum(lows)
    return leaders[group], low


@inlined
def first_minimum(costs: Floats) -> tuple[int, float]:
    """Its index and its value. Going in pairs halves the comparisons that wait for each other."""
    best, low = 0, costs[0]
    for pair in range(len(costs) // 2):
        rival, other = 2 * pair + 1, min(2 * pair + 2, len(costs) - 1)
        offer = costs[rival]
        if costs[other] < offer:
            rival, offer = other, costs[other]
        if offer < low:
            best, low = rival, offer
    return best, low


@inlined
def _switch(
    leaders: Ints, lows: Floats, low: float, switch: Floats, origins: Ints, moved: Floats
) -> None:
    """Find the cheapest switch into each group. The loop over targets is the one to vectorise."""
    groups = len(leaders)
    for target in range(groups):
        origins[target], moved[target] = 0, np.inf
    for first in range(0, groups, _OFFERS_AT_ONCE):
        for target in range(groups):
            origin, price = origins[target], moved[target]
            for offset in range(_OFFERS_AT_ONCE):
                source = min(first + offset, groups - 1)
                leader, offer = leaders[source], lows[source] - low + switch[source, target]
                if offer < price:
                    origin, price = leader, offer
            origins[target], moved[target] = origin, price


@specialised
def offline(fixed_states: int = 0, fixed_groups: int = 0) -> Callable[..., int]:
    """The kernel that steps through `costs` from the `carried` entry. It returns the best state."""

    def forward(
        bounds: Ints, stay: Floats, switch: Floats, costs: Floats, carried: Floats, back: Pointers
    ) -> int:
        states, groups = fixed_states or len(carried), fixed_groups or len(stay)
        entry = on_stack(states, np.float64)
        for state in range(states):
            entry[state] = carried[state]
        work, best = _workspace(states, groups), 0
        for frame in range(len(costs)):
            best, _ = _step(entry, costs[frame], (bounds, stay, switch), back[frame], work)
        for state in range(states):
            carried[state] = entry[state]
        return best

    return forward


@bare_kernel
def trace(pointers: Pointers, path: Ints, start: int) -> None:
    """Fill in the frames from `start` that `pointers` covers. The rest of `path` is known."""
    known = min(len(pointers), len(path) - 1 - start)
    state = path[start + known]
    for frame in range(known - 1, -1, -1):
        if pointers.shape[1] == 2:
            # Read both before the state is known, rather than wait for it.
            state = (pointers[frame, 0] | pointers[frame, 1] << 1) >> state & 1
        else:
            state = pointers[frame, np.uint64(state)]
        path[start + frame] = state


@bare_part
def _survey(counters: Ints, entry: Floats, pointers: Pointers, labels: Ints, notes: Notes) -> int:
    """Follow the survivors back through the open frames, filling `cheapest` and `agreed`.

    Returns a survivor that holds the previous label on the oldest open frame, else the cheapest.
    """
    survivors, seen, cheapest, agreed = notes
    states, newest = len(seen), counters[OPEN] - 1
    # The sequence may also end here, so the cheapest state survives even if nothing follows it.
    survivors[0], seen[counters[BEST]], alive = counters[BEST], True, 1
    back = pointers[newest * states :]
    for state in range(states):
        if entry[state] < np.inf:
            alive = _admit(back[state], survivors, alive, seen)
    for frame in range(newest, -1, -1):
        same = True
        for index in range(alive):
            seen[survivors[index]] = False
            same &= labels[survivors[index]] == labels[survivors[0]]
        cheapest[frame], agreed[frame] = survivors[0], same
        if frame:
            back, followed, alive = pointers[(frame - 1) * states :], alive, 0
            for index in range(followed):
                alive = _admit(back[survivors[index]], survivors, alive, seen)
    # Hold the previous label: the cheapest path changes with every wobble around the threshold.
    for index in range(alive):
        if labels[survivors[index]] == counters[LABEL]:
            return survivors[index]  # type: ignore[no-any-return]
    return survivors[0]  # type: ignore[no-any-return]


@inlined
def _admit(state: int, survivors: Pointers, alive: int, seen: Flags) -> int:
    """List a state among the survivors, once. Returns their number."""
    if seen[state]:
        return alive
    survivors[alive], seen[state] = state, True
    return alive + 1


@bare_part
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


@bare_part
def _finish(row: int, counters: Ints, pointers: Pointers, labels: Ints, decisions: Ints) -> int:
    """End a row's sequence as offline would. Returns the number of decisions written."""
    states, count, state = len(labels), counters[OPEN], counters[BEST]
    for frame in range(count - 1, -1, -1):
        decisions[frame, STATE] = state
        if frame:
            state = np.int64(pointers[(frame - 1) * states + state])
    for frame in range(count):
        state = decisions[frame, STATE]
        _release(row, counters, state, labels[state], False, decisions[frame])
    for word in range(COUNTERS, COUNTERS + states):
        counters[word] = 0  # the next sequence may start in any state
    return count  # type: ignore[no-any-return]


@bare_kernel
def finish(row: int, counters: Ints, pointers: Pointers, labels: Ints, decisions: Ints) -> int:
    return _finish(row, counters, pointers, labels, decisions)


@specialised
def online(fixed_states: int = 0, fixed_groups: int = 0) -> Callable[..., int]:
    """The kernel that gives each frame to its row.

    It returns the number of decisions written, or -1 at once if a row does not exist.
    """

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
        levels: Floats,
        decisions: Ints,
    ) -> int:
        states, groups = fixed_states or len(labels), fixed_groups or len(stay)
        moves, work = (bounds, stay, switch), _workspace(states, groups)
        survivors, seen = on_stack(states, np.uint16), on_stack(states, np.bool_)
        cheapest, agreed = on_stack(lag + 1, np.uint16), on_stack(lag + 1, np.bool_)
        for state in range(states):
            seen[state] = False
        for index in range(len(rows)):
            if not 0 <= rows[index] < len(words):
                return -1
        floats, shorts, written = words.view(np.float64), words.view(np.uint16), 0
        for index in range(len(rows)):
            row = rows[index]
            counters, entry = words[row], floats[row, COUNTERS:]
            pointers = shorts[row, (COUNTERS + states) * POINTERS_PER_WORD :]
            newest = pointers[counters[OPEN] * states :]
            counters[BEST], missing[index] = _step(entry, costs[index], moves, newest, work)
            counters[FRAMES] += 1
            counters[OPEN] += 1
            if len(levels):
                levels[index] = 0.5 + (entry[0] - entry[1]) / (2 * (switch[0, 0] - stay[0]))
            if ends[index]:
                written += _finish(row, counters, pointers, labels, decisions[written:])
                continue
            held = _survey(counters, entry, pointers, labels, (survivors, seen, cheapest, agreed))
            released = 0
            while counters[OPEN] and (agreed[released] or counters[OPEN] > lag):
                forced = not agreed[released]
                state = held if forced else cheapest[released]
                _release(row, counters, state, labels[state], forced, decisions[written])
                written += 1
                released += 1
            if released:
                remaining = pointers[released * states :]
                for slot in range(counters[OPEN] * states):
                    pointers[slot] = remaining[slot]
        return written

    return push
