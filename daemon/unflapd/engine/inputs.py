"""An input: one topic of a region, or one field of it.

An input knows nothing of its region. It answers questions and says what has happened to it, and
the region acts on that. Its `liveness` follows the engine's clock. All other moments are on the
region's own clock, which late readings can put ahead.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from xxhash import xxh3_64_intdigest

from unflap.arrays import Floats, Memory, Shape
from unflap.decoding.timed import Rates
from unflap.evidence import (
    NO_LABEL,
    Delays,
    Evidence,
    evidence_of,
    lone_span,
    rates_of,
    scores_from_costs,
    side_of,
)
from unflapd.engine.cycle import Cycle
from unflapd.engine.duplicates import Numbering
from unflapd.engine.events import LIVE, Health
from unflapd.engine.feed import Feed
from unflapd.engine.lateness import Lateness
from unflapd.engine.liveness import Liveness
from unflapd.engine.meters import Meter, Nearest, Rise, new_meter
from unflapd.engine.sightings import Sightings
from unflapd.engine.trace import Channel
from unflapd.payloads.messages import Frames

PULSE = 1.0  # how long a trigger counts
STANDING = 60.0  # confirms a lone number, from a source that has no setting of time

ON: Evidence = (1.0, 0.0)
OFF: Evidence = (0.0, 1.0)

_ONE_ROW = np.zeros(1, np.int64)

cached_rates = lru_cache(maxsize=1024)(rates_of)  # most evidence is plain on or off


@dataclass(slots=True, eq=False)
class Input:
    feed: Feed
    topic: str  # topics that differ only in `{label}` share one
    zone: int  # its place among the source's zones
    shape: Shape
    device: tuple[str, ...] = ()  # what stands at the topic's naming levels
    availability_topics: tuple[str, ...] = ()
    liveness: Liveness = field(default_factory=Liveness)
    repeatable: float | None = None  # the strength of a number that would change nothing
    numbering: Numbering | None = None
    channel: Channel | None = None  # of its last reading in the trace
    # As of the last `check`.
    health: Health = Health.LOST
    counts: bool = False
    check_at: float = -math.inf  # or earlier than need be

    @property
    def name(self) -> str:
        return self.feed.input_name(self.topic)

    def trouble(self, clock: float) -> str:
        """Why it is not live, or nothing if it is."""
        if self.health is LIVE:
            return ""
        if self.feed.source.entity and self.liveness.offline_since < math.inf:
            return "it is unavailable, or Home Assistant is out of reach"
        return self.liveness.explain(clock)

    def check(self, clock: float) -> None:
        self.health, self.counts, self.check_at = self.liveness.check(clock)
        if self.health is not LIVE:
            self.repeatable = None


@dataclass(slots=True, eq=False)
class TimedInput(Input):
    """An input of a region that counts seconds."""

    delays: Delays = Delays(0.0, 0.0, 0.0, 0.0, 0)  # its region sets them  # noqa: RUF009
    reported: Health = LIVE  # what the last `InputHealth` said
    memory: Memory | None = None  # the scorer's
    picture: Floats | None = None
    meter: Meter | None = None
    lateness: Lateness | None = None
    sightings: Sightings | None = None  # in a room that can be held
    # The reading.
    value: float | None = None  # a number, or a digest of anything larger
    on_off: bool = False
    evidence: Evidence | None = None
    side: int = NO_LABEL
    since: float = 0.0  # when it last changed sides, came back, or was triggered
    until: float = math.inf  # the end of a trigger, or of all that a lone sample may count
    confirmed_at: float = math.inf  # when a lone number has stood for long enough
    outage: float = 0.0  # the length of the one in which it changed sides
    outdated: float | None = None  # a value that the broker retains, though it has been replaced
    gave_way: bool = False  # another input has turned on since this one was last live
    # As of the last `weigh`.
    is_met: bool = False  # of a condition
    standing: Evidence | None = None  # what it says now; None while it waits for a second sample
    weigh_at: float = math.inf

    def __post_init__(self) -> None:
        self.meter = new_meter(self.feed)

    @property
    def is_on(self) -> bool:
        """Whether its reading keeps a region of two labels from clearing."""
        return self.side == 1 and not self.feed.pulses

    @property
    def says_on(self) -> bool:
        """Unlike `is_on`, this holds during a trigger, and not once a lone sample has run out."""
        return self.standing is not None and self.standing[0] > 0

    def rates(self, rested: int) -> Rates | None:
        if self.standing is None:
            return None
        return cached_rates(self.standing, self.delays, rested)

    def score(self, frames: Frames, clock: float) -> Floats:
        """Costs (N, K), for frames that are not scores already."""
        if frames.costs is not None:
            return frames.costs
        model = self.feed.model
        scorer = (model.for_jpeg if frames.jpeg else model).scorer
        values = np.ascontiguousarray(frames.values, np.float64)
        if self.memory is None:
            self.memory = np.zeros((1, scorer.memory_size(self.shape)), np.float32)
        if values.ndim == 3:
            self.picture = values[-1]
        count = len(values)
        return scorer.costs(values, _ONE_ROW.repeat(count), np.full(count, clock), self.memory)

    def judge(self, frames: Frames, costs: Floats | None) -> Evidence | None:
        """What the frames say by themselves: the mean of samples, and otherwise the last."""
        feed = self.feed
        if costs is not None:
            scores = scores_from_costs(feed.model, costs)
        elif frames.values.shape == (1,):
            return evidence_of(frames.values.tolist(), feed.weighing)
        elif frames.on_off and not feed.is_score:  # a word is sure, whatever the scale
            scores = frames.values * feed.weighing.scale
        else:
            scores = np.asarray(frames.values, np.float64).reshape(len(frames.values), -1)
        known = [row for row in scores.tolist() if not all(map(math.isnan, row))]
        if not known:
            return None
        if feed.reports != "samples" or len(known) == 1:
            return evidence_of(known[-1], feed.weighing)
        mean = np.mean([evidence_of(row, feed.weighing) for row in known], axis=0)
        return tuple((mean - mean.min()).tolist())

    def is_news(self, value: float, label: int, stale: bool, is_on: bool) -> bool:
        """Whether a retained value is a new reading. The broker repeats it at each subscription.

        MQTT 3.1.1 does not say whether a live message was retained. So the broker may still hold a
        value that such a message has replaced. That one is remembered: any that proves outdated,
        and an "on" until the broker is seen to hold something else.
        """
        known = self.value
        if type(self.meter) is Nearest:
            known = self.meter.latest.get(label, (0.0, None))[1]
        is_older = stale and self.value is not None
        is_new = value not in (known, self.outdated) and not is_older
        if value == known:
            self.liveness.confirm()
        proves_outdated = value != known and not is_new
        if proves_outdated or (is_on and not stale):
            self.outdated = value
        elif value != self.outdated:
            self.outdated = None
        return is_new

    def read(
        self, frames: Frames, evidence: Evidence | None, label: int, now: float, rested: int
    ) -> bool:
        """Take a reading. Returns whether it has changed sides, or is a trigger."""
        feed = self.feed
        meter = self.meter
        self.value = value = value_of(frames)
        self.on_off = frames.on_off
        if meter is None:
            self.evidence = evidence
        elif isinstance(meter, Cycle):
            meter.add(feed, value, now)
            self.evidence = evidence
            self.delays = meter.delays(feed)
        else:
            if isinstance(meter, Nearest):
                meter.add(feed, label, value, now)
            else:
                meter.interrupted |= bool(meter.past) and not self.counts
                meter.add(feed, value, now)
            self._read_meter(meter, now)

        earlier_side = self.side
        self.side = NO_LABEL if self.evidence is None else side_of(self.evidence)
        turned = self.side != earlier_side
        if turned or not (self.counts or feed.is_condition):
            self.since = now
        if feed.pulses:
            moved = turned and earlier_side != NO_LABEL
            triggered = moved if feed.is_door else self.side == 1
            if triggered:
                self.since = now
                self.until = now + PULSE
            return triggered

        self.until = self.confirmed_at = math.inf
        is_alone = (turned or not self.counts) and len(frames.values) == 1
        if is_alone and self.evidence and self.side != rested:
            is_guessed = not (feed.source.has_time_settings or frames.on_off)
            if feed.reports == "samples" or is_guessed:
                self.until = now + lone_span(rates_of(self.evidence, self.delays, rested))
            if feed.reports != "samples" and is_guessed:
                self.confirmed_at = now + STANDING
        return turned

    def weigh(self, now: float) -> None:
        """Work out what it says at this moment, and when that changes by itself."""
        self.weigh_at = math.inf
        self.repeatable = None
        if isinstance(self.meter, Rise | Nearest) and self.value is not None:
            self.weigh_at = self._read_meter(self.meter, now)
            side = NO_LABEL if self.evidence is None else side_of(self.evidence)
            if side != self.side:
                self.side = side
                self.since = now
        if self.feed.is_condition:
            self._weigh_condition(now)
            return
        if self.confirmed_at <= now:
            self.until = self.confirmed_at = math.inf
        is_running = now < self.until < math.inf
        if is_running:
            self.weigh_at = min(self.weigh_at, self.until)
        if self.feed.pulses:
            self.standing = ON if is_running else OFF
        elif self.until <= now:
            self.standing = None
            self.weigh_at = min(self.weigh_at, self.confirmed_at)
        else:
            self.standing = evidence = self.evidence
            is_plain = self.feed.is_score and not (self.meter or self.feed.source.decisions)
            if evidence and is_plain and not is_running and self.health is LIVE:
                self.repeatable = evidence[0] - evidence[1]

    def _weigh_condition(self, now: float) -> None:
        if self.side in (NO_LABEL, int(self.is_met)):
            return
        delay = self.feed.on_after if self.side else self.feed.off_after
        if self.since + delay <= now:
            self.is_met = bool(self.side)
        else:
            self.weigh_at = min(self.weigh_at, self.since + delay)

    def _read_meter(self, meter: Rise | Nearest, now: float) -> float:
        scores, changes_at = meter.read(self.feed, now)
        self.evidence = None if scores is None else evidence_of(scores, self.feed.weighing)
        return changes_at

    def forget_reading(self) -> None:
        self.value = self.evidence = self.standing = self.repeatable = None
        self.side = NO_LABEL
        self.is_met = False
        self.until = self.confirmed_at = self.weigh_at = math.inf


def value_of(frames: Frames) -> float:
    """The last number that is not missing, or a digest of the last frame."""
    values = frames.values
    if values.ndim > 1:
        content = values if frames.costs is None else frames.costs
        return float(xxh3_64_intdigest(content[-1].tobytes()) >> 16)
    last: float = values.item(-1)
    return last if last == last else values[~np.isnan(values)].item(-1)
