"""From a new connection to the present: the outage, and then the first week of new regions.

Both are played in slices, between which the daemon goes on with its other work.
"""

import asyncio
from collections.abc import Callable, Sequence

from unflap.scorers.base import IDLE
from unflapd.engine import Alert, Event
from unflapd.engine import State as Published
from unflapd.hass.messages import Translator
from unflapd.hass.player import Dated, Player
from unflapd.hass.progress import Progress
from unflapd.hass.recorded import Recorded
from unflapd.hass.states import State
from unflapd.runtime.processor import Processor

WEEK = 7 * 86400.0
_LONGEST_OUTAGE = 30 * 86400.0
_STATES_A_SLICE = 250  # an alert from MQTT may wait for a few slices
_BREATH = 0.002  # seconds between slices


class Journey:
    """Takes some regions through states at their own times."""

    def __init__(
        self,
        player: Player,
        translator: Translator,
        regions: Sequence[str],
        reached: float,
        skew: float,
    ) -> None:
        """`skew` is how far Home Assistant's clock is ahead of the system's."""
        self.reached = reached  # by the system's clock
        self.count = 0  # of states
        self.last_alerts: dict[str, Alert] = {}
        self._player = player
        self._translator = translator
        self._regions = regions
        self._skew = skew

    def stand(self, states: Sequence[State]) -> None:
        """Say how the entities stand at the time that has been reached."""
        past = []
        for state in states:
            past += [Dated(self.reached, said) for said in self._translator.standing(state)]
        if past:
            self._play(past, self.reached, self.reached)

    def take(self, states: Sequence[State]) -> None:
        """If the first is from before the time that has been reached, their spacing still holds."""
        past = []
        for state in states:
            time = state.time - self._skew
            past += [Dated(time, said) for said in self._translator.change(state)]
        self.count += len(states)
        if past:
            self._play(past, min(self.reached, past[0].time), past[-1].time)

    async def take_slowly(self, states: Sequence[State], note: Callable[[float], None]) -> None:
        """`note` hears the time of the last state so far, before anything can be committed."""
        start = 0
        while start < len(states):
            stop = min(start + _STATES_A_SLICE, len(states))
            while stop < len(states) and states[stop].time - states[stop - 1].time < 1e-5:
                stop += 1  # a time must say which of them have been taken
            self.take(states[start:stop])
            note(states[stop - 1].time)
            start = stop
            await asyncio.sleep(_BREATH)

    def reach(self, time: float) -> None:
        """Nothing more has happened until then, by Home Assistant's clock."""
        self._play([], self.reached, max(self.reached, time - self._skew))

    def _play(self, past: Sequence[Dated], since: float, until: float) -> None:
        for event in self._player.play(self._regions, past, since, until):
            if type(event) is Alert:
                self.last_alerts[event.region] = event
        self.reached = until


async def take_outage(
    journey: Journey, recorded: Recorded, progress: Progress, process: str
) -> None:
    """All that has happened since the last state."""
    entities = progress.starts.entities
    seen = max(progress.seen, recorded.until - _LONGEST_OUTAGE)

    def note(time: float) -> None:
        progress.seen = time
        progress.counted = journey.reached
        progress.save()

    standing = await recorded.standing(entities, seen)
    if process != progress.starts.process:
        started = await recorded.started()
        if started is None or started > seen:
            # Nothing is known of the time from its last state to its new start.
            started = started or seen
            async for states in recorded.between(entities, seen, started):
                journey.stand(standing)
                standing = []
                await journey.take_slowly(states, note)
            standing = [State.gone(entity, started) for entity in entities]
            seen = max(seen, started - 1e-5)
    journey.stand(standing)
    async for states in recorded.between(entities, seen):
        await journey.take_slowly(states, note)


async def take_week(
    journey: Journey, recorded: Recorded, progress: Progress, entities: Sequence[str]
) -> None:
    """Or what is left of it."""
    starts = progress.starts

    def note(time: float) -> None:
        starts.week_seen = time
        progress.save_starts()

    journey.stand(await recorded.standing(entities, starts.week_seen))
    async for states in recorded.between(entities, starts.week_seen):
        await journey.take_slowly(states, note)


def introduce(processor: Processor, regions: Sequence[str], alerts: dict[str, Alert]) -> None:
    """Say how regions stand after their week. An episode that is still open is the present."""
    processor.quiet = set()
    wanted = set(regions)
    events: list[Event] = []
    for standing in processor.engine.current():
        for event in standing:
            region = getattr(event, "region", "")
            if region not in wanted:
                break
            if type(event) is Published and event.state != IDLE and region in alerts:
                events.append(alerts[region])
            events.append(event)
    processor.announce(events)
