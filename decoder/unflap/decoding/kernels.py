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
Survey = tuple[Pointers, Flags, Pointers, Flags]  # and those of `_follow_survivors`

FRAMES, OPEN, BEST, LABEL = range(4)
COUNTERS = 4
POINTERS_PER_WORD = 4
# The columns of a decision.
ROW, FRAME, STATE, DECIDED, DELAY, FORCED, CHANGED = range(7)
COLUMNS = 7

_FREE = -0.0  # unlike 0.0, adding it compiles to nothing
_SOURCES_AT_ONCE = 8  # compared in registers, between loading a target's best and storing it


@inlined
def _workspace(states: int, groups: int) -> Work:
    running = on_stack(states, np.float64)  # each state's cost, with this frame
    leaders = on_stack(groups, np.int64)  # each group's cheapest state
    leader_costs = on_stack(groups, np.float64)
    origins = on_stack(groups, np.int64)  # the cheapest state to switch into each group from
    switch_costs = on_stack(groups, np.float64)
    return running, leaders, leader_costs, origins, switch_costs


@inlined
def _step(
    entry: Floats, cost: Floats, moves: Moves, pointers: Pointers, work: Work
) -> tuple[int, bool]:
    """Add a frame's costs, and find each state's cheapest predecessor for the next frame.

    Returns the cheapest state, and whether the frame was missing.
    """
    bounds, stay, switch = moves
    running, leaders, leader_costs, origins, switch_costs = work
    states = len(running)
    groups = len(leaders)
    missing = False
    while True:  # a frame that proves unusable is taken again, without its costs
        has_nan = False
        for state in range(states):
            running[state] = entry[state] + (_FREE if missing else cost[state])
            has_nan |= running[state] != running[state]
        best, lowest = _find_leaders(running, bounds, leaders, leader_costs)
        is_unusable = has_nan | (abs(lowest) == np.inf)
        if missing or not is_unusable:
            break
        missing = True

    if groups == 1:  # every path stays or switches, so only the difference counts
        origins[0] = best
        switch_costs[0] = switch[0, 0] - stay[0]
    else:
        _find_switches(leaders, leader_costs, lowest, switch, origins, switch_costs)

    for group in range(groups):
        start, stop = _span(bounds, group, groups, states)
        stay_cost = stay[group] if groups > 1 else _FREE
        switching = switch_costs[group]
        origin = np.uint64(origins[group])
        for target in range(np.uint64(start), np.uint64(stop)):  # unsigned: no check for index < 0
            # Without taking off `lowest`, the costs of a long stream would lose their precision.
            staying = running[target] - lowest + stay_cost
            entry[target] = staying if staying < switching else switching
            # Stay if that is cheaper, or as cheap from a lower state. `or` would be a slow branch.
            votes = int(staying < switching) + int(staying <= switching) + int(target < origin)
            pointers[target] = target if votes >= 2 else origin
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
def _find_leaders(
    running: Floats, bounds: Ints, leaders: Ints, leader_costs: Floats
) -> tuple[int, float]:
    """Find each group's cheapest state. Returns the cheapest of all, and its cost."""
    for group in range(len(leaders)):
        start, stop = _span(bounds, group, len(leaders), len(running))
        member, member_cost = first_minimum(running[start:stop])
        leaders[group] = start + member
        leader_costs[group] = member_cost
    group, lowest = first_minimum(leader_costs)
    return leaders[group], lowest


@inlined
def first_minimum(costs: Floats) -> tuple[int, float]:
    """Its index and its value. Going in pairs halves the comparisons that wait for each other."""
    best = 0
    lowest = costs[0]
    for pair in range(len(costs) // 2):
        index = 2 * pair + 1
        partner = min(index + 1, len(costs) - 1)
        cost = costs[index]
        if costs[partner] < cost:
            index = partner
            cost = costs[partner]
        if cost < lowest:
            best = index
            lowest = cost
    return best, lowest


@inlined
def _find_switches(
    leaders: Ints,
    leader_costs: Floats,
    lowest: float,
    switch: Floats,
    origins: Ints,
    switch_costs: Floats,
) -> None:
    """Find the cheapest switch into each group. The loop over targets is the one to vectorise."""
    groups = len(leaders)
    for target in range(groups):
        origins[target] = 0
        switch_costs[target] = np.inf
    for first in range(0, groups, _SOURCES_AT_ONCE):
        for target in range(groups):
            origin = origins[target]
            cheapest = switch_costs[target]
            for offset in range(_SOURCES_AT_ONCE):
                source = min(first + offset, groups - 1)
                leader = leaders[source]
                cost = leader_costs[source] - lowest + switch[source, target]
                if cost < cheapest:
                    origin = leader
                    cheapest = cost
            origins[target] = origin
            switch_costs[target] = cheapest


@specialised
def offline(fixed_states: int = 0, fixed_groups: int = 0) -> Callable[..., int]:
    """The kernel that steps through `costs` from the `carried` entry. It returns the best state."""

    def forward(
        bounds: Ints, stay: Floats, switch: Floats, costs: Floats, carried: Floats, back: Pointers
    ) -> int:
        states = fixed_states or len(carried)
        groups = fixed_groups or len(stay)
        entry = on_stack(states, np.float64)
        for state in range(states):
            entry[state] = carried[state]
        work = _workspace(states, groups)
        best = 0
        for frame in range(len(costs)):
            best, _ = _step(entry, costs[frame], (bounds, stay, switch), back[frame], work)
        for state in range(states):
            carried[state] = entry[state]
        return best

    return forward


@bare_kernel
def trace(pointers: Pointers, path: Ints, start: int) -> None:
    """Fill in the frames from `start` that `pointers` covers. The rest of `path` is known."""
    count = min(len(pointers), len(path) - 1 - start)
    state = path[start + count]
    for frame in range(count - 1, -1, -1):
        if pointers.shape[1] == 2:
            # Read both before the state is known, rather than wait for it.
            both = pointers[frame, 0] | (pointers[frame, 1] << 1)
            state = (both >> state) & 1
        else:
            state = pointers[frame, np.uint64(state)]
        path[start + frame] = state


@bare_part
def _follow_survivors(
    counters: Ints, entry: Floats, pointers: Pointers, labels: Ints, survey: Survey
) -> int:
    """Follow the survivors back through the open frames, filling `cheapest` and `agreed`.

    Returns a survivor that holds the previous label on the oldest open frame, else the cheapest.
    """
    survivors, seen, cheapest, agreed = survey
    states = len(seen)
    newest = counters[OPEN] - 1
    # The sequence may also end here, so the cheapest state survives even if nothing follows it.
    alive = _admit(counters[BEST], survivors, 0, seen)
    back = pointers[newest * states :]
    for state in range(states):
        if entry[state] < np.inf:
            alive = _admit(back[state], survivors, alive, seen)
    for frame in range(newest, -1, -1):
        all_agree = True
        for index in range(alive):
            seen[survivors[index]] = False
            all_agree &= labels[survivors[index]] == labels[survivors[0]]
        cheapest[frame] = survivors[0]
        agreed[frame] = all_agree
        if frame:
            back = pointers[(frame - 1) * states :]
            followed = alive
            alive = 0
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
    survivors[alive] = state
    seen[state] = True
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
    states = len(labels)
    count = counters[OPEN]
    state = counters[BEST]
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
        for index in range(len(rows)):
            if not 0 <= rows[index] < len(words):
                return -1
        states = fixed_states or len(labels)
        groups = fixed_groups or len(stay)
        moves = (bounds, stay, switch)
        work = _workspace(states, groups)
        survivors = on_stack(states, np.uint16)
        seen = on_stack(states, np.bool_)  # which states are among the survivors
        cheapest = on_stack(lag + 1, np.uint16)  # the cheapest survivor's state at each open frame
        agreed = on_stack(lag + 1, np.bool_)  # whether all survivors have one label there
        survey = (survivors, seen, cheapest, agreed)
        for state in range(states):
            seen[state] = False
        floats = words.view(np.float64)
        shorts = words.view(np.uint16)

        written = 0
        for index in range(len(rows)):
            row = rows[index]
            counters = words[row]
            entry = floats[row, COUNTERS:]
            pointers = shorts[row, (COUNTERS + states) * POINTERS_PER_WORD :]
            newest = pointers[counters[OPEN] * states :]
            best, is_missing = _step(entry, costs[index], moves, newest, work)
            missing[index] = is_missing
            counters[BEST] = best
            counters[FRAMES] += 1
            counters[OPEN] += 1
            if len(levels):
                levels[index] = 0.5 + (entry[0] - entry[1]) / (2 * (switch[0, 0] - stay[0]))
            if ends[index]:
                written += _finish(row, counters, pointers, labels, decisions[written:])
                continue
            held = _follow_survivors(counters, entry, pointers, labels, survey)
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
