"""Giving entities their regions, beside those that a config has already.

The sensors of people in one room share a region. A door contact never joins them by itself.
`role = "door"` keeps a room occupied until that door next moves, which is wrong for a cupboard or
a room with two ways out, and nothing on a broker says which it is.
"""

import re
import unicodedata
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Container, Sequence
from typing import Any, NamedTuple

from unflapd.config import Config, Source, topics
from unflapd.config.duration import write_duration
from unflapd.engine import USUAL_DELAY
from unflapd.tools.inspect.draft import Draft
from unflapd.tools.inspect.entity import Entity, SourceSettings
from unflapd.tools.inspect.names import ALARMS, PEOPLE, includes, kind_named, mentions, words_in

_LONGEST_NAME = 45  # characters, of up to four bytes each
_SENSOR_WORDS = (
    "motion occupancy occupied presence pir radar mmwave movement sensor detector detected "
    "has moving still target status detection multisensor fp ld"
)
_SENSOR_WORD = re.compile(rf"\b(?:{'|'.join(_SENSOR_WORDS.split())})(?: ?\d+)?\b")
_ROOM_WORDS = (
    "room kitchen hall hallway landing stairs corridor bedroom bathroom toilet lounge livingroom "
    "office study garage attic loft basement cellar porch pantry nursery workshop"
)


class _RegionPlan(NamedTuple):
    """The drafts that share a region."""

    room: str  # if it is one
    members: list[Draft]

    @property
    def title(self) -> str:
        return self.room or self.members[0].title


def assign_regions(
    usable: list[Draft],
    existing: Sequence[Source],
    offered: Collection[str],
    chosen: SourceSettings,
) -> dict[str, list[Draft]]:
    """The drafts that are new to a config, by the name of their region."""
    regions: dict[str, list[Draft]] = {}
    taken: dict[str, Source] = {}
    sources = topics.Index[Source]()
    for source in existing:
        taken |= dict.fromkeys(source.regions({}), source)
        sources.add(source.topic, source)
    groups = _grouped(usable)
    titles = Counter(group.title for group in groups)

    for group in groups:
        readers = {draft: _reader_of(draft, sources) for draft in group.members}
        new = [draft for draft in readers if not (readers[draft] or _was_offered(draft, offered))]
        if not new:
            continue
        siblings = list(readers.values())
        namesake = taken.get(_slug(group.room))
        if group.room and namesake and is_room(namesake):
            siblings.append(namesake)
        sibling = next(filter(_can_be_joined, siblings), None)

        first = new[0]
        if "region" in chosen or topics.named_levels(first.entity.topic):
            name = first.settings.get("region", first.entity.topic)
        elif sibling:
            name = _join(new, sibling)
        else:
            title = group.room or _placed(first, is_unique=titles[group.title] == 1)
            name = _new_region(new, title, group.room, ChainMap[str, Any](taken, regions))
        for draft in new:
            draft.settings |= chosen
        regions.setdefault(name, []).extend(new)
    return regions


def is_room(source: Source) -> bool:
    """Whether its class, or else its topic or field, speaks of people.

    The region's name does not count: `garage` may as well be a door.
    """
    kind = source.device_class or kind_named(f"{source.topic} {source.field or ''}")
    return kind in PEOPLE and not source.naming_levels


def _can_be_joined(source: Source | None) -> bool:
    """A second input would make a region that counts frames count seconds."""
    if source is None or source.naming_levels or source.zones:
        return False
    return not Config().counts_frames(source)


def _was_offered(draft: Draft, offered: Collection[str]) -> bool:
    for entity in draft.descriptions:
        if any(key in offered for key in (*entity.keys, *entity.ids)):
            return True
    return False


def _reader_of(draft: Draft, sources: topics.Index[Source]) -> Source | None:
    """The source that reads the sensor already, in whichever way and however it was changed."""
    for entity in draft.descriptions:
        for source in sources.overlapping(entity.topic):
            if _reads(source, entity):
                return source
    return None


def _reads(source: Source, entity: Entity) -> bool:
    # One gateway is a way to hear a sensor, but one camera is not all of Frigate's.
    if topics.named_levels(entity.topic) and not topics.covers(source.topic, entity.topic):
        return False
    if entity.is_trigger and not set(entity.settings.get("on", ())) <= set(source.on):
        return False
    if entity.guessed:
        return True
    if source.select:
        return any(includes(source.select, path) for path in entity.paths)
    return (source.field or "").casefold() in map(str.casefold, entity.paths)


def _join(new: list[Draft], sibling: Source) -> str:
    """Add to a room that the config has, under whatever name it has by now."""
    off_after = USUAL_DELAY
    if sibling.has_time_settings:
        off_after = sibling.off_after or 0
    for draft in new:
        draft.settings["region"] = sibling.region
        draft.settings.pop("device_class", None)
        # A region waits for its longest off_after, so the usual one would overrule the user's.
        draft.settings["off_after"] = write_duration(off_after)
        draft.reasons["off_after"] = "as for the room's other sensor"
        if sibling.house:
            draft.settings["house"] = sibling.house
        if sibling.hold_for is not None:
            draft.settings["hold_for"] = write_duration(sibling.hold_for)
    return str(sibling.region)


def _placed(draft: Draft, is_unique: bool) -> str:
    """Its title, with its area if it must be told from others. An alarm must say where it is."""
    if (is_unique and draft.kind not in ALARMS) or includes(draft.title, draft.area):
        return draft.title
    return f"{draft.area} {draft.title}"


def _new_region(members: list[Draft], title: str, room: str, taken: Container[str]) -> str:
    first, *others = members
    name = _free_name(first.settings.get("region") or _slug(title), taken)
    for draft in members:
        draft.settings["region"] = name
        draft.room = room
    for draft in others:
        draft.settings.pop("device_class", None)
    if room:
        first.settings["device_class"] = "occupancy"
    words = _words_of(title, str.isprintable)
    first.suggest("name", " ".join(words)[:_LONGEST_NAME] or name)
    return name


def _free_name(slug: str, taken: Container[str]) -> str:
    name = slug
    number = 1
    while name in taken:
        number += 1
        name = f"{slug}-{number}"
    return name


def _slug(title: str) -> str:
    """Letters of any script stay; spaces and signs become hyphens."""
    slug = "-".join(_words_of(title.lower(), _is_letter_or_digit))
    return slug[:_LONGEST_NAME].rstrip("-") or "device"


def _is_letter_or_digit(character: str) -> bool:
    return unicodedata.category(character).startswith(("L", "M", "N"))


def _words_of(text: str, is_in_word: Callable[[str], bool]) -> list[str]:
    return "".join(character if is_in_word(character) else " " for character in text).split()


def _grouped(usable: list[Draft]) -> list[_RegionPlan]:
    areas = {" ".join(words_in(draft.area)): draft.area for draft in usable if draft.area}
    groups: dict[object, _RegionPlan] = {}
    for draft in usable:
        entity = draft.entity
        room = ""
        key: object = draft
        if draft.kind in PEOPLE and "region" not in draft.settings:
            room = _room_of(draft, areas)
            # Without a room, a radar's several readings of one target still belong together.
            device = entity.device_id, entity.device or draft, _stem(entity.name)
            key = " ".join(words_in(room)) or device
        if key in groups and any(_share_a_value(draft, other) for other in groups[key].members):
            room = ""
            key = draft
        groups.setdefault(key, _RegionPlan(room, [])).members.append(draft)
    # A room has the first claim to its name.
    return sorted(groups.values(), key=lambda group: (_slug(group.title), not group.room))


def _share_a_value(first: Draft, second: Draft) -> bool:
    """A region cannot take one value twice."""
    return (first.entity.topic, first.entity.paths) == (second.entity.topic, second.entity.paths)


def _room_of(draft: Draft, areas: dict[str, str]) -> str:
    """An alarm panel in the garage has sensors all over the house, so an entity's name leads.

    An area in Home Assistant is its owner's word, and stands.
    """
    entity = draft.entity
    if draft.area and (entity.in_hass or includes(entity.name, draft.area)):
        return draft.area
    return _room_named(entity.name, areas) or draft.area or _room_named(entity.device, areas)


def _room_named(name: str, areas: dict[str, str]) -> str:
    stem = _stem(name)
    if stem in areas:
        return areas[stem]
    if stem != "room" and mentions(stem, _ROOM_WORDS):
        return stem.capitalize()
    return ""


def _stem(name: str) -> str:
    """Without the words for a sensor: `Bedroom 2 motion sensor 1` is `bedroom 2`."""
    return " ".join(_SENSOR_WORD.sub(" ", " ".join(words_in(name))).split())
