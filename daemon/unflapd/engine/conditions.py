"""An input with `role = "condition"`: while it is not met, the other inputs count as off.

It is a fact about the world, such as "the heating is on", and it may change only twice a year. So
its last reading counts whatever its health, and its delays are plain ones with no level.
"""

from unflapd.engine.events import LIVE
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import TimedInput


def without_conditions(inputs: list[TimedInput]) -> list[TimedInput]:
    return [input for input in inputs if not input.feed.is_condition]


def unmet(inputs: list[TimedInput]) -> str | None:
    """The name of a condition that is known not to be met."""
    for input in inputs:
        if input.feed.is_condition and input.value is not None and not input.is_met:
            return input.name
    return None


def why_unready(inputs: list[TimedInput], feeds: list[Feed]) -> str:
    """Or nothing, if the region has all that it needs."""
    name = unheard(inputs, feeds)
    if name:
        return f"it waits for a first reading of its condition {name}"
    if not any(input.health is LIVE for input in without_conditions(inputs)):
        return "no input but its condition is live"
    return ""


def unheard(inputs: list[TimedInput], feeds: list[Feed]) -> str | None:
    """The name of a condition that has had no reading."""
    heard = {input.feed for input in inputs if input.value is not None}
    for feed in feeds:
        if feed.is_condition and feed not in heard:
            return feed.input_name(feed.source.topic)
    return None
