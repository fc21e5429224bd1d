"""Giving entities their regions, beside those that a config has already.

The sensors of people in one room share a region. A door contact never joins them by itself.
`role = "door"` keeps a room occupied until that door next moves, which is wrong for a cupboard or
a room with two ways out, and nothing on a broker says which it is.
"""

import re
import unicodedata
from collections import ChainMap, defaultdict
from collections.abc import Collection, Container, Sequence
from itertools import count
from typing import Any

from unflapd.config import Config, Source, topics
from unflapd.config.duration import write_duration
from unflapd.engine import USUAL_DELAY
from unflapd.tools.inspect import entities
from unflapd.tools.inspect.entities import PEOPLE, Entity, Settings, words_in

_LONGEST_NAME = 45  # characters, of up to four bytes each
_SENSOR_WORDS = (
    "motion occupancy occupied presence pir radar mmwave movement sensor detector detected "
    "has moving still target"
)
_ROOM_WORDS = (
    "room kitchen hall hallway landing stairs corridor bedroom bathroom toilet lounge livingroom "
    "office study garage attic loft basement cellar porch pantry nursery workshop"
)


def assign_regions(
    usable: list[Entity], existing: Sequence[Source], offered: Collection[str], chosen: Settings
) -> dict[str, list[Entity]]:
    """The entities that are new to a config, by the name of their region."""
    regions: dict[str, list[Entity]] = {}
    taken = {name: source for source in existing for name in source.regions({})}
    patterns = [each for each in existing if any(map(topics.is_wild, each.topic.split("/")))]
    by_topic = defaultdict(list)
    for source in existing:
        by_topic[source.topic].append(source)
    for room, members in _rooms(usable):
        readers = [_reader_of(member, by_topic[member.topic] + patterns) for member in members]
        new = [
            member
            for member, reader in zip(members, readers, strict=True)
            if not reader and member.key not in offered
        ]
        if not new:
            continue
        namesake = taken.get(_slug(room)) if room else None
        if namesake and namesake.device_class == "occupancy":
            readers.append(namesake)
        sibling = next(filter(_can_be_joined, readers), None)
        if "region" in chosen or topics.named_levels(new[0].topic):
            name = new[0].settings.get("region", new[0].topic)
        elif sibling:
            name = _join(new, sibling)
        else:
            name = _new_region(new, room, ChainMap[str, Any](taken, regions))
        for member in new:
            member.settings |= chosen
        regions.setdefault(name, []).extend(new)
    return regions


def _can_be_joined(source: Source | None) -> bool:
    """A second input would make a region that counts frames count seconds."""
    if source is None or source.naming_levels or source.zones:
        return False
    return not Config().counts_frames(source)


def _reader_of(entity: Entity, sources: list[Source]) -> Source | None:
    """The source that reads the entity already, however its user has changed it."""
    field = str(entity.settings.get("field", "")).casefold()
    for source in sources:
        if topics.match(source.topic, entity.topic) is None:
            continue
        selected = source.select and field.rpartition(".")[2] in source.select.casefold()
        if entity.is_trigger and not set(entity.settings.get("on", ())) <= set(source.on):
            continue
        if entity.guessed or selected or (source.field or "").casefold() == field:
            return source
    return None


def _join(new: list[Entity], sibling: Source) -> str:
    """Add to a room that the config has, under whatever name it has by now."""
    off_after = (sibling.off_after or 0) if sibling.has_time_settings else USUAL_DELAY
    for member in new:
        member.settings["region"] = sibling.region
        member.settings.pop("device_class", None)
        # A region waits for its longest off_after, so the usual one would overrule the user's.
        member.settings["off_after"] = write_duration(off_after)
        member.reasons["off_after"] = "as for the room's other sensor"
    return str(sibling.region)


def _new_region(members: list[Entity], room: str, taken: Container[str]) -> str:
    title = room or members[0].title
    slug = members[0].settings.get("region") or _slug(title)
    numbered = (slug if number == 1 else f"{slug}-{number}" for number in count(1))
    name = next(candidate for candidate in numbered if candidate not in taken)
    for member in members:
        member.settings["region"] = name
    for member in members[1:]:
        member.settings.pop("device_class", None)
    if room:
        members[0].settings["device_class"] = "occupancy"
    title = " ".join("".join(c if c.isprintable() else " " for c in title).split())[:_LONGEST_NAME]
    members[0].suggest("name", title or name)
    return str(name)


def _slug(title: str) -> str:
    """Letters of any script stay; spaces and signs become hyphens."""
    plain = (c if unicodedata.category(c)[0] in "LMN" else " " for c in title.lower())
    return "-".join("".join(plain).split())[:_LONGEST_NAME].rstrip("-") or "device"


def _rooms(usable: list[Entity]) -> list[tuple[str, list[Entity]]]:
    """The entities that share a region, each group with the name of its room if it is one."""
    areas = {" ".join(words_in(entity.area)): entity.area for entity in usable if entity.area}
    groups: dict[object, tuple[str, list[Entity]]] = {}
    for entity in usable:
        room, key = "", object()
        if entity.kind in PEOPLE and "region" not in entity.settings:
            room = _room_of(entity, areas)
            # Without a room, a radar's several readings of one target still belong together.
            own_device = entity.device_id, entity.device or key, _stem(entity.name)
            key = " ".join(words_in(room)) or own_device
        reading = entity.topic, entity.settings.get("field")
        members = groups.get(key, ("", []))[1]
        if any((other.topic, other.settings.get("field")) == reading for other in members):
            room, key = "", object()  # a region cannot take one reading twice
        groups.setdefault(key, (room, []))[1].append(entity)
    return sorted(groups.values(), key=lambda group: _slug(group[0] or group[1][0].title))


def _room_of(entity: Entity, areas: dict[str, str]) -> str:
    """An alarm panel in the garage has sensors all over the house, so an entity's name leads."""

    def named(text: str) -> str:
        stem = _stem(text)
        is_room = stem != "room" and entities.mentions(stem, _ROOM_WORDS)
        return areas.get(stem) or (stem.capitalize() if is_room else "")

    area = set(words_in(entity.area))
    if area and area <= set(words_in(entity.name)):
        return entity.area
    return named(entity.name) or entity.area or named(entity.device)


def _stem(name: str) -> str:
    """Without the words for a sensor: `Bedroom 2 motion sensor 1` is `bedroom 2`."""
    sensor_word = rf"\b(?:{'|'.join(_SENSOR_WORDS.split())})(?: ?\d+)?\b"
    return " ".join(re.sub(sensor_word, " ", " ".join(words_in(name))).split())
