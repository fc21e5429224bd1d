"""What every region has: its inputs, and the state that it has published.

Only regions raise events, and whatever changes a region marks it for the next checkpoint. The
config decides whether it is a `FrameRegion` or a `TimedRegion`, and it stays that. A gap never
ends its sequence: each end would let a change through for half the price.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar

import msgspec
from xxhash import xxh3_64_hexdigest

from unflap.arrays import Box, Floats, Shape
from unflap.evidence import NO_LABEL
from unflap.scorers.base import IDLE
from unflapd.engine import events
from unflapd.engine.context import Context
from unflapd.engine.delivery import Delivery
from unflapd.engine.duplicates import Numbering
from unflapd.engine.events import LIVE
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import Input
from unflapd.engine.trace import Channel, ChannelKind
from unflapd.engine.views import InputView
from unflapd.payloads.messages import UNMARKED, Frames, Mark

OwnInput = TypeVar("OwnInput", bound=Input)

_MUTE_ROUNDING = 0.001  # a mute that has less than this to go is over
_PUBLISHED = (
    "born",
    "frames",
    "online",
    "online_since",
    "state",
    "since",
    "reason",
    "episode",
    "last_alert",
    "muted_until",
)


class Transition(msgspec.Struct, gc=False):
    """A region has been in `state` since `time` and `frame`."""

    state: str
    time: float
    frame: int
    mark: Mark  # of that frame
    decided: float  # the time at which that became certain
    reason: str
    delay: int = 0  # frames until then
    forced: bool = False
    box: Box | None = None
    picture: Floats | None = None


class Region(ABC, Generic[OwnInput]):
    __slots__ = ("context", "feeds", "inputs", "labels", "name", *_PUBLISHED)

    def __init__(self, name: str, feeds: list[Feed], context: Context, clock: float) -> None:
        """`feeds` are the sources that name it outright, or else those that are expected to."""
        self.name = name
        self.feeds = feeds  # those of its inputs join them
        self.context = context
        self.labels = feeds[0].labels
        self.inputs: list[OwnInput] = []
        self.born = clock
        self.frames = 0
        self.online: bool | None = None
        self.online_since = 0.0
        self.state: str | None = None
        self.since = 0.0
        self.reason = ""
        self.episode: str | None = None
        self.last_alert: str | None = None
        self.muted_until: float | None = None

    @property
    def active(self) -> bool:
        """Whether an episode is open."""
        return self.state not in (None, IDLE)

    @property
    def title(self) -> str | None:
        """The `name` that its sources give. Of several, any one could point to the wrong room."""
        names = {feed.source.name for feed in self.feeds if feed.source.name}
        if len(names) != 1:
            return None
        return names.pop()

    @property
    def published_label(self) -> int:
        if self.state not in self.labels:
            return NO_LABEL
        return self.labels.index(self.state)

    @property
    def last_frame(self) -> int:
        """The number of the last frame, or 0 before the first."""
        return max(self.frames - 1, 0)

    @property
    def heard(self) -> float:
        """The clock of its last reading, or else of its beginning."""
        latest = self.born
        for input in self.inputs:
            latest = max(latest, input.liveness.heard or 0.0)
        return latest

    # What differs between counting frames and seconds.

    @abstractmethod
    def new_input(self, feed: Feed, topic: str, zone: int, shape: Shape, clock: float) -> OwnInput:
        """Let an input join."""

    @abstractmethod
    def relies_on(self, input: OwnInput) -> bool:
        """Whether its frames are giving evidence, so that one of another shape is a mistake."""

    @abstractmethod
    def reshape(self, input: OwnInput, shape: Shape) -> None:
        """The input's frames have another size, so its scorer starts again."""

    @abstractmethod
    def take(self, input: OwnInput, delivery: Delivery) -> None:
        """Frames of the input's shape have come."""

    @abstractmethod
    def update(self, time: float, clock: float) -> None:
        """Catch up with the inputs and the clock. Too early, it changes nothing."""

    @abstractmethod
    def relearn(self, time: float, clock: float) -> None:
        """Drop what its inputs have learnt."""

    @abstractmethod
    def restart(self, clock: float) -> None:
        """Drop the evidence so far, and rest on the published state."""

    @abstractmethod
    def release(self, clock: float) -> None:
        """Its decoding is over."""

    def decode_queued(self) -> None:
        """Decode whatever has been left for later, so that events keep their order."""

    def whole_house(self) -> Sequence[Self]:
        """The regions of its house, or else only itself."""
        return [self]

    def leave_house(self) -> None:
        """It has been removed, so no other region may count on it."""

    def explain(self, clock: float) -> str:
        return self.reason

    def why_unready(self) -> str:
        """What keeps it offline although an input is live, if anything does."""
        return ""

    def describe_learnt(self, input: OwnInput) -> list[str]:
        return []

    # What happens to it.

    def hear_of_device(self, input: OwnInput, online: bool, time: float, clock: float) -> None:
        if online:
            input.liveness.come_back(clock, needs_reading=input.feed.reports != "triggers")
        else:
            input.liveness.go_offline(clock)
        input.recheck()
        self.update(time, clock)

    def resume(self, time: float, clock: float, away: float) -> None:
        """The daemon is back, and the clock has stood still for `away` seconds."""
        if self.muted_until is not None:  # a mute ends by the time, which has gone on
            self.update(time, clock)

    def step_time(self, seconds: float) -> None:
        """The system's time has been set. That is no time that has passed."""
        self.decode_queued()
        self.context.unsaved.add(self.name)
        self.since += seconds
        self.online_since += seconds
        if self.muted_until is not None:
            self.muted_until += seconds
            self._emit_state()

    def age(self, seconds: float) -> None:
        """Put its past earlier on the clock. A rewind is no silence of an input on MQTT."""
        self.context.unsaved.add(self.name)
        self.born -= seconds
        for input in self.inputs:
            if input.feed.source.entity:
                input.liveness.age(seconds)
                input.check_at -= seconds

    def mute(self, until: float | None, time: float, clock: float) -> None:
        self.decode_queued()
        self.muted_until = until
        self._emit_state()
        self.update(time, clock)

    def adopt(
        self, state: str, since: float, episode: str | None, time: float, clock: float
    ) -> None:
        """Subscribers know it in this state, so that is the one to go on from."""
        self.decode_queued()
        is_other_state = state != self.state
        self.state = state
        self.since = since
        self.episode = episode or self.episode
        if is_other_state:
            self.reason = ""
            self.restart(clock)
            for input in self.inputs:
                input.liveness.drop_reading()  # it is as old as the state that the region had
                input.recheck()
        self.update(time, clock)

    def take_over(self, other: "Region[Any]", clock: float) -> None:
        """Go on from what another region of this name has published."""
        for attribute in _PUBLISHED:
            setattr(self, attribute, getattr(other, attribute))
        self.restart(clock)

    def recover(self, error: Exception, time: float, clock: float) -> None:
        """After an unexpected error: report it, and go on from the published state."""
        topic = self.inputs[0].topic if self.inputs else ""
        self.context.reject(topic, self.name, time, error)
        self.context.unsaved.add(self.name)
        self.restart(clock)

    def close(self, time: float, clock: float, reason: str) -> None:
        """It is being forgotten. Whoever opened an incident for it needs to close that."""
        self.release(clock)
        if self.active:
            self.announce(Transition(IDLE, time, self.last_frame, UNMARKED, time, reason))
        self.emit(events.Forgotten(self.name, time))
        self.context.unsaved.add(self.name)

    # For its subclasses.

    def _join(self, input: OwnInput) -> None:
        self.inputs.append(input)
        input.liveness.stale_after = input.feed.source.stale_after
        if input.feed not in self.feeds:
            self.feeds = [*self.feeds, input.feed]  # the old list may be the registry's

    def _check(self, time: float, clock: float) -> float:
        """Look at the inputs' health and at the mute. Returns when to look again."""
        self.context.unsaved.add(self.name)
        online = False
        check_at = math.inf
        for input in self.inputs:
            if input.check_at <= clock:
                input.check(clock)
            if input.health is LIVE:
                online = True
            if input.check_at < check_at:
                check_at = input.check_at
        if online and self.why_unready():
            online = False
        if online is not self.online:
            self.decode_queued()
            self.online = online
            self.online_since = time
            self.emit(self._availability(clock))

        if self.muted_until is None:
            return check_at
        if self.muted_until - time > _MUTE_ROUNDING:
            return min(check_at, clock + self.muted_until - time)
        self.decode_queued()
        self.muted_until = None
        self._emit_state()
        return check_at

    def _without_duplicates(self, input: OwnInput, frames: Frames, marks: list[Mark]) -> Frames:
        """Also reports the frames that `seq` shows to have been lost."""
        stats = self.context.stats
        if input.numbering is None:
            if all(mark.seq is None for mark in marks):
                return frames
            input.numbering = Numbering()
        new_places = input.numbering.new_frames(frames, marks)
        new_marks = [marks[place] for place in new_places]
        for mark in new_marks:
            lost = input.numbering.count_skipped(mark.seq)
            if lost:
                stats.gaps += 1
                self.emit(events.FramesLost(self.name, lost))
        if len(new_marks) == len(marks):
            return frames
        stats.duplicates += len(marks) - len(new_marks)
        return Frames(frames.values[new_places], new_marks, frames.on_off, jpeg=frames.jpeg)

    def _channel(self, input: OwnInput, topic: str, timed: bool) -> Channel:
        """The series of the trace that the input's readings on this topic go to."""
        if input.channel is not None and input.channel.topic == topic:
            return input.channel
        feed = input.feed
        kind: ChannelKind
        if not feed.reads_scores:
            kind = "evidence"
        elif input.shape:
            kind = "label"
        else:
            kind = "number"
        input.channel = Channel(
            self.name, kind, self.labels, timed, topic, feed.selector, feed.scoring, input.shape
        )
        return input.channel

    # Events.

    def emit(self, event: events.Event) -> None:
        self.context.events.append(event)

    def announce(self, transition: Transition) -> None:
        """Publish a new state. Only a first state that is idle comes without an alert."""
        if self.state is not None or transition.state != IDLE:
            self._raise_alert(transition)
        self.state = transition.state
        self.since = transition.time
        self.reason = transition.reason
        self._emit_state()

    def _raise_alert(self, transition: Transition) -> None:
        state = transition.state
        decided = transition.decided
        # Nobody sees an alert before it is stored, so its id need not survive decoding again.
        # With the time in it, it is new even after a backup has been restored.
        digest = xxh3_64_hexdigest(f"{decided:.3f} {state} {self.name}".encode())
        alert_id = f"{digest}-{transition.frame}"
        self.last_alert = alert_id
        if state != IDLE or self.episode is None:
            self.episode = alert_id
        lasted = None
        if self.state is not None:
            lasted = max(transition.time - self.since, 0.0)
        self.context.stats.count_alert(state == IDLE, decided - transition.time)
        alert = events.Alert(
            id=alert_id,
            episode=self.episode,
            region=self.name,
            state=state,
            previous=self.state,
            frame=transition.frame,
            mark=transition.mark,
            time=transition.time,
            delay=transition.delay,
            forced=transition.forced,
            box=transition.box,
            decided=decided,
            lasted=lasted,
            reason=transition.reason,
            muted=self.muted_until is not None and decided < self.muted_until,
            picture=transition.picture,
        )
        self.emit(alert)

    def _emit_state(self) -> None:
        if self.state is not None:
            self.emit(self._state_event(self.state))

    # How it stands.

    def current(self, clock: float) -> list[events.Event]:
        """The events that would tell a newcomer all about it."""
        standing: list[events.Event] = [self.appearance(), self._availability(clock)]
        if self.state is not None:
            standing.append(self._state_event(self.state))
        return standing

    def appearance(self) -> events.Appeared:
        device_class = None
        learns = False
        for feed in self.feeds:
            device_class = device_class or feed.source.device_class
            learns = learns or feed.learns
        return events.Appeared(self.name, self.labels, self.title, device_class, learns)

    def input_healths(self) -> dict[str, events.Health]:
        """By name. Unlike `view_inputs`, it puts nothing into words."""
        return {input.name: input.health for input in self.inputs}

    def view_inputs(self, clock: float) -> list[InputView]:
        return [self._view_input(input, clock) for input in self.inputs]

    def _view_input(self, input: OwnInput, clock: float) -> InputView:
        return InputView(
            name=input.name,
            topic=input.topic,
            feed=input.feed,
            zone=input.zone,
            shape=input.shape,
            heard=input.liveness.heard,
            health=input.health,
            reason=input.why_not_live(clock),
            learnt=self.describe_learnt(input),
        )

    def _availability(self, clock: float) -> events.Availability:
        if self.online:
            return events.Availability(self.name, True, self.online_since)
        reason = self.why_unready()
        if not reason and len(self.inputs) == 1:
            reason = self.inputs[0].why_not_live(clock)
        return events.Availability(self.name, False, self.online_since, reason)

    def _state_event(self, state: str) -> events.State:
        return events.State(
            self.name, state, self.since, self.episode, self.reason, self.muted_until
        )
