"""What Home Assistant's recorder has, up to the moment at which the stream takes over.

All times are by Home Assistant's clock.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from operator import attrgetter

from unflapd.engine import fingerprint
from unflapd.hass.client import Client
from unflapd.hass.states import Compressed, EntityState

_ROUNDING = 2e-6  # the stream and the recorder may round one time differently
_OVERLAP = 0.001  # a query leaves out both of its ends
# The span of each query follows from how many states the one before it gave.
_STATES_A_QUERY = 10_000
_FIRST_SPAN = 3600.0
_SHORTEST_SPAN = 60.0
_LONGEST_SPAN = 6 * 3600.0
_LONGEST_COMMIT_INTERVAL = 600.0
_COMMIT_POLLS = 15
_COMMIT_POLL_SECONDS = 0.2

# Every state is made anew at a start, and some never change after that.
_OLDEST_STATE = """
{% set by_age = states | sort(attribute="last_changed") %}
{% set others = by_age | rejectattr("entity_id", "in", ours) | list %}
{{ [by_age[0].last_changed.timestamp(), others[0].entity_id] if others else none }}
"""


class RecordedStates:
    def __init__(
        self, client: Client, present: Mapping[str, EntityState], with_attributes: Collection[str]
    ) -> None:
        """`present` is what the stream began with, just now."""
        self.last_change = max((state.time for state in present.values()), default=client.time())
        self.until = max(client.time(), self.last_change)
        self._client = client
        self._present = dict(present)
        self._with_attributes = with_attributes

    async def wait_for_commit(self, since: float) -> None:
        """The recorder stores states only every few seconds, and may leave an entity out."""
        since = max(since, self.until - _LONGEST_COMMIT_INTERVAL)
        recent = [state for state in self._present.values() if state.time > since + _ROUNDING]
        if not recent:
            return
        entities = [state.entity for state in recent]
        # Opening a stream of the history makes it store them now.
        subscription = await self._client.subscribe(
            "history/stream",
            entity_ids=entities,
            start_time=_iso(self.until - _SHORTEST_SPAN),
            no_attributes=True,
        )
        for _ in range(_COMMIT_POLLS):
            stored = await self._query(entities, since, self.until)
            latest = {state.entity: state.time for state in stored}
            if all(latest.get(state.entity, 0.0) > state.time - _ROUNDING for state in recent):
                break
            await asyncio.sleep(_COMMIT_POLL_SECONDS)
        await self._client.unsubscribe(subscription)

    async def process_id(self) -> str:
        """The API names no process, but how long each integration took to load is as good."""
        return fingerprint(await self._client.call("integration/setup_info"))

    async def starts(self, after: float) -> list[float]:
        """When Home Assistant has started since then. Only an entity that we do not read can tell.

        The oldest state is from the latest start. At each earlier one, its entity was recorded
        with a value that it had already.
        """
        oldest = await self._client.render(
            _OLDEST_STATE, tuple[float, str] | None, ours=list(self._present)
        )
        if oldest is None:
            return [after]
        latest, entity = oldest
        if latest <= after:
            return []
        starts = []
        for before, state in pairwise(await self._query([entity], after, latest, True)):
            if state.is_change and state.value == before.value and state.time < latest - _ROUNDING:
                starts.append(state.time)
        return [*starts, latest]

    async def standing(self, entities: Sequence[str], time: float) -> list[EntityState]:
        """Each entity's state at that time. Where that is not known, it counts as unavailable."""
        moment = time + _ROUNDING
        states = {entity: EntityState.gone(entity, time) for entity in entities}
        candidates = await self._query(entities, moment, moment, with_standing=True)
        candidates += [self._present[entity] for entity in entities if entity in self._present]
        for state in candidates:
            if state.time <= moment:
                states[state.entity] = state
        return list(states.values())

    async def between(
        self, entities: Sequence[str], after: float, before: float = math.inf
    ) -> AsyncIterator[list[EntityState]]:
        """The states in that time, in order, and some thousands at once."""
        start = after + _ROUNDING
        last = min(before - _ROUNDING, self.until + _ROUNDING)
        span = _FIRST_SPAN
        while start < last:
            end = min(start + span, last)
            states = await self._query(entities, start, end)
            # The recorder may lack the present ones, and has some that the stream will bring.
            states = [state for state in states if state.time < self._takes_over(state.entity)]
            states += [self._present[entity] for entity in entities if entity in self._present]
            states = [state for state in states if start < state.time <= end]
            if states:
                yield sorted(states, key=attrgetter("time"))
            span *= min(_STATES_A_QUERY / (len(states) + 1), 2.0)
            span = min(max(span, _SHORTEST_SPAN), _LONGEST_SPAN)
            start = end

    def _takes_over(self, entity: str) -> float:
        """The time from which the stream has the entity's states."""
        present = self._present.get(entity)
        if present is None:
            return self.until
        return present.time - _ROUNDING

    async def _query(
        self, entities: Sequence[str], start: float, end: float, with_standing: bool = False
    ) -> list[EntityState]:
        """A little more than was asked for. Each entity's states are in order."""
        states: list[EntityState] = []
        # Attributes would be most of the answer, so they are asked for only where they are read.
        detailed = [entity for entity in entities if entity in self._with_attributes]
        plain = [entity for entity in entities if entity not in self._with_attributes]
        for alike, with_attributes in ((plain, False), (detailed, True)):
            if not alike:
                continue
            answer = await self._client.call(
                "history/history_during_period",
                dict[str, list[Compressed]],
                entity_ids=alike,
                start_time=_iso(start - _OVERLAP),
                end_time=_iso(end + _OVERLAP),
                include_start_time_state=with_standing,
                significant_changes_only=False,
                no_attributes=not with_attributes,
            )
            for entity, rows in answer.items():
                states += [row.state_of(entity) for row in rows]
        return states


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat()
