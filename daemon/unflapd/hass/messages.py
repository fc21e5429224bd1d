"""States as the engine's messages: `{"state": "on"}`, with the attributes that a source reads.

`unavailable` goes to the entity's availability topic, so it is a gap and never a reading.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from unflapd.config import Source
from unflapd.config.source import EVENT_DOMAINS, entity_availability
from unflapd.hass.states import UNAVAILABLE, EntityState
from unflapd.payloads.units import unit_of
from unflapd.payloads.words import NO_STATE

_STATE = "state"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_JUST_FIRED = 1.0  # seconds between an event and its state, at most


class EntityMessage(NamedTuple):
    topic: str
    payload: bytes


class _EntitySources:
    """What its sources need of it, and what they were last given."""

    def __init__(self, entity: str, sources: Sequence[Source]) -> None:
        self.id = entity
        self.is_event = entity.partition(".")[0] in EVENT_DOMAINS
        self.only_triggers = all(source.reports == "triggers" for source in sources)
        self.reads_words = any(source.on or source.labels for source in sources)
        self.needs_all_attributes = any(source.select for source in sources)
        fields = [source.field for source in sources if source.field]
        self.attributes = sorted({field.partition(".")[0] for field in fields} - {_STATE})
        # One source with no unit of its own reads the number as Home Assistant shows it.
        self.units = {unit_of(source) for source in sources if not source.field}
        self.unit = ""  # its own, where the sources need it converted
        self.is_online: bool | None = None
        self.payload = b""

    @property
    def has_attributes(self) -> bool:
        return self.needs_all_attributes or bool(self.attributes)

    def encode(self, value: str, attributes: dict[str, Any]) -> bytes:
        if not self.needs_all_attributes:
            attributes = {name: attributes.get(name) for name in self.attributes}
        state: str | float = value
        if self.unit and value not in NO_STATE:
            state = f"{value} {self.unit}"
        elif not self.reads_words and _NUMBER.fullmatch(value):
            state = float(value)  # so that `select` can compare it
        return msgspec.json.encode(attributes | {_STATE: state})


class Translator:
    def __init__(self, sources: Iterable[Source]) -> None:
        by_entity = defaultdict(list)
        for source in sources:
            if source.entity:
                by_entity[source.entity].append(source)
        self._entities = {
            entity: _EntitySources(entity, readers) for entity, readers in by_entity.items()
        }

    @property
    def with_attributes(self) -> set[str]:
        return {entity.id for entity in self._entities.values() if entity.has_attributes}

    def learn_units(self, states: Iterable[EntityState]) -> None:
        """From present states, since recorded ones come without their attributes."""
        for state in states:
            entity = self._entities[state.entity]
            unit = state.attributes.get("unit_of_measurement")
            needs_converting = None not in entity.units and entity.units - {unit}
            if isinstance(unit, str):
                entity.unit = unit if needs_converting else ""

    def lacking(self, present: Mapping[str, EntityState]) -> list[tuple[str, str]]:
        """The attributes that a source reads, and that their entity does not have."""
        lacking = []
        for state in present.values():
            if state.value not in NO_STATE:
                wanted = self._entities[state.entity].attributes
                lacking += [(state.entity, name) for name in wanted if name not in state.attributes]
        return lacking

    def change(self, state: EntityState) -> list[EntityMessage]:
        """A state that has just begun."""
        entity = self._entities[state.entity]
        if state.value == UNAVAILABLE or (entity.is_event and not _has_just_fired(state)):
            return self.standing(state)
        if not state.is_change and not (entity.is_online and entity.has_attributes):
            return self.standing(state)
        value = "on" if entity.is_event else state.value
        payload = entity.encode(value, state.attributes)
        if not state.is_change and payload == entity.payload:
            return []
        entity.payload = payload
        return [*self._availability(entity, True), EntityMessage(entity.id, payload)]

    def standing(self, state: EntityState) -> list[EntityMessage]:
        """A state that began earlier. It is news only after a gap, and it is never a trigger."""
        entity = self._entities[state.entity]
        messages = self._availability(entity, state.value != UNAVAILABLE)
        if not (messages and entity.is_online):
            return messages
        if entity.is_event:
            entity.payload = entity.encode("off", dict.fromkeys(entity.attributes, "off"))
        else:
            entity.payload = entity.encode(state.value, state.attributes)
        if entity.is_event or state.value == "off" or not entity.only_triggers:
            messages.append(EntityMessage(entity.id, entity.payload))
        return messages

    def forget(self) -> None:
        """The engine no longer counts on what it was given."""
        for entity in self._entities.values():
            entity.is_online = None

    def _availability(self, entity: _EntitySources, is_online: bool) -> list[EntityMessage]:
        if is_online == entity.is_online:
            return []
        entity.is_online = is_online
        return [
            EntityMessage(entity_availability(entity.id), b"online" if is_online else b"offline")
        ]


def _has_just_fired(state: EntityState) -> bool:
    """After a restart or a gap, an event entity comes back with the time of its last event."""
    try:
        fired = datetime.fromisoformat(state.value).timestamp()
    except (ValueError, OverflowError):
        return False
    return state.is_change and abs(fired - state.time) <= _JUST_FIRED
