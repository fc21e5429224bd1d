"""How each input stood at the end of the history."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from unflapd.config import Source, topics
from unflapd.engine import Availability, Channel, Forgotten, Health, InputHealth
from unflapd.history.reading import History


class Standing(NamedTuple):
    region: str
    input: str
    health: str  # "offline" for a region's only input, when that is silent or lost
    since: float | None  # None if it has been live for all of the history
    reason: str
    heard: float  # its last reading


def standings(
    history: History, region: str | None, sources: Sequence[Source] | None
) -> list[Standing]:
    """Inputs that none of the `sources` reads any more are left out, if those are known."""
    heard: defaultdict[str, dict[str, float]] = defaultdict(dict)
    index = topics.Index[Source]()
    for source in sources or ():
        index.add(source.topic, source)
    for channel, rows in history.last_readings(None, region).items():
        name = channel.input_name if sources is None else _name(channel, index)
        if name and channel.kind != "level":
            heard[channel.region][name] = rows["time"].item()

    of_inputs: dict[tuple[str, str], InputHealth] = {}
    of_regions: dict[str, Availability] = {}
    for event in history.last_changes(region):
        match event:
            case InputHealth():
                of_inputs[event.region, event.input] = event
            case Availability():
                of_regions[event.region] = event
            case Forgotten():
                heard.pop(event.region, None)

    listed = []
    for name, times in heard.items():
        for input, time in times.items():
            health, since, reason = Health.LIVE.value, None, ""
            if len(times) > 1 and (change := of_inputs.get((name, input))):
                health, since, reason = change.health.value, change.time, change.reason
            elif (availability := of_regions.get(name)) and not availability.online:
                health, since, reason = "offline", availability.time, availability.reason
            listed.append(Standing(name, input, health, since, reason, time))
    return sorted(listed, key=lambda standing: (standing.region, standing.input))


def _name(channel: Channel, index: topics.Index[Source]) -> str | None:
    for source in index.matching(channel.topic):
        if channel.selector == source.selector:
            return replace(channel, topic=source.input_topic(channel.topic)).input_name
    return None
