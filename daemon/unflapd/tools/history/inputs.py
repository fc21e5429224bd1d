"""How each input stood at the end of the history."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from unflapd.config import Source, topics
from unflapd.engine import Availability, Channel, Forgotten, Health, InputHealth
from unflapd.history.reading import History
from unflapd.text.times import local_time


class Standing(NamedTuple):
    region: str
    input: str
    health: str  # "offline" for a region's only input, when that is silent or lost
    since: float | None  # None if it has been live for all of the history
    reason: str
    heard: float  # its last reading

    def describe(self) -> tuple[str, str, str, str]:
        """Where, which input, its health and why."""
        details = f"last reading {local_time(self.heard)}"
        if self.health != Health.LIVE and self.since:
            trouble = f"since {local_time(self.since)}"
            if self.reason:
                trouble += f": {self.reason}"
            details = f"{trouble}; {details}"
        return self.region, self.input, self.health, details


def standings(
    history: History, only_region: str | None, sources: Sequence[Source] | None
) -> list[Standing]:
    """Inputs that none of the `sources` reads any more are left out, if those are given."""
    last_heard = _last_heard(history, only_region, sources)
    healths: dict[tuple[str, str], InputHealth] = {}  # by region and input
    availabilities: dict[str, Availability] = {}
    for event in history.last_changes(only_region):
        match event:
            case InputHealth():
                healths[event.region, event.input] = event
            case Availability():
                availabilities[event.region] = event
            case Forgotten():
                last_heard.pop(event.region, None)

    rows = []
    for region, inputs in last_heard.items():
        availability = availabilities.get(region)
        for name, heard in inputs.items():
            change = healths.get((region, name))
            if change and len(inputs) > 1:
                row = Standing(region, name, change.health.value, change.time, change.reason, heard)
            elif availability and not availability.online:
                since = availability.time
                row = Standing(region, name, "offline", since, availability.reason, heard)
            else:
                row = Standing(region, name, Health.LIVE.value, None, "", heard)
            rows.append(row)
    return sorted(rows, key=attrgetter("region", "input"))


def _last_heard(
    history: History, only_region: str | None, sources: Sequence[Source] | None
) -> dict[str, dict[str, float]]:
    """The time of each input's last reading, by region and input."""
    index = topics.Index[Source]()
    for source in sources or ():
        index.add(source.topic, source)
    times: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for channel, rows in history.last_readings(None, only_region).items():
        name = channel.input_name if sources is None else _current_name(channel, index)
        if name and channel.kind != "level":
            times[channel.region][name] = rows["time"].item()
    return times


def _current_name(channel: Channel, index: topics.Index[Source]) -> str | None:
    """None if no source reads it any more."""
    for source in index.matching(channel.topic):
        if channel.selector == source.selector:
            return replace(channel, topic=source.input_topic(channel.topic)).input_name
    return None
