"""Home Assistant's states, and the stream of their changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec

from unflapd.hass.client import Client

UNAVAILABLE = "unavailable"


class EntityState(NamedTuple):
    entity: str
    time: float  # by Home Assistant's clock
    value: str
    attributes: dict[str, Any]
    is_change: bool = True  # or else only attributes have changed

    @classmethod
    def gone(cls, entity: str, time: float) -> Self:
        return cls(entity, time, UNAVAILABLE, {})


class Compressed(msgspec.Struct, gc=False):
    """A state as the API sends it. Of two times that are equal, it gives only one."""

    value: str | None = msgspec.field(name="s", default=None)
    attributes: dict[str, Any] = msgspec.field(name="a", default_factory=dict)
    changed: float | None = msgspec.field(name="lc", default=None)
    updated: float | None = msgspec.field(name="lu", default=None)

    @property
    def time(self) -> float:
        return self.updated or self.changed or 0.0

    def state_of(self, entity: str) -> EntityState:
        """The recorder keeps an entity's removal as an empty state."""
        is_change = self.changed is None or self.updated is None
        return EntityState(entity, self.time, self.value or UNAVAILABLE, self.attributes, is_change)


class _Removed(msgspec.Struct):
    attributes: list[str] = msgspec.field(name="a", default_factory=list)


class _StateUpdate(msgspec.Struct):
    added: Compressed = msgspec.field(name="+", default_factory=Compressed)
    removed: _Removed = msgspec.field(name="-", default_factory=_Removed)


class _News(msgspec.Struct):
    added: dict[str, Compressed] = msgspec.field(name="a", default_factory=dict)
    changed: dict[str, _StateUpdate] = msgspec.field(name="c", default_factory=dict)
    removed: list[str] = msgspec.field(name="r", default_factory=list)


class StateStream:
    """Every change of some entities, in order."""

    def __init__(self, client: Client, subscription: int) -> None:
        self.present: dict[str, EntityState] = {}  # of those that exist
        self._client = client
        self._subscription = subscription

    @classmethod
    async def open(cls, client: Client, entities: Sequence[str]) -> Self:
        stream = cls(client, await client.subscribe("subscribe_entities", entity_ids=entities))
        await stream.next()  # the first news is how they all stand
        return stream

    async def next(self) -> list[EntityState]:
        news: _News = await self._client.event(self._subscription, _News)
        states = [compressed.state_of(entity) for entity, compressed in news.added.items()]
        for entity, difference in news.changed.items():
            states.append(self._apply(entity, difference))
        self.present.update((state.entity, state) for state in states)
        for entity in news.removed:
            self.present.pop(entity, None)
            states.append(EntityState.gone(entity, self._client.time()))
        return states

    async def so_far(self) -> list[EntityState]:
        """All changes that have not been asked for yet."""
        await self._client.call("ping")  # its answer comes behind them
        states = []
        while self._client.has_event(self._subscription):
            states += await self.next()
        return states

    def _apply(self, entity: str, difference: _StateUpdate) -> EntityState:
        before = self.present.get(entity) or EntityState.gone(entity, 0.0)
        added = difference.added
        attributes = before.attributes | added.attributes
        for name in difference.removed.attributes:
            attributes.pop(name, None)
        value = before.value if added.value is None else added.value
        is_change = added.changed is not None or value != before.value
        return EntityState(entity, added.time or before.time, value, attributes, is_change)
