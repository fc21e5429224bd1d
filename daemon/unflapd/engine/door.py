"""A door adds what no sensor in the room can know: whoever was seen after it closed is inside."""

import math

from unflapd.engine.inputs import TimedInput

SETTLES = 30.0  # a sensor that turns on later than this after the door closed saw somebody
LONGEST_INSIDE = 86400.0  # without any sign of them


def closed_since(inputs: list[TimedInput]) -> float | None:
    """Since when, if there are doors and all are known to be closed."""
    doors = [input for input in inputs if input.feed.is_door]
    if doors and all(door.counts and door.side == 0 for door in doors):
        return max(door.since for door in doors)
    return None


def look_inside(inputs: list[TimedInput], inside_until: float, now: float) -> float:
    """Until when somebody is behind the closed door, or 0. Ask before an input changes."""
    has_lost_door = any(input.feed.is_door and not input.counts for input in inputs)
    if inside_until <= now or has_lost_door:  # it may have been opened meanwhile
        inside_until = 0.0
    closed = closed_since(inputs)
    if closed is None:
        return inside_until
    for input in inputs:
        is_a_sign = inside_until or input.since > closed + SETTLES
        if is_a_sign and _sees_somebody(input, now):
            return now + LONGEST_INSIDE
    return inside_until


def _sees_somebody(input: TimedInput, now: float) -> bool:
    """Whether it is on, and not for a flicker that is shorter than its own delay."""
    if not input.counts or input.feed.is_door or input.gave_way:
        return False
    if input.feed.pulses:
        return input.since <= now <= input.until < math.inf
    on_after = input.delays.on_after
    lasted = min(now, input.until) - input.since
    return input.side == 1 and (on_after == math.inf or lasted >= on_after)
