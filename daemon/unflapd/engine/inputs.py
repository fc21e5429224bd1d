"""An input: one topic of a region, its last reading, and whether that reading still counts.

Nothing counts for ever without a reason, because the usual failure of a sensor is to stop in the
middle of an "on". And a gap is no evidence, so an input that does not count simply has no rates.

    WAITING -> LIVE      a new reading
    LIVE    -> WAITING   silence, or an "on" that was doubted and not confirmed in time
    LIVE    -> AWAY      the device says that it is offline
    AWAY    -> LIVE      it is back within `GRACE`, or is set in frames and sends one
    AWAY    -> WAITING   it is back later, and may have restarted

Only its region changes an input. All moments here are readings of the clock, not times.
"""

import enum
import math
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from unflap.arrays import Floats, Memory, Shape
from unflap.decoding.timed import LONE_SAMPLE, Rates
from unflapd.engine.cycle import Cycle
from unflapd.engine.feed import CHANGES, ON_OFF_TICK, SAMPLES, TRIGGERS, Evidence, Feed
from unflapd.engine.meters import Meter, Nearest, Rise, new_meter
from unflapd.messages import Frames, Mark, Message, Refusal

if TYPE_CHECKING:
    from unflapd.engine.region import Region

GRACE = 10.0
PULSE = 1.0  # how long a trigger counts
LONGEST_ON = 25 * 3600.0  # many battery sensors report once a day
LEAST_PATIENCE, FIRST_PATIENCE = 60.0, 3600.0
MISSING_PATIENCE = 300.0  # with an "on" that only missing values have followed
RECENT = 32  # frames and messages that are remembered, to know a duplicate

_PATIENT_INTERVALS = 10
_DIGEST_BYTES = 8
_ONE_ROW = np.zeros(1, np.int64)


class Status(enum.StrEnum):
    WAITING = "waiting"
    LIVE = "live"
    AWAY = "away"


class StoredInput(msgspec.Struct, omit_defaults=True, eq=False, gc=False):
    topic: str
    meaning: str  # `Feed.meaning`, of the value, the meter and the scorer's memory
    shape: Shape = ()
    reports: str = SAMPLES
    was_timed: bool = False  # by its source's settings
    # Whether the reading counts.
    status: Status = Status.WAITING
    heard: float | None = None
    interval: float | None = None  # the usual pause between readings
    left: float = 0.0  # when the device went away
    doubted: float = math.inf  # the "on" stops counting then, unless it is confirmed
    lossy: bool = False  # it came at QoS 0, so its end may be missed while we are away
    # The reading, where the region is timed.
    value: float | None = None  # a number, or a digest of anything larger
    on_off: bool = False
    outdated: float | None = None  # a retained value that a broker brought back from its past
    evidence: Evidence | None = None
    since: float = 0.0  # when the evidence last changed sides
    until: float = math.inf  # the end of a trigger, or of all that a lone sample may count
    meter: Meter | None = None
    # Duplicates and gaps.
    seq: int | None = None
    recent_frames: bytes = b""  # digests
    recent_messages: bytes = b""


class Input(StoredInput, kw_only=True, eq=False):
    region: "Region"
    feed: Feed
    device: tuple[str, ...] = ()  # what stands at the topic's naming levels
    zone: int = 0  # its place among the source's zones
    gates: tuple[str, ...] = ()  # its availability topics
    followed: bool = False  # by another input of its region, in the same messages
    vouched: bool = False  # one of them says that this very device is alive
    memory: Memory | None = None  # the scorer's, unless a pipeline has it
    picture: Floats | None = None
    rates: Rates = ()
    wake: float = math.inf  # when `rates` change by themselves

    @property
    def live(self) -> bool:
        return self.status is Status.LIVE

    @property
    def side(self) -> int | None:
        """The label that the evidence speaks for, if any."""
        evidence = self.evidence
        if isinstance(evidence, tuple):
            return evidence.index(0.0)
        return int(evidence > 0) if evidence else None

    @property
    def is_on(self) -> bool:
        """Whether a standing reading keeps the region from resting."""
        if self.reports != CHANGES or self.feed.pulses or self.feed.rest is None:
            return False
        return self.side not in (None, self.feed.rest)

    @property
    def delays(self) -> tuple[float, float]:
        if type(self.meter) is Cycle:
            return self.meter.delays(self.feed)
        return self.feed.delays or self.feed.frame_delays(
            ON_OFF_TICK if self.reports == CHANGES else self.interval or ON_OFF_TICK
        )

    def sees_somebody(self, clock: float) -> bool:
        """Whether it is on, and not for a flicker that is shorter than its own delay."""
        if not self.live or self.feed.door:
            return False
        if self.feed.pulses:
            return self.since <= clock <= self.until < math.inf
        on_after = self.delays[0]
        lasted = min(clock, self.until) - self.since
        return self.side == 1 and (on_after == math.inf or lasted >= on_after)

    def describe(self) -> list[str]:
        """What it has learnt, in sentences."""
        meter = self.meter
        return meter.describe(self.feed, self.region.active) if type(meter) is Cycle else []

    # Whether it counts.

    def hear(self, clock: float) -> None:
        if self.heard is not None and (pause := clock - self.heard) > 0:
            # Up at once and down slowly, or a sensor that sends in bursts would seem a quick one.
            if self.interval is None or pause > self.interval:
                self.interval = min(pause, self._patience)
            else:
                self.interval += (pause - self.interval) / 16
        self.heard, self.status, self.doubted = clock, Status.LIVE, math.inf

    @property
    def _patience(self) -> float:
        if self.interval is None:
            return FIRST_PATIENCE
        return max(LEAST_PATIENCE, _PATIENT_INTERVALS * self.interval)

    @property
    def silent_at(self) -> float:
        """When a live input stops counting, unless something comes."""
        patience: float | None = self.feed.source.stale_after
        if patience is None:
            if self.reports == SAMPLES:
                patience = self._patience
            elif not self.vouched and self.is_on:
                patience = LONGEST_ON
            else:
                return self.doubted
        return min((self.heard or 0.0) + patience, self.doubted)

    def doubt(self, deadline: float) -> None:
        if self.is_on:
            self.doubted = min(self.doubted, deadline)

    def leave(self, clock: float) -> None:
        if self.live:
            self.status, self.left = Status.AWAY, clock

    def come_back(self, message: Message) -> None:
        """A trigger has no reading to confirm. An "on" may have ended while the clock stood."""
        if self.status is Status.AWAY:
            away = message.clock - self.left + (message.waited if self.is_on else 0.0)
            counts = away <= GRACE or self.reports == TRIGGERS
            self.status = Status.LIVE if counts else Status.WAITING

    # The reading.

    def is_news(self, message: Message, frames: Frames, label: int) -> bool:
        """The broker repeats a retained value at every subscription. That is no sign of life."""
        value, known = _identity(frames), self.value
        if type(self.meter) is Nearest:
            known = self.meter.latest.get(label, (0.0, None))[1]
        if value == known:
            self.doubted = math.inf
        elif message.stale and self.heard is not None:
            self.outdated = value
        return value not in (known, self.outdated)

    def repeats(self, message: Message, frames: Frames) -> bool:
        """Take the reading if it is a live number that leaves the rates as they are. Most are."""
        feed, values = self.feed, frames.values
        plain = feed.score and self.meter is None and not feed.pulses and len(values) == 1
        if not plain or self.status is not Status.LIVE or self.until < math.inf or self.followed:
            return False
        if message.retained or message.waited or frames.marks or frames.on_off != self.on_off:
            return False
        value = values.item(0)
        if value != value or feed.strength(value) != self.evidence:
            return False
        if not feed.timed and self.reports == SAMPLES:  # its delays follow its interval
            return False
        self.hear(message.clock)
        self.value, self.outdated, self.lossy = value, None, not message.qos
        return True

    def score(self, frames: Frames, clock: float) -> Floats:
        """Costs (N, K), for anything but a plain number."""
        if frames.costs is not None:
            return frames.costs
        scorer, values = self.feed.model.scorer, np.ascontiguousarray(frames.values, np.float64)
        if frames.on_off:  # a word is sure, whatever the scale
            values = values * getattr(scorer, "scale", 1.0)
        if self.memory is None:
            self.memory = np.zeros((1, scorer.memory_size(self.shape)), np.float32)
        if values.ndim == 3:
            self.picture = values[-1]
        count = len(values)
        return scorer.costs(values, _ONE_ROW.repeat(count), np.full(count, clock), self.memory)

    def read(self, message: Message, frames: Frames, costs: Floats | None, label: int) -> None:
        """Take a reading for a timed region."""
        feed, meter, clock = self.feed, self.meter, message.clock
        side, was_live, several = self.side, self.live, len(frames.values) > 1
        if type(meter) is Rise:
            meter.skip_gap(feed, message, was_live)
        self.hear(clock)
        if not feed.timed:
            self.reports = CHANGES if feed.is_switch(frames) else SAMPLES
        value = _identity(frames)
        if costs is not None:
            self.evidence = feed.evidence(costs if self.reports == SAMPLES else costs[-1:])
        elif meter is not None:
            if type(meter) is Nearest:
                meter.add(feed, label, value, clock)
            else:
                meter.add(feed, value, clock)  # type: ignore[call-arg]
            self.evidence = meter.read(feed, clock)[0]
        elif several and self.reports == SAMPLES:
            known = [each for each in frames.values.tolist() if each == each]
            self.evidence = sum(map(feed.strength, known)) / len(known)
        else:
            self.evidence = feed.strength(value)
        self.value, self.on_off, self.outdated = value, frames.on_off, None
        self.lossy = not message.qos and not message.retained
        if turned := self.side != side:
            self.since = clock
        triggered = turned and side is not None if feed.door else self.side
        if not feed.pulses:
            lone = self.reports == SAMPLES and (turned or not was_live) and not several
            self.until = clock + self._lone_span() if lone else math.inf
        elif triggered:
            self.since, self.until = clock, clock + PULSE
        self.weigh(clock)

    def _lone_span(self) -> float:
        """How long a sample may count by itself. One that changes nothing needs no bound."""
        rate = max(self.feed.rates(self.evidence, *self.delays))
        if 0 < rate < math.inf and not self.region.rests_on(self.side):
            return LONE_SAMPLE / rate
        return math.inf

    def weigh(self, clock: float) -> None:
        """Bring `rates` and `wake` up to date."""
        self.wake = math.inf
        if self.meter is not None and self.value is not None:
            self.evidence, self.wake = self.meter.read(self.feed, clock)
        evidence, running = self.evidence, clock < self.until < math.inf
        if running:
            self.wake = min(self.wake, self.until)
        if self.feed.pulses:
            evidence = 1.0 if running else -1.0
        elif self.until <= clock:
            evidence = None
        self.rates = self.feed.rates(evidence, *self.delays)

    def forget_reading(self) -> None:
        self.value = self.evidence = None
        self.rates, self.wake = self.feed.no_rates, math.inf

    def relearn(self, clock: float) -> None:
        self.memory = None
        if type(self.meter) is Cycle:
            self.meter.forget(self.region.active)
            self.weigh(clock)

    def start_afresh(self, shape: Shape) -> None:
        """Its readings mean something else from now on."""
        self.shape, self.meaning = shape, self.feed.meaning(self.zone)
        self.memory = self.picture = None
        self.forget_reading()
        self.status, self.meter = Status.WAITING, new_meter(self.feed)
        self.reports, self.was_timed = self.feed.reports, self.feed.timed

    def restore(self, memory: bytes) -> None:
        """Keep whatever still holds under its source's present settings."""
        feed, fixed = self.feed, self.feed.fixed_shape(self.zone)
        shape = self.shape if fixed is None else fixed
        try:
            feed.check(shape)
        except Refusal:
            shape = feed.likely_shape  # until its next frame says
        if (self.meaning, self.shape) != (feed.meaning(self.zone), shape):
            self.start_afresh(shape)
        elif memory and len(memory) == 4 * feed.model.scorer.memory_size(shape):
            self.memory = np.frombuffer(memory, np.float32).reshape(1, -1).copy()
        self.meter, self.rates = self.meter or new_meter(feed), feed.no_rates
        if feed.timed or feed.source.tick is not None or not self.on_off:
            self.reports = feed.reports
        if self.reports == CHANGES and not feed.pulses:
            self.until = math.inf
        standing = self.reports == CHANGES and self.value is not None and self.meter is None
        if feed.score and standing:  # the threshold may have moved
            self.evidence = feed.strength(self.value)  # type: ignore[arg-type]

    # Duplicates and gaps.

    def new_frames(self, frames: Frames, marks: list[Mark]) -> list[int]:
        """The places of those that do not repeat a recent frame's mark and content."""
        digests = {
            index: xxh3_64_digest(frames.values[index].tobytes() + msgspec.msgpack.encode(mark))
            for index, mark in enumerate(marks)
            if mark.seq is not None
        }
        if len(digests) > 1:  # a long message pushes its own frames out of the recent ones
            whole = xxh3_64_digest(b"".join(digests.values()))
            if whole in self.recent_messages:
                return [index for index in range(len(marks)) if index not in digests]
            self.recent_messages = _remember(self.recent_messages, whole)
        kept = []
        for index in range(len(marks)):
            if digest := digests.get(index):
                if digest in self.recent_frames:
                    continue
                self.recent_frames = _remember(self.recent_frames, digest)
            kept.append(index)
        return kept

    def skipped(self, seq: int) -> int:
        """Take the next `seq`, and say how many it leaves out. A step back is a restart."""
        last, self.seq = self.seq, seq
        return 0 if last is None or seq <= last else seq - last - 1


def _remember(digests: bytes, digest: bytes) -> bytes:
    return digests[_DIGEST_BYTES * (1 - RECENT) :] + digest


def _identity(frames: Frames) -> float:
    """The last number that is not missing, or a digest of the last frame."""
    values = frames.values
    if values.ndim > 1:
        return float(xxh3_64_intdigest(values[-1].tobytes()) >> 16)
    last: float = values.item(-1)
    return last if last == last else values[~np.isnan(values)].item(-1)
