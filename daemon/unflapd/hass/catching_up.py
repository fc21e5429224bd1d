"""From a new connection to the present: the outage, and then the first week of new regions.

A region that has counted time before is taken through what it has missed, and its alerts go out
late, with their own times. A new one is taken through the last week in silence, so that it has
learnt something by the present. The outage comes first, as its alerts are the urgent ones.

Both are played in slices, between which the daemon goes on with its other work.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from unflap.scorers.base import IDLE
from unflapd.engine import Alert, Event, State
from unflapd.hass.bookmark import Bookmark
from unflapd.hass.messages import Translator
from unflapd.hass.player import Dated, Player
from unflapd.hass.recorded import RecordedStates
from unflapd.hass.states import EntityState
from unflapd.runtime.processor import Processor

WEEK = 7 * 86400.0
_LONGEST_OUTAGE = 30 * 86400.0
_STATES_A_SLICE = 250  # an alert from MQTT may wait for a few slices
_BETWEEN_SLICES = 0.002  # seconds
_SAME_TIME = 1e-5  # seconds


@dataclass
class RegionGroup:
    """Regions that have counted the same time."""

    regions: Sequence[str]
    entities: Collection[str]  # that they read
    reached: float  # by the system's clock


class CatchUp:
    """Takes some regions through states at their own times."""

    def __init__(
        self, player: Player, translator: Translator, groups: Sequence[RegionGroup], skew: float
    ) -> None:
        """`skew` is how far Home Assistant's clock is ahead of the system's."""
        self.count = 0  # of states
        self.last_alerts: dict[str, Alert] = {}
        self._player = player
        self._translator = translator
        self._groups = groups
        self._skew = skew

    @property
    def reached(self) -> float:
        """By all groups."""
        return min(group.reached for group in self._groups)

    def stand(self, states: Sequence[EntityState]) -> None:
        """Say how the entities stand at the time that has been reached."""
        translated = [(state, self._translator.standing(state)) for state in states]
        for group in self._groups:
            time = group.reached
            past = []
            for state, messages in translated:
                if state.entity in group.entities:
                    past += [Dated(time, message) for message in messages]
            if past:
                self._play(group, past, time, time)

    def take(self, states: Sequence[EntityState]) -> None:
        """If the first is from before the time that has been reached, their spacing still holds."""
        self.count += len(states)
        translated = [(state, self._translator.change(state)) for state in states]
        for group in self._groups:
            past = []
            for state, messages in translated:
                if state.entity in group.entities:
                    for message in messages:
                        past.append(Dated(state.time - self._skew, message))
            if past:
                self._play(group, past, min(group.reached, past[0].time), past[-1].time)
        if states:
            self.reach(states[-1].time)

    async def take_slowly(
        self, states: Sequence[EntityState], note: Callable[[float], None]
    ) -> None:
        """`note` hears the time of the last state so far, before anything can be committed."""
        start = 0
        while start < len(states):
            stop = min(start + _STATES_A_SLICE, len(states))
            while stop < len(states) and states[stop].time - states[stop - 1].time < _SAME_TIME:
                stop += 1  # a time must say which of them have been taken
            self.take(states[start:stop])
            note(states[stop - 1].time)
            start = stop
            await asyncio.sleep(_BETWEEN_SLICES)

    def reach(self, time: float) -> None:
        """Nothing more has happened until then, by Home Assistant's clock."""
        for group in self._groups:
            if group.reached < time - self._skew:
                self._play(group, [], group.reached, time - self._skew)

    def _play(self, group: RegionGroup, past: Sequence[Dated], since: float, until: float) -> None:
        if group.regions:
            for event in self._player.play(group.regions, past, since, until):
                if type(event) is Alert:
                    self.last_alerts[event.region] = event
        group.reached = until


async def take_outage(
    catch_up: CatchUp, recorded: RecordedStates, bookmark: Bookmark, process: str
) -> None:
    """All that has happened since the last state."""
    entities = bookmark.starts.entities
    seen = max(bookmark.seen, recorded.until - _LONGEST_OUTAGE)

    def note(time: float) -> None:
        bookmark.seen = time
        bookmark.count(catch_up.reached)

    standing = await recorded.standing(entities, seen)
    if process != bookmark.starts.process:
        for started in await recorded.starts(seen):
            async for states in recorded.between(entities, seen, started):
                catch_up.stand(standing)
                standing = []
                await catch_up.take_slowly(states, note)
            # Nothing is known of the time from its last state to its new start.
            standing = [EntityState.gone(entity, started) for entity in entities]
            seen = max(seen, started - _SAME_TIME)
    catch_up.stand(standing)
    async for states in recorded.between(entities, seen):
        await catch_up.take_slowly(states, note)


async def take_week(
    catch_up: CatchUp, recorded: RecordedStates, bookmark: Bookmark, entities: Sequence[str]
) -> None:
    """The first week of new regions, or what a stop has left of it."""
    starts = bookmark.starts

    def note(time: float) -> None:
        starts.week_seen = time
        bookmark.save_starts()

    catch_up.stand(await recorded.standing(entities, starts.week_seen))
    async for states in recorded.between(entities, starts.week_seen):
        await catch_up.take_slowly(states, note)


def introduce(processor: Processor, regions: Sequence[str], alerts: dict[str, Alert]) -> None:
    """Say how regions stand after their week.

    An episode that is still open is the present, and its alert goes out unless subscribers have it.
    """
    processor.quiet = set()
    wanted = set(regions)
    events: list[Event] = []
    for standing in processor.engine.current():
        for event in standing:
            region = getattr(event, "region", "")
            if region not in wanted:
                break
            if type(event) is State and event.state != IDLE and region in alerts:
                retained = processor.postponed.get(region)
                if retained is None or retained.state != event.state:
                    events.append(alerts[region])
            events.append(event)
    processor.announce(events)
