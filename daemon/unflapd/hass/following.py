"""Keeps a connection to Home Assistant, and keeps the engine in step with its entities.

Each connection begins by catching up. So whatever goes wrong, the remedy is a new one: after a lost
connection, after a stall of `_OUT_OF_STEP` seconds, and after either clock has been set.

Without a connection, time stands still for the regions that read only entities, since the recorder
will say what they have missed. A region that also reads a topic cannot wait. It goes on, and takes
the entities' states afterwards.
"""

import asyncio
import time
from collections.abc import Sequence

from unflap import InputError
from unflapd.config import Hass
from unflapd.hass.bookmark import Bookmark
from unflapd.hass.catching_up import WEEK, CatchUp, RegionGroup, introduce, take_outage, take_week
from unflapd.hass.client import Client, CommandRefusedError, HassError, TokenRefusedError, connect
from unflapd.hass.messages import Translator
from unflapd.hass.player import Dated, Player
from unflapd.hass.recorded import RecordedStates
from unflapd.hass.states import EntityState, StateStream
from unflapd.mqtt.client import Backoff
from unflapd.runtime.loop import race
from unflapd.runtime.processor import Processor
from unflapd.text.logs import log

_STEP = 1.0  # seconds that the regions may fall behind, while the engine's clock stands still
_OUT_OF_STEP = 5.0
_LONGEST_RETRY = 5.0
# Home Assistant can ban an address for failed logins, and shows its owner each of them.
_REFUSED_RETRY = 300.0


class _OutOfStepError(Exception):
    """States have come late, as after a stall, or one of the two clocks has been set."""


class Follower:
    def __init__(self, processor: Processor, settings: Hass, bookmark: Bookmark) -> None:
        self._processor = processor
        self._settings = settings
        self._bookmark = bookmark
        self._sources = processor.engine.config.sources
        self._entities = processor.engine.config.entities
        self._player = Player(processor)
        self._translator = Translator(self._sources)
        self._stream: StateStream | None = None  # once it has caught up
        self._arrived: list[tuple[EntityState, float]] = []  # each with the system's time
        self._origin = 0.0  # the monotonic time at which the engine's clock would have been 0
        self._warned: set[object] = set()
        processor.quiet = set(bookmark.starts.in_week)
        processor.in_past = set(bookmark.only_entities())
        processor.on_batch.append(self._deliver)
        self._wait()

    def detach(self) -> None:
        self._processor.quiet = set()
        self._processor.on_batch.remove(self._deliver)
        self._processor.faults = []

    def repeat(self) -> None:
        """The engine has dropped some readings, and an entity may not change again for days."""
        self._translator.forget()
        if self._stream:
            self._deliver()
            for state in self._stream.present.values():
                self._player.say(self._translator.standing(state))

    async def run(self) -> None:
        """Until it is cancelled."""
        backoff = Backoff()
        while True:
            began = time.monotonic()
            try:
                await self._follow_one_connection()
            except _OutOfStepError:
                log.warning("out of step with Home Assistant; catching up")
                self._drop_stream()
                await asyncio.sleep(_STEP)
            except Exception as error:
                lasted = time.monotonic() - began if self._stream else 0.0
                self._lose(error)
                delay = min(backoff.delay(lasted), _LONGEST_RETRY)
                if isinstance(error, TokenRefusedError):
                    delay = _REFUSED_RETRY
                await asyncio.sleep(delay)

    async def _follow_one_connection(self) -> None:
        async with connect(self._settings) as client:
            has_recorder = await self._has_recorder(client)
            await client.compare_clocks()
            stream = await StateStream.open(client, self._entities)
            self._translator.learn_units(stream.present.values())
            try:
                await self._catch_up(client, stream, has_recorder)
            except CommandRefusedError as error:  # a broken recorder must not keep the present away
                log.error("going on without Home Assistant's history", reason=str(error))
                await self._catch_up(client, stream, has_recorder=False)
            self._stream = stream
            self._processor.reach_present()
            self._report_missing(stream)
            self._warn_of_attributes(stream)
            log.info("following Home Assistant", entities=len(stream.present))
            await race(self._keep_stepping(), self._listen(client, stream))

    async def _has_recorder(self, client: Client) -> bool:
        about = await client.call("get_config")
        # While it starts, its recorder stores nothing, and it lacks some entities and their units.
        if about["state"] != "RUNNING":
            raise HassError("Home Assistant is still starting")
        if "history" in about["components"]:
            return True
        self._warn_once(
            "Home Assistant has no history, so an outage loses what happens in it; "
            "add `history:` to its configuration.yaml"
        )
        return False

    # Catching up.

    async def _catch_up(self, client: Client, stream: StateStream, has_recorder: bool) -> None:
        recorded = RecordedStates(client, stream.present, self._translator.with_attributes)
        if has_recorder:
            self._choose_week(recorded.until - WEEK)
        self._wait()
        await self._take_outage(client, stream, recorded, has_recorder)
        if self._bookmark.starts.in_week:
            await self._take_week(client, stream, recorded, has_recorder)
        await self._reach_present(client, stream)

    async def _take_outage(
        self, client: Client, stream: StateStream, recorded: RecordedStates, has_recorder: bool
    ) -> None:
        bookmark = self._bookmark
        starts = bookmark.starts
        process = ""
        if has_recorder:
            process = await recorded.process_id()
            await recorded.wait_for_commit(0.0 if starts.in_week else bookmark.seen)

        present = recorded.until - client.skew
        if not (has_recorder and starts.entities) or bookmark.counted > present:
            bookmark.count(present)
        catch_up = self._new_catch_up(client.skew)
        if has_recorder and starts.entities:
            await take_outage(catch_up, recorded, bookmark, process)
        elif starts.entities:  # all that is started of the outage is how it has ended
            changes = [state for state in stream.present.values() if state.time > bookmark.seen]
            catch_up.take([state._replace(time=recorded.until) for state in changes])
        self._end_catch_up(catch_up, stream, recorded.until, self._entities)

        bookmark.seen = recorded.last_change
        bookmark.count(catch_up.reached)
        starts.entities = self._entities
        starts.regions = [region for region in bookmark.regions if region not in starts.in_week]
        starts.process = process
        bookmark.save_starts()
        if catch_up.count:
            log.info("caught up with Home Assistant", states=catch_up.count)

    def _choose_week(self, since: float) -> None:
        """Regions that are new, and have no input on MQTT, of which no past is started."""
        starts = self._bookmark.starts
        started = {*starts.regions, *starts.in_week, *self._processor.engine.regions}
        if not starts.in_week:
            starts.week_seen = since
        starts.in_week += [name for name in self._bookmark.only_entities() if name not in started]
        self._processor.quiet = set(starts.in_week)
        self._bookmark.save_starts()

    async def _take_week(
        self, client: Client, stream: StateStream, recorded: RecordedStates, has_recorder: bool
    ) -> None:
        starts = self._bookmark.starts
        group = self._group(starts.in_week, starts.week_seen - client.skew)
        entities = sorted(group.entities)
        translator = Translator(self._sources)
        translator.learn_units(stream.present.values())
        catch_up = CatchUp(self._player, translator, [group], client.skew)
        if has_recorder:
            await take_week(catch_up, recorded, self._bookmark, entities)
        self._end_catch_up(catch_up, stream, recorded.until, entities)
        starts.regions = self._bookmark.regions
        starts.in_week = []
        self._bookmark.save_starts()
        introduce(self._processor, group.regions, catch_up.last_alerts)
        log.info("took the last week", regions=len(group.regions), states=catch_up.count)

    def _end_catch_up(
        self, catch_up: CatchUp, stream: StateStream, until: float, entities: Sequence[str]
    ) -> None:
        catch_up.reach(until)
        present = stream.present
        catch_up.stand(
            [present.get(entity) or EntityState.gone(entity, until) for entity in entities]
        )

    async def _reach_present(self, client: Client, stream: StateStream) -> None:
        """Take what has happened while catching up, and let the regions' time run."""
        states = await stream.so_far()
        catch_up = self._new_catch_up(client.skew)
        catch_up.take(states)
        catch_up.reach(client.time())
        self._player.freeze(())
        self._origin = time.monotonic() - self._processor.uptime.clock
        if states:
            self._bookmark.seen = states[-1].time
        self._bookmark.count(catch_up.reached)

    def _wait(self) -> None:
        """Let time stand still for the regions that can wait, until they hear what has happened."""
        waiting, _ = self._bookmark.split()
        self._player.freeze([*waiting, *self._bookmark.starts.in_week])

    def _new_catch_up(self, skew: float) -> CatchUp:
        """From where the regions stand. For those that have gone on, no time may count twice."""
        bookmark = self._bookmark
        waiting, going_on = bookmark.split()
        groups = [
            self._group(waiting, bookmark.counted),
            self._group(going_on, min(bookmark.counted + bookmark.ran_since, time.time())),
        ]
        return CatchUp(self._player, self._translator, groups, skew)

    def _group(self, regions: Sequence[str], reached: float) -> RegionGroup:
        wanted = set(regions)
        entities = set()
        for source in self._sources:
            if source.entity and not wanted.isdisjoint(source.regions({})):
                entities.add(source.entity)
        return RegionGroup(regions, entities, reached)

    # The present.

    async def _listen(self, client: Client, stream: StateStream) -> None:
        while True:
            states = await stream.next()
            if any(abs(client.time() - state.time) > _OUT_OF_STEP for state in states):
                raise _OutOfStepError
            self._translator.learn_units(states)
            self._arrived += [(state, time.time()) for state in states]
            self._processor.wake()
            if len(stream.present) + len(self._processor.faults) != len(self._entities):
                self._report_missing(stream)

    async def _keep_stepping(self) -> None:
        """Without a broker there are no batches, and the engine's clock stands still."""
        while True:
            await asyncio.sleep(_STEP / 4)
            if self._behind > _OUT_OF_STEP:
                raise _OutOfStepError
            if self._behind > _STEP and self._processor.uptime.stalled(time.monotonic()):
                self._deliver()

    @property
    def _behind(self) -> float:
        """Seconds that have passed, and that the regions have not counted."""
        return time.monotonic() - self._processor.uptime.clock - self._origin

    def _deliver(self) -> None:
        """With each of the daemon's batches, when its clock is fresh."""
        bookmark = self._bookmark
        behind = self._behind
        if self._stream is None or behind > _OUT_OF_STEP:
            return
        now = time.time()
        if not self._arrived and behind <= _STEP and abs(now - bookmark.counted) < _STEP:
            return
        past = []
        for state, arrival in self._arrived:
            past += [Dated(arrival, message) for message in self._translator.change(state)]
            bookmark.seen = state.time
        self._arrived = []
        if behind > _STEP:
            waiting, going_on = bookmark.split()
            self._player.play(waiting + going_on, past, now - behind, now)
            self._origin += behind
        elif past:
            self._player.say([dated.message for dated in past])
        bookmark.count(now)

    # Trouble.

    def _drop_stream(self) -> None:
        self._stream = None
        self._arrived = []
        self._wait()

    def _lose(self, error: Exception) -> None:
        """All entities are a gap, from the time that their regions have reached."""
        self._deliver()
        self._drop_stream()
        if self._bookmark.counted:
            self._new_catch_up(0.0).stand(
                [EntityState.gone(entity, 0.0) for entity in self._entities]
            )
        trouble = str(error)
        if not isinstance(error, InputError):
            trouble = f"unexpected error: {error!r}"
        if self._processor.faults != [trouble]:
            log.error("no Home Assistant; retrying", reason=trouble)
        self._processor.faults = [trouble]

    def _report_missing(self, stream: StateStream) -> None:
        missing = [entity for entity in self._entities if entity not in stream.present]
        self._processor.faults = [f"Home Assistant has no entity {entity}" for entity in missing]
        for entity in missing:
            self._warn_once("Home Assistant has no such entity; waiting for it", entity=entity)

    def _warn_of_attributes(self, stream: StateStream) -> None:
        for entity, name in self._translator.lacking(stream.present):
            has = ", ".join(stream.present[entity].attributes)
            self._warn_once("the entity has no such attribute", entity=entity, field=name, has=has)

    def _warn_once(self, text: str, **details: str) -> None:
        key = text, *details.values()
        if key not in self._warned:
            self._warned.add(key)
            log.warning(text, **details)
