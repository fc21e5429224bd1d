"""A region: its inputs, how it is decoded, and the state that it has published.

The region owns all three. Whatever changes one of them comes in by a method here, which marks the
region for the next checkpoint. Its `decoding` is in one of three states:

    None       Nothing has come yet.
    ByFrame    It has one input, whose source is set in frames.
    ByTime     Anything else: a timed source, an on/off, or several inputs, if only to `agree`.

It goes from frames to time with a second input or an on/off, and back only when the config
changes. Neither that nor a gap ends its sequence: each end would let a change through for half
the price, and that makes false alerts.
"""

import math
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from unflap.arrays import Box, Floats, Shape
from unflap.decoding.timed import TimedDecoder
from unflap.scorers.base import IDLE
from unflapd.engine import events
from unflapd.engine.by_frame import ByFrame, StoredRow
from unflapd.engine.by_time import ByTime
from unflapd.engine.feed import CHANGES, SAMPLES, Feed
from unflapd.engine.inputs import LEAST_PATIENCE, MISSING_PATIENCE, Input, Status
from unflapd.engine.output import Moment, Output
from unflapd.engine.pipeline import Pipelines
from unflapd.engine.timers import Timers
from unflapd.messages import UNMARKED, Frames, Mark, Message

_CONFIRMATION = 1.0  # on the clock, which stands still until the retained messages are in
_INSTANT = 0.001


class Context(NamedTuple):
    """What the regions of an engine share."""

    output: Output
    pipelines: Pipelines
    timers: Timers
    waiting: set[str]  # the regions whose level is moving
    peers: dict[str, list[Feed]]  # for each region, the sources that name it outright


class StoredRegion(msgspec.Struct, omit_defaults=True, eq=False, gc=False):
    states: str  # `Feed.states`: what the decoder's numbers stand for
    born: float = 0.0  # on the clock
    frames: int = 0
    online: bool | None = None
    online_since: float = 0.0  # or offline
    state: str | None = None
    since: float = 0.0
    reason: str = ""
    episode: str | None = None
    last_alert: str | None = None
    muted_until: float | None = None


class Region(StoredRegion, kw_only=True, eq=False):
    name: str
    feed: Feed  # its first input's, or the one that is expected to name it
    context: Context
    inputs: list[Input] = []
    decoding: ByFrame | ByTime | None = None
    agree: int = 1
    recheck: float = math.inf  # a clock by which to `update`, as for the end of a mute
    # For the offline check: the running costs and the label with which a timed sequence began.
    start: tuple[list[float], int | None] = ([], None)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.feed.labels

    @property
    def active(self) -> bool:
        """Whether an episode is open."""
        return self.state not in (None, IDLE)

    @property
    def heard(self) -> float:
        return max([self.born, *(input.heard or 0.0 for input in self.inputs)])

    @property
    def decoder(self) -> TimedDecoder | None:
        return self.decoding.decoder if type(self.decoding) is ByTime else None

    @property
    def credited(self) -> float:
        """Seconds that its decoder has lived beyond the clock."""
        return self.decoding.credited if type(self.decoding) is ByTime else 0.0

    def rests_on(self, label: int | None) -> bool:
        decoder = self.decoder
        return decoder is not None and decoder.label == label and not decoder.paths

    # Inputs come and go.

    def join(self, input: Input, clock: float) -> None:
        if self.inputs:
            self._by_time(clock)
        else:
            self.feed, self.states = input.feed, input.feed.states
        self.inputs.append(input)
        self.agree = max(feed.source.agree or 1 for feed in self._feeds())

    def drop(self, input: Input) -> None:
        self.inputs.remove(input)

    def relies_on(self, input: Input) -> bool:
        """Whether its frames are giving evidence, so that one of another shape is a mistake."""
        self.context.pipelines.run()  # its queued frames may be its first evidence
        if type(self.decoding) is ByFrame:
            return input.live and self.decoding.first_evidence is not None
        return input.live and input.evidence is not None

    def reshape(self, input: Input, shape: Shape) -> None:
        """The input's frames have another size, so its scorer starts again."""
        row = self._leave_row()
        input.start_afresh(shape)
        if row:
            self.decoding = ByFrame(self, row)

    def _feeds(self) -> list[Feed]:
        """Its inputs' sources, and those that name it outright but have not spoken yet."""
        own = (input.feed for input in self.inputs)
        return [*self.context.peers.get(self.name, ()), self.feed, *own]

    # Readings.

    def take(self, input: Input, message: Message, frames: Frames, label: int, away: bool) -> None:
        """`label` is the topic's own, if it has one. `away` says that the device is offline."""
        output, decoding, feed = self.context.output, self.decoding, input.feed
        output.changed[self.name] = self
        if frames.marks:
            frames = self._without_duplicates(input, frames, frames.marks)
            if not len(frames.values):
                return
        if output.observers:
            output.observe("heard", self, input, message, frames)
        if type(decoding) is ByTime and input.repeats(message, frames):
            output.stats.frames += 1
            self.frames += 1
            if feed.source.decisions:
                decoding.stretch(self, message.time, message.clock, UNMARKED, False)
            return
        timed = type(decoding) is ByTime or feed.timed or self.agree > 1
        if timed or (frames.on_off and feed.is_switch(frames)):
            self._take_timed(input, message, frames, label, away)
            return
        clock, count = message.clock, len(frames.values)
        if frames.costs is not None or not frames.missing:
            input.hear(clock)
        if self.online is not (input.status is Status.LIVE):
            self.update(message.time, clock)
        time, marks = message.time, frames.marks
        stamps = [(time, mark) for mark in marks] if marks else [(time, UNMARKED)] * count
        self._by_frame().queue(frames, stamps, [clock] * count)

    def play(self, frames: Frames, times: list[float]) -> None:
        """Take recorded frames, among which there are no silences or duplicates."""
        self.inputs[0].status = Status.LIVE
        self._set_online(True, times[0])
        marks = frames.marks or [UNMARKED] * len(times)
        self._by_frame().queue(frames, list(zip(times, marks, strict=True)), times)

    def _without_duplicates(self, input: Input, frames: Frames, marks: list[Mark]) -> Frames:
        stats = self.context.output.stats
        kept = range(len(marks)) if frames.costs is not None else input.new_frames(frames, marks)
        for index in kept:
            if (seq := marks[index].seq) is not None and (lost := input.skipped(seq)):
                stats.gaps += 1
                self.emit(events.Gap(self.name, lost))
        if len(kept) == len(marks):
            return frames
        stats.duplicates += len(marks) - len(kept)
        return Frames(frames.values[kept], [marks[index] for index in kept], frames.on_off)

    def _take_timed(
        self, input: Input, message: Message, frames: Frames, label: int, away: bool
    ) -> None:
        output, time, clock = self.context.output, message.time, message.clock
        timed, count, late = self._by_time(clock), len(frames.values), False
        if frames.costs is None and frames.missing:
            output.stats.missing += count
            if input.feed.source.stale_after is None:
                input.doubt(clock + MISSING_PATIENCE)
        elif message.retained and not input.is_news(message, frames, label):
            return
        else:
            late = timed.read(self, input, message, frames, label)
            if away:
                input.leave(clock)
        output.stats.frames += count
        self.frames += count
        mark = frames.marks[-1] if frames.marks else UNMARKED
        if input.followed and not mark.end:  # half a message could raise an alert by itself
            self.recheck = clock
            self._schedule(clock)
            return
        self.update(time, clock, mark, late)
        if mark.end:  # its last reading does not stand
            output.observe("flushed", self, timed.end(self, time, clock))
            self.start = list(timed.decoder.costs), timed.decoder.label
            for each in self.inputs:
                each.forget_reading()
            self.update(time, clock)

    # How it is decoded.

    def _by_frame(self) -> ByFrame:
        if type(self.decoding) is not ByFrame:
            self.decoding = ByFrame(self)
        return self.decoding

    def _by_time(self, clock: float, row: StoredRow | None = None) -> ByTime:
        if type(self.decoding) is not ByTime:
            self.decoding = ByTime.begin(self, clock, self._leave_row() or row)
            self.start = list(self.decoding.decoder.costs), self.decoding.decoder.label
        return self.decoding

    def _leave_row(self) -> StoredRow | None:
        if type(self.decoding) is not ByFrame:
            return None
        row, self.decoding = self.decoding.leave(), None
        return row

    def _restart_decoding(self) -> None:
        if type(self.decoding) is ByFrame:
            self.decoding.restart()
        elif decoder := self.decoder:
            self.decoding = ByTime.begin(self, decoder.clock)

    # Time, and what happens to the inputs meanwhile.

    def update(self, time: float, clock: float, mark: Mark = UNMARKED, late: bool = False) -> None:
        """Catch up with the inputs and the clock."""
        self.context.output.changed[self.name] = self
        online, self.recheck = False, math.inf
        for input in self.inputs:
            if input.wake <= clock:
                input.weigh(clock)
            if input.status is Status.LIVE:
                if input.silent_at <= clock:
                    input.status = Status.WAITING
                else:
                    online = True
        if online and not self.online:
            self._set_online(True, time)
        if type(self.decoding) is ByTime:
            self.decoding.stretch(self, time, clock, mark, late)
        if not online:
            self._set_online(False, time)
        if self.muted_until is not None:
            self.recheck = clock + self.muted_until - time
            if self.recheck <= clock + _INSTANT:
                self.mute(None, time, clock)
        self._schedule(clock)

    def wake(self, time: float, clock: float) -> None:
        """Its timer may be early, and must then change nothing."""
        if self._next_moment() <= clock:
            self._look_inside(clock)
            self.update(time, clock)
        else:
            self._schedule(clock)

    def hear_of_device(self, input: Input, online: bool, vouched: bool, message: Message) -> None:
        self._look_inside(message.clock)
        input.vouched = vouched
        if online:
            input.come_back(message)
        else:
            input.leave(message.clock)
        self.update(message.time, message.clock)

    def resume(self, time: float, clock: float) -> None:
        """The daemon is back, and may have missed the end of an "on" that came at QoS 0."""
        doubted = [input for input in self.inputs if input.lossy and input.live and input.is_on]
        for input in doubted:
            input.doubt(clock + _CONFIRMATION)
        if doubted or self.muted_until is not None:
            self.update(time, clock)

    def _look_inside(self, clock: float) -> None:
        if type(self.decoding) is ByTime:
            self.decoding.look_inside(self.inputs, clock)

    def _schedule(self, clock: float) -> None:
        wake = self._next_moment()
        for input in self.inputs:
            # Most samples do not move the timer. Patience may shrink, but never below the least.
            if input.reports == SAMPLES and input.status is Status.LIVE:
                wake = min(wake, clock + (input.feed.source.stale_after or LEAST_PATIENCE))
        # New settings can put a moment in the past, and the decoder's clock must not go back.
        self.context.timers.set(self.name, max(wake, clock))

    def _next_moment(self) -> float:
        moment = self.recheck
        if type(self.decoding) is ByTime:
            moment = min(moment, self.decoding.due)
        for input in self.inputs:
            if input.status is Status.LIVE:
                moment = min(moment, input.wake, input.silent_at)
        return moment

    # Commands.

    def mute(self, until: float | None, time: float, clock: float) -> None:
        self.context.pipelines.run()  # frames that came before it are not muted
        self.context.output.changed[self.name] = self
        self.muted_until = until
        self.recheck = math.inf if until is None else clock + until - time
        if self.state is not None:
            self.emit(self._state())
        self._schedule(clock)

    def relearn(self, time: float, clock: float) -> None:
        self.context.pipelines.run()
        if type(self.decoding) is ByFrame:
            self.decoding.pipeline.memory[self.decoding.row] = 0
        for input in self.inputs:
            input.relearn(clock)
        self.update(time, clock)

    def dispute(self, alert_id: str, time: float) -> None:
        self.emit(events.Disputed(self.name, alert_id, time))

    # Beginnings and ends.

    def restore(self, stored: StoredRow | ByTime | None, lost_inputs: bool, clock: float) -> None:
        """Go on from how it was decoded, under a config that may have changed."""
        inputs = self.inputs
        self.agree = max(feed.source.agree or 1 for feed in self._feeds())
        if self.states != self.feed.states or not inputs:
            self.hold_frames(len(stored.undecided) if type(stored) is StoredRow else 0, 0)
            self.states, stored = self.feed.states, None
        row = stored if type(stored) is StoredRow else None
        still_timed = type(stored) is ByTime and not lost_inputs
        if inputs and (max(len(inputs), self.agree) > 1 or _is_timed(inputs[0], still_timed)):
            self.decoding = stored if type(stored) is ByTime else None
            timed = self._by_time(clock, row)
            for input in inputs:
                input.weigh(clock)
            if timed.rates(self) != timed.decoder.rates:  # the settings have changed
                self.recheck = clock
            if timed.decoder.due < math.inf:
                self.context.waiting.add(self.name)
        elif inputs:
            self.decoding = ByFrame(self, row)
        for input in inputs:
            input.was_timed = input.feed.timed
        if self.muted_until is not None or bool(self.online) != any(each.live for each in inputs):
            self.recheck = clock
        self._schedule(clock)

    def adopt(
        self, state: str, since: float, episode: str | None, time: float, clock: float
    ) -> None:
        """Subscribers know it in this state, so that is the one to go on from."""
        self.context.pipelines.run()
        differs = state != self.state
        self.state, self.since, self.episode = state, since, episode or self.episode
        if differs:
            self.reason = ""
            self._restart_decoding()
            for input in self.inputs:  # what it holds is as old as the state that it had
                input.forget_reading()
                input.status = Status.WAITING
        self.update(time, clock)

    def recover(self, error: Exception) -> None:
        """After an unexpected error: report it, and go on from the published state."""
        self.context.output.reject(self.inputs[0].topic if self.inputs else "", self.name, error)
        self.context.output.changed[self.name] = self
        self._restart_decoding()
        for input in self.inputs:
            input.forget_reading()

    def finish(self, clock: float) -> None:
        """The recording is over. Only observers learn how the open frames would be decided."""
        self._leave_row()
        if decoder := self.decoder:
            self.context.output.observe("flushed", self, decoder.flush(clock))

    def close(self, time: float, reason: str) -> None:
        """It is being forgotten. Whoever opened an incident for it needs to close that."""
        self._leave_row()
        if self.active:
            self.announce(IDLE, (time, max(self.frames - 1, 0), None, None), time, reason)
        self.context.waiting.discard(self.name)
        self.emit(events.Forgotten(self.name))
        self.context.output.changed[self.name] = None

    # Events.

    def emit(self, event: events.Event) -> None:
        self.context.output.events.append(event)

    def current(self) -> list[events.Event]:
        """The events that say how it stands."""
        found = [self.appearance(), self._availability()]
        return found if self.state is None else [*found, self._state()]

    def appearance(self) -> events.Event:
        feeds = self._feeds()
        name = next((feed.source.name for feed in feeds if feed.source.name), None)
        kind = next((feed.source.device_class for feed in feeds if feed.source.device_class), None)
        learns = any(feed.learns for feed in feeds)
        return events.Appeared(self.name, self.labels, name, kind, learns)

    def announce(
        self, state: str, moment: Moment, decided: float, reason: str, delay: int = 0,
        forced: bool = False, box: Box | None = None, picture: Floats | None = None,
    ) -> None:  # fmt: skip
        time, frame, seq, ts = moment
        previous, lasted = self.state, None if self.state is None else max(time - self.since, 0.0)
        self.state, self.since, self.reason = state, time, reason
        if previous is not None or state != IDLE:
            # Nobody sees an alert before it is stored, so its id need not survive decoding again.
            # With the time in it, it is new even after a backup has been restored.
            digest = xxh3_64_hexdigest(f"{decided:.3f} {state} {self.name}".encode())
            self.last_alert = alert_id = f"{digest}-{frame}"
            if state != IDLE or self.episode is None:
                self.episode = alert_id
            self.context.output.stats.alerts += 1
            muted = decided < (self.muted_until or 0.0)
            self.emit(
                events.Alert(
                    alert_id, self.episode, self.name, state, previous, frame, Mark(seq, ts), time,
                    delay, forced, box, decided, lasted, reason, muted, picture,
                )
            )  # fmt: skip
        self.emit(self._state())

    def hold_frames(self, was_open: int, still_open: int) -> None:
        """New settings have no room for the oldest open frames, so force them as the lag would."""
        if self.feed.source.decisions and self.state is not None:
            for delay in range(was_open - 1, still_open - 1, -1):
                frame = self.frames - 1 - delay
                self.emit(events.Decided(self.name, frame, self.state, delay, True))

    def _set_online(self, online: bool, time: float) -> None:
        if online is not self.online:
            if type(self.decoding) is ByFrame:
                self.context.pipelines.run()  # so that its events keep their order
            self.online, self.online_since = online, time
            self.emit(self._availability())

    def _availability(self) -> events.Event:
        return events.Availability(self.name, bool(self.online), self.online_since)

    def _state(self) -> events.Event:
        assert self.state is not None
        return events.State(
            self.name, self.state, self.since, self.episode, self.reason, self.muted_until
        )


def _is_timed(input: Input, was_timed: bool) -> bool:
    """Whether a region with this input alone is decoded by time, after a restart."""
    if input.feed.timed or input.feed.source.tick is not None:
        return input.feed.timed
    return (was_timed and not input.was_timed) or (input.on_off and input.reports == CHANGES)
