"""What `unflap check` says that a config does, in plain words."""

import math
from collections import defaultdict
from collections.abc import Iterator

from unflapd.config.duration import say_duration
from unflapd.config.source import CYCLE
from unflapd.engine import INSTANT, Feed

_READINGS = {
    "changes": "a reading stands until the next",
    "samples": "a lone sample changes nothing",
    "triggers": "each message is one trigger",
}


def describe(feeds: list[Feed]) -> Iterator[str]:
    """A line for each source, for each region with several inputs, and for each house."""
    regions = defaultdict(list)
    for feed in feeds:
        regions[feed.source.template].append(feed)
    for feed in feeds:
        counts_frames = feed.counts_frames and not _is_shared(feed, regions)
        name = feed.input_name(feed.source.topic)
        yield f"{name}: {_describe_source(feed, counts_frames)}{_hold_limit(feed)}"
    for name, region_feeds in regions.items():
        first = region_feeds[0]
        if first.binary and (_is_shared(first, regions) or first.source.gathers_inputs):
            yield f"Region {name}: {_describe_region(region_feeds)}"
    for house in dict.fromkeys(feed.source.house for feed in feeds):
        if house:
            yield f"House {house}: {_describe_house(house, feeds)}"


def _is_shared(feed: Feed, regions: dict[str, list[Feed]]) -> bool:
    """Whether it names its region outright, and another source does too."""
    return not feed.source.naming_levels and len(regions[feed.source.template]) > 1


def _describe_source(feed: Feed, counts_frames: bool) -> str:
    """What it does, in the units that it is set in."""
    source = feed.source
    model = feed.model
    if counts_frames:
        return f"counts frames; {model.scorer.kind}, penalty {model.penalty:g}, lag {model.lag}"
    if source.model == CYCLE:
        return f"runs while {feed.phrase(1)}, and learns how long its appliance pauses"
    if feed.is_door:
        return "a door; somebody who moves behind it while it is closed keeps the room active"
    if feed.is_condition:
        met = _when(feed, 1, feed.on_after)
        return f"a condition, which is met {met}, and ends {_when(feed, 0, feed.off_after)}"
    if feed.binary:
        idle, active = feed.labels
        text = f"{active} {_when(feed, 1, feed.on_after)}; {idle} {_when(feed, 0, feed.off_after)}"
    else:
        text = f"takes the label that leads{_lasting(feed.on_after)}"
        if feed.off_after != feed.on_after:
            text += f", and idle when that leads{_lasting(feed.off_after)}"
    if feed.is_score and not (source.has_time_settings or source.on):
        return f"{text}; a lone number needs a second one, or a minute of standing"
    return f"{text}; {_READINGS[feed.reports]}"


def _hold_limit(feed: Feed) -> str:
    limit = feed.source.hold_for
    if limit is None:
        return ""
    if not limit:
        return "; a way out, in which nobody stays"
    return f"; a hold may last{_lasting(limit)}"


def _describe_region(feeds: list[Feed]) -> str:
    agree = max(feed.source.agree or 1 for feed in feeds)
    if agree > 1:
        return f"active while {agree} inputs are on together, for the longer of their delays"
    voters = [feed for feed in feeds if not feed.is_condition]
    slowest = max((feed.off_after for feed in voters), default=0.0)
    text = f"active when any input is, and idle when all are off{_lasting(slowest)}"
    if len(voters) < len(feeds):
        return f"while its condition is met, {text}"
    return text


def _describe_house(house: str, feeds: list[Feed]) -> str:
    text = "a room stays active until somebody is seen in another"
    if any(feed.source.house == house and feed.source.is_way_out for feed in feeds):
        return text
    return f'{text}; with no front door (hold_for = "0s"), the last one stays on when you leave'


def _when(feed: Feed, label: int, delay: float) -> str:
    source = feed.source
    if delay == math.inf:
        return "never by this source"
    reading = feed.phrase(label)
    may_be_a_switch = feed.is_score and source.threshold is None
    if may_be_a_switch and not (source.on or feed.pulses or source.change_over):
        is_on = bool(label) != source.invert
        word = "on" if is_on else "off"
        reading = f"{word} (or {reading})"
    return f"when {reading}{_lasting(delay)}"


def _lasting(delay: float) -> str:
    if delay == INSTANT:
        return " for two samples"
    if delay == math.inf:
        return " for ever"
    if not delay:
        return ""
    return f" for {say_duration(delay)}"
