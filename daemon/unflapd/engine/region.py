"""What every region has: its inputs, and the state that it has published.

Only regions raise events, and whatever changes a region marks it for the next checkpoint. The
config decides whether it is a `FrameRegion` or a `TimedRegion`, and it stays that. A gap never
ends its sequence: each end would let a change through for half the price.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar

from xxhash import xxh3_64_hexdigest

from unflap.arrays import Box, Floats, Shape
from unflap.evidence import NO_LABEL
from unflap.scorers.base import IDLE
from unflapd.engine import events
from unflapd.engine.duplicates import Numbering
from unflapd.engine.events import LIVE
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import Input
from unflapd.engine.items import Arrival
from unflapd.engine.output import Output
from unflapd.engine.trace import Channel
from unflapd.engine.views import InputView
from unflapd.payloads.messages import UNMARKED, Frames, Mark

OwnInput = TypeVar("OwnInput", bound=Input)

_EARLY = 0.001  # a mute that has less than this to go is over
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


class Region(ABC, Generic[OwnInput]):
    __slots__ = ("feeds", "inputs", "labels", "name", "output", *_PUBLISHED)

    def __init__(self, name: str, feeds: list[Feed], output: Output, clock: float) -> None:
        """`feeds` are the sources that name it outright, or else the one that is expected to."""
        self.name = name
        self.feeds = feeds  # those of its inputs join them
        self.output = output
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
        return names.pop() if len(names) == 1 else None

    @property
    def published_label(self) -> int:
        return self.labels.index(self.state) if self.state in self.labels else NO_LABEL

    @property
    def heard(self) -> float:
        return max([self.born, *(input.liveness.heard or 0.0 for input in self.inputs)])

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
    def take(
        self,
        input: OwnInput,
        arrival: Arrival,
        frames: Frames,
        topic: str,
        label: int,
        offline: bool,
        followed: bool,
    ) -> None:
        """`label` is the topic's own, if it has one. `offline` is what its device has last said.

        If it is `followed` by another reading from the same message, `update` must come later.
        """

    @abstractmethod
    def update(self, time: float, clock: float) -> None:
        """Catch up with the inputs and the clock. Too early, it changes nothing."""

    @abstractmethod
    def relearn(self, time: float, clock: float) -> None: ...

    @abstractmethod
    def restart(self, clock: float) -> None:
        """Drop the evidence so far, and rest on the published state."""

    @abstractmethod
    def release(self, clock: float) -> None:
        """Its decoding is over."""

    def take_repeat(self, input: OwnInput, arrival: Arrival, frames: Frames) -> bool:
        return False

    def settle(self) -> None:
        """Decode whatever has been left for later, so that events keep their order."""

    def leave(self) -> None:
        """It has been removed, so no other region may count on it."""

    def explain(self, clock: float) -> str:
        return self.reason

    def lack(self) -> str:
        """What keeps it offline although an input is live."""
        return ""

    def learnt(self, input: OwnInput) -> list[str]:
        return []

    # What happens to it.

    def hear_of_device(self, input: OwnInput, online: bool, time: float, clock: float) -> None:
        if online:
            input.liveness.come_back(clock, needs_reading=input.feed.reports != "triggers")
        else:
            input.liveness.go_offline(clock)
        input.check_at = -math.inf
        self.update(time, clock)

    def resume(self, time: float, clock: float, away: float) -> None:
        """The daemon is back, and the clock has stood still for `away` seconds."""
        if self.muted_until is not None:
            self.update(time, clock)

    def step_time(self, seconds: float) -> None:
        """The system's time has been set. That is no time that has passed."""
        self.settle()
        self.output.changed.add(self.name)
        self.since += seconds
        self.online_since += seconds
        if self.muted_until is not None:
            self.muted_until += seconds
            self._emit_state()

    def age(self, seconds: float) -> None:
        """Put its past earlier on the clock. A rewind is no silence of an input on MQTT."""
        self.output.changed.add(self.name)
        self.born -= seconds
        for input in self.inputs:
            if input.feed.source.entity:
                input.liveness.age(seconds)
                input.check_at -= seconds

    def whole_house(self) -> Sequence[Self]:
        return [self]

    def mute(self, until: float | None, time: float, clock: float) -> None:
        self.settle()
        self.muted_until = until
        self._emit_state()
        self.update(time, clock)

    def adopt(
        self, state: str, since: float, episode: str | None, time: float, clock: float
    ) -> None:
        """Subscribers know it in this state, so that is the one to go on from."""
        self.settle()
        differs = state != self.state
        self.state = state
        self.since = since
        self.episode = episode or self.episode
        if differs:
            self.reason = ""
            self.restart(clock)
            for input in self.inputs:  # what it holds is as old as the state that it had
                input.liveness.dropped_at = input.check_at = -math.inf
        self.update(time, clock)

    def take_over(self, other: "Region[Any]", clock: float) -> None:
        """Go on from what another region of this name has published."""
        for name in _PUBLISHED:
            setattr(self, name, getattr(other, name))
        self.restart(clock)

    def recover(self, error: Exception, time: float, clock: float) -> None:
        """After an unexpected error: report it, and go on from the published state."""
        topic = self.inputs[0].topic if self.inputs else ""
        self.output.reject(topic, self.name, time, error)
        self.output.changed.add(self.name)
        self.restart(clock)

    def close(self, time: float, clock: float, reason: str) -> None:
        """It is being forgotten. Whoever opened an incident for it needs to close that."""
        self.release(clock)
        if self.active:
            self.announce(IDLE, time, max(self.frames - 1, 0), UNMARKED, time, reason)
        self.emit(events.Forgotten(self.name, time))
        self.output.changed.add(self.name)

    # For its subclasses.

    def _join(self, input: OwnInput) -> None:
        self.inputs.append(input)
        input.liveness.stale_after = input.feed.source.stale_after
        if input.feed not in self.feeds:
            self.feeds = [*self.feeds, input.feed]

    def _check(self, time: float, clock: float) -> float:
        """Look at the inputs' health and at the mute. Returns when to look again."""
        self.output.changed.add(self.name)
        online = False
        check_at = math.inf
        for input in self.inputs:
            if input.check_at <= clock:
                input.check(clock)
            if input.health is LIVE:
                online = True
            if input.check_at < check_at:
                check_at = input.check_at
        if online and self.lack():
            online = False
        if online is not self.online:
            self.settle()
            self.online = online
            self.online_since = time
            self.emit(self._availability(clock))
        if self.muted_until is None:
            return check_at
        if self.muted_until - time > _EARLY:
            return min(check_at, clock + self.muted_until - time)
        self.settle()
        self.muted_until = None
        self._emit_state()
        return check_at

    def _without_duplicates(self, input: OwnInput, frames: Frames, marks: list[Mark]) -> Frames:
        stats = self.output.stats
        if input.numbering is None:
            if all(mark.seq is None for mark in marks):
                return frames
            input.numbering = Numbering()
        kept = input.numbering.new_frames(frames, marks)
        for place in kept:
            seq = marks[place].seq
            if seq is not None and (lost := input.numbering.skipped(seq)):
                stats.gaps += 1
                self.emit(events.Gap(self.name, lost))
        if len(kept) == len(marks):
            return frames
        stats.duplicates += len(marks) - len(kept)
        kept_marks = [marks[place] for place in kept]
        return Frames(frames.values[kept], kept_marks, frames.on_off, jpeg=frames.jpeg)

    def _channel(self, input: OwnInput, topic: str, timed: bool) -> Channel:
        """The series of the trace that the input's readings on this topic go to."""
        if input.channel is None or input.channel.topic != topic:
            feed = input.feed
            about = self.labels, timed, topic, feed.selector, feed.scoring, input.shape
            if not feed.reads_scores:
                input.channel = Channel(self.name, "evidence", *about)
            else:
                input.channel = Channel(self.name, "label" if input.shape else "number", *about)
        return input.channel

    # Events.

    def emit(self, event: events.Event) -> None:
        self.output.events.append(event)

    def announce(
        self,
        state: str,
        time: float,
        frame: int,
        mark: Mark,
        decided: float,
        reason: str,
        delay: int = 0,
        forced: bool = False,
        box: Box | None = None,
        picture: Floats | None = None,
    ) -> None:
        """It has been in `state` since `time` and `frame`."""
        previous = self.state
        lasted = None if previous is None else max(time - self.since, 0.0)
        self.state = state
        self.since = time
        self.reason = reason
        if previous is not None or state != IDLE:
            # Nobody sees an alert before it is stored, so its id need not survive decoding again.
            # With the time in it, it is new even after a backup has been restored.
            digest = xxh3_64_hexdigest(f"{decided:.3f} {state} {self.name}".encode())
            self.last_alert = alert_id = f"{digest}-{frame}"
            if state != IDLE or self.episode is None:
                self.episode = alert_id
            self.output.stats.count_alert(state == IDLE, decided - time)
            muted = decided < (self.muted_until or 0.0)
            alert = events.Alert(
                alert_id,
                self.episode,
                self.name,
                state,
                previous,
                frame,
                mark,
                time,
                delay,
                forced,
                box,
                decided,
                lasted,
                reason,
                muted,
                picture,
            )
            self.emit(alert)
        self._emit_state()

    def appearance(self) -> events.Appeared:
        sources = [feed.source for feed in self.feeds]
        kind = next((source.device_class for source in sources if source.device_class), None)
        learns = any(feed.learns for feed in self.feeds)
        return events.Appeared(self.name, self.labels, self.title, kind, learns)

    def current(self, clock: float) -> list[events.Event]:
        """The events that say how it stands."""
        standing: list[events.Event] = [self.appearance(), self._availability(clock)]
        if self.state is not None:
            standing.append(self._state(self.state))
        return standing

    def input_healths(self) -> dict[str, events.Health]:
        """By name. Unlike `view_inputs`, it puts nothing into words."""
        return {input.name: input.health for input in self.inputs}

    def view_inputs(self, clock: float) -> list[InputView]:
        views = []
        for input in self.inputs:
            views.append(
                InputView(
                    input.name,
                    input.topic,
                    input.feed,
                    input.zone,
                    input.shape,
                    input.liveness.heard,
                    input.health,
                    input.trouble(clock),
                    self.learnt(input),
                )
            )
        return views

    def _availability(self, clock: float) -> events.Availability:
        reason = ""
        if not self.online:
            reason = self.lack()
        if not (self.online or reason) and len(self.inputs) == 1:
            reason = self.inputs[0].trouble(clock)
        return events.Availability(self.name, bool(self.online), self.online_since, reason)

    def _emit_state(self) -> None:
        if self.state is not None:
            self.output.events.append(self._state(self.state))

    def _state(self, state: str) -> events.State:
        return events.State(
            self.name, state, self.since, self.episode, self.reason, self.muted_until
        )
