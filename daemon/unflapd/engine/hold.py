"""A room is *held* while somebody who was seen in it cannot have left. Off readings then wait.

Sensors miss a person who sits still, but hardly one who leaves. So a room is held from its last
sign of anyone until a way out shows movement, or at most for `hold_for`. There are two kinds:

    a door    Somebody was seen after it closed, so they are inside until it moves.
    a house   Nobody leaves a room without turning up in another, or at the front door.

A hold is not stored. It follows from the inputs' `Sightings`, and is worked out whenever the room
would begin to clear. Each room has its own clock, so moments are converted by their `ahead`.
"""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

from unflapd.config.duration import say_duration
from unflapd.engine.events import LIVE
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import TimedInput
from unflapd.engine.sightings import Sighting, Sightings

# After a door has closed, a sensor may still turn on, or stay on, for somebody who has just left.
_MAY_TURN_ON = 30.0
_MAY_STAY_ON = 240.0
_DOOR_LIMIT = 86400.0

_HOUSE_LIMIT = 3600.0
_LONGEST_STAY = 12 * 3600.0
_STAY_MARGIN = 1.25
_KEPT_STAYS = 8


class Room(Protocol):
    name: str
    feeds: list[Feed]
    inputs: list[TimedInput]
    online: bool | None
    ahead: float

    @property
    def is_occupied(self) -> bool: ...

    @property
    def is_behind(self) -> bool: ...


class Held(NamedTuple):
    """A hold, which may be over."""

    by: Literal["door", "house"]
    since: float  # the last sign of anyone
    until: float
    seen_in: str = ""  # the room whose movement ends it, unless its time runs out first


House: TypeAlias = dict[str, "Hold"]  # by the names of its rooms


@dataclass(slots=True, eq=False)
class Hold:
    room: Room
    house: House | None = None
    # Still spells of over an hour that ended with movement here again, by their beginnings.
    stays: dict[int, int] = field(default_factory=dict)

    def watch(self, now: float) -> bool:
        """Follow the inputs. Returns whether one has begun or ceased to see somebody."""
        has_news = False
        for input in self.room.inputs:
            if input.feed.is_condition:
                continue
            if input.sightings is None:
                input.sightings = Sightings()
            saw = input.sightings.began is not None
            sees = input.health is LIVE and input.says_on
            if sees:
                self._see(input, input.sightings, now)
            else:
                self._see_nobody(input, input.sightings, now)
            if sees != saw:
                has_news = True
        return has_news

    def _see(self, input: TimedInput, sightings: Sightings, now: float) -> None:
        if sightings.began is None:
            self._note_stay(now)
            if input.outage:
                sightings.is_whole = False
            sightings.counts_from = input.since
            if self.room.is_occupied and not input.feed.pulses and input.feed.source.can_start:
                sightings.counts_from += input.delays.on_after
        sightings.began = input.since

    def _see_nobody(self, input: TimedInput, sightings: Sightings, now: float) -> None:
        # What has not even made the room active was no person.
        was_person = self.room.is_occupied and sightings.counts_from <= now
        if sightings.began is not None and was_person:
            if input.health is not LIVE or input.outage:
                sightings.is_whole = False
            sightings.end(sightings.began, now)
        sightings.began = None
        sightings.is_whole = input.health is LIVE

    def find(self, now: float) -> Held | None:
        """The hold that lasts longest."""
        if self.limit == 0:
            return None
        holds = filter(None, (self._by_door(now), self._by_house(now)))
        return max(holds, key=lambda held: held.until, default=None)

    @property
    def limit(self) -> float | None:
        """The `hold_for` that the user has set. At 0 the room is a way out of its house."""
        limits = []
        for feed in self.room.feeds:
            if feed.source.hold_for is not None:
                limits.append(feed.source.hold_for)
        return min(limits, default=None)

    def describe(self, input: TimedInput) -> list[str]:
        """What has been learnt, in sentences."""
        sentences: list[str] = []
        if self.limit == 0:
            return sentences
        if self.house and input.sightings and input.sightings.lengths and not input.feed.pulses:
            linger = say_duration(input.sightings.linger)
            sensor = input.name if len(self.room.inputs) > 1 else "Its sensor"
            sentences.append(f"{sensor} stays on for {linger} after a movement.")
        if input is self.room.inputs[0] and self.limit is None and len(self.stays) > 1:
            limit = say_duration(self.house_limit)
            sentences.append(f"People keep still in this room, so it is held for up to {limit}.")
        return sentences

    def relearn(self) -> None:
        self.stays = {}
        for sightings in self._sightings_of_people():
            sightings.lengths = []

    # A door.

    def _by_door(self, now: float) -> Held | None:
        doors = [input for input in self.room.inputs if input.feed.is_door]
        if not doors or not all(door.counts and door.side == 0 for door in doors):
            return None
        closed = max(door.since for door in doors)
        last_sign = -math.inf
        for input in self.room.inputs:
            if input.feed.is_door or input.sightings is None:
                continue
            sighting = input.sightings.latest(now)
            if sighting and _shows_somebody_inside(sighting, closed):
                last_sign = max(last_sign, sighting.ended)
        if last_sign == -math.inf:
            return None
        return Held("door", last_sign, last_sign + (self.limit or _DOOR_LIMIT))

    # A house.

    def _by_house(self, now: float) -> Held | None:
        if self.house is None:
            return None
        moved = self._last_movement(now)
        if moved == -math.inf:
            return None
        expires = moved + self.house_limit
        seen_at, seen_in = self._seen_elsewhere(self.house, moved)
        if seen_at <= expires:
            return Held("house", moved, seen_at, seen_in)
        return Held("house", moved, expires)

    @property
    def house_limit(self) -> float:
        """People who sleep or watch a film do so again. One long stay may have been two ghosts."""
        if self.limit is not None:
            return self.limit
        if len(self.stays) < 2:
            return _HOUSE_LIMIT
        second_longest = sorted(self.stays.values())[-2]
        return min(_STAY_MARGIN * second_longest, _LONGEST_STAY)

    def _note_stay(self, now: float) -> None:
        """Without a front door, a long stay in the hall is somebody who has been out."""
        if self.house is None:
            return
        moved = self._last_movement(now)
        if not _HOUSE_LIMIT < now - moved < math.inf:
            return
        has_front_door = any(hold.limit == 0 and hold.room.online for hold in self.house.values())
        seen_at, _ = self._seen_elsewhere(self.house, moved)
        if has_front_door and seen_at > now:
            self.stays[round(moved)] = round(now - moved)
        if len(self.stays) > _KEPT_STAYS:
            del self.stays[min(self.stays)]

    def _last_movement(self, now: float) -> float:
        movements = [sightings.last_movement(now) for sightings in self._sightings_of_people()]
        return max(movements, default=-math.inf)

    def _seen_elsewhere(self, house: House, moved: float) -> tuple[float, str]:
        """When and where another room first shows a later movement, as things stand."""
        first = math.inf, ""
        onset = -math.inf
        for sightings in self._sightings_of_people():
            if sightings.last:
                onset = max(onset, sightings.last.began)
        for other in house.values():
            if other is self or other.room.is_behind:
                continue
            shift = other.room.ahead - self.room.ahead
            for sightings in other._sightings_of_people():
                if other.limit == 0:
                    seen_at = sightings.shows_exit(moved + shift, onset + shift) - shift
                else:
                    seen_at = sightings.shows_movement(moved + shift, onset + shift) - shift
                # A sighting that is going on counts only once it has made its room active.
                if seen_at == -math.inf or other.room.is_occupied:
                    first = min(first, (seen_at, other.room.name))
        return first

    def _sightings_of_people(self) -> list[Sightings]:
        """An input that only keeps a room, such as a television, is on with nobody near it."""
        sightings = []
        for input in self.room.inputs:
            if input.sightings and input.feed.source.can_start:
                sightings.append(input.sightings)
        return sightings


def _shows_somebody_inside(sighting: Sighting, door_closed: float) -> bool:
    turned_on_later = sighting.began > door_closed + _MAY_TURN_ON
    stayed_on = sighting.ended >= door_closed + _MAY_STAY_ON
    return turned_on_later or stayed_on
