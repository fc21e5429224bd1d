"""An input: one topic of a region, or one field of it.

An input knows nothing of its region. It answers questions and says what has happened to it, and
the region acts on that. Its `liveness` follows the engine's clock. All other moments are on the
region's own clock, which late readings can put ahead.

A reading goes through three steps. `judge` says what it is worth by itself. `read` makes it the
input's reading. `weigh` works out what the input says at some moment, which can change although
nothing comes: a trigger ends, a lone sample runs out, a rise fades. `check` and `weigh` each say
when they are next needed, so that an input at rest costs nothing.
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
from unflapd.engine.delivery import Delivery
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

# The two sides of a reading, which are also the two labels of its region.
OFF_SIDE = 0
ON_SIDE = 1
# A sure reading of each: what it costs either label.
ON: Evidence = (1.0, 0.0)
OFF: Evidence = (0.0, 1.0)

_AT_ONCE = -math.inf
_ONE_ROW = np.zeros(1, np.int64)
_NO_DELAYS = Delays(0.0, 0.0, 0.0, 0.0, 0)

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
    numbering: Numbering | None = None
    channel: Channel | None = None  # of its last reading in the trace
    # As of the last `check`.
    health: Health = Health.LOST
    counts: bool = False  # its reading does
    check_at: float = _AT_ONCE  # or earlier than need be

    @property
    def name(self) -> str:
        return self.feed.input_name(self.topic)

    def why_not_live(self, clock: float) -> str:
        """Or nothing, if it is."""
        if self.health is LIVE:
            return ""
        if self.feed.source.entity and self.liveness.offline_since < math.inf:
            return "it is unavailable, or Home Assistant is out of reach"
        return self.liveness.explain(clock)

    def check(self, clock: float) -> None:
        self.health, self.counts, self.check_at = self.liveness.check(clock)

    def recheck(self) -> None:
        """Its liveness has changed, so the region's next update must `check` it."""
        self.check_at = _AT_ONCE


@dataclass(slots=True, eq=False)
class TimedInput(Input):
    """An input of a region that counts seconds."""

    delays: Delays = _NO_DELAYS  # its region sets them
    reported: Health = LIVE  # what the last `InputHealth` said
    memory: Memory | None = None  # the scorer's
    picture: Floats | None = None
    meter: Meter | None = None
    lateness: Lateness | None = None
    sightings: Sightings | None = None  # in a room that can be held
    # The reading.
    value: float | None = None  # a number, or a digest of anything larger
    on_off: bool = False  # it was sent as a word
    evidence: Evidence | None = None
    side: int = NO_LABEL  # the label that the evidence speaks for
    since: float = 0.0  # when it last changed sides, came back, or was triggered
    until: float = math.inf  # the end of a trigger, or of all that a lone sample may count
    confirmed_at: float = math.inf  # when a lone number has stood for long enough
    outage: float = 0.0  # the length of the one in which it changed sides
    outdated: float | None = None  # a value that the broker retains, though it has been replaced
    gave_way: bool = False  # another input has turned on since this one was last live
    # As of the last `weigh`.
    is_met: bool = False  # of a condition
    standing: Evidence | None = None  # what it says now; None while it waits for a second sample
    repeatable: float | None = None  # the strength of a number that would change nothing
    weigh_at: float = math.inf

    def __post_init__(self) -> None:
        self.meter = new_meter(self.feed)

    @property
    def is_on(self) -> bool:
        """Whether its reading keeps a region of two labels from clearing."""
        return self.side == ON_SIDE and not self.feed.pulses

    @property
    def says_on(self) -> bool:
        """Unlike `is_on`, this holds during a trigger, and not once a lone sample has run out."""
        return self.standing is not None and self.standing[OFF_SIDE] > 0

    def rates(self, rested: int) -> Rates | None:
        """What it says now, in a region that last rested on this label."""
        if self.standing is None:
            return None
        return cached_rates(self.standing, self.delays, rested)

    def check(self, clock: float) -> None:
        Input.check(self, clock)
        if self.health is not LIVE:
            self.repeatable = None

    def forget_reading(self) -> None:
        self.value = None
        self.evidence = None
        self.side = NO_LABEL
        self.until = math.inf
        self.confirmed_at = math.inf
        self.is_met = False
        self.standing = None
        self.repeatable = None
        self.weigh_at = math.inf

    # What a reading is worth.

    def score(self, frames: Frames, clock: float) -> Floats:
        """Costs (N, K), for frames that are not scores already."""
        if frames.costs is not None:
            return frames.costs
        model = self.feed.model
        if frames.jpeg:
            model = model.for_jpeg
        if self.memory is None:
            self.memory = np.zeros((1, model.scorer.memory_size(self.shape)), np.float32)
        values = np.ascontiguousarray(frames.values, np.float64)
        if values.ndim == 3:
            self.picture = values[-1]
        rows = _ONE_ROW.repeat(len(values))
        clocks = np.full(len(values), clock)
        return model.scorer.costs(values, rows, clocks, self.memory)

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

        rows = [row for row in scores.tolist() if not all(map(math.isnan, row))]
        if not rows:
            return None
        if feed.reports != "samples" or len(rows) == 1:
            return evidence_of(rows[-1], feed.weighing)
        mean = np.mean([evidence_of(row, feed.weighing) for row in rows], axis=0)
        return tuple((mean - mean.min()).tolist())

    def is_news(self, delivery: Delivery, evidence: Evidence | None) -> bool:
        """Whether a retained value is a new reading. The broker repeats it at each subscription.

        MQTT 3.1.1 does not say whether a live message was retained. So the broker may still hold a
        value that such a message has replaced. That one is remembered: any that proves outdated,
        and an "on" until the broker is seen to hold something else.
        """
        value = value_of(delivery.frames)
        is_stale = delivery.arrival.stale
        is_repeat = value == self._last_value(delivery.label)
        is_older = is_stale and self.value is not None
        proves_outdated = not is_repeat and (is_older or value == self.outdated)
        is_switch = self.feed.binary and not (self.meter or self.feed.pulses)
        is_on = is_switch and side_or_none(evidence) == ON_SIDE

        if is_repeat:
            self.liveness.confirm()
        if proves_outdated or (is_on and not is_stale):
            self.outdated = value
        elif value != self.outdated:
            self.outdated = None
        self.recheck()
        return not (is_repeat or proves_outdated)

    def _last_value(self, label: int) -> float | None:
        if not isinstance(self.meter, Nearest):
            return self.value
        if label not in self.meter.latest:
            return None
        return self.meter.latest[label].value

    # Taking a reading.

    def read(self, delivery: Delivery, evidence: Evidence | None, now: float, rested: int) -> bool:
        """Returns whether it has changed sides, or is a trigger."""
        frames = delivery.frames
        value = value_of(frames)
        # After a gap, Home Assistant restates what an entity had. That is no second sample.
        is_restated = bool(self.feed.source.entity) and value == self.value
        self.value = value
        self.on_off = frames.on_off
        self.evidence = evidence
        if self.meter:
            self._add_to_meter(self.meter, self.value, delivery.label, now)
        self.weigh_at = _AT_ONCE

        side_before = self.side
        self.side = side_or_none(self.evidence)
        has_turned = self.side != side_before
        if has_turned or not (self.counts or self.feed.is_condition):
            self.since = now
        if self.feed.pulses:
            has_turned = self._take_trigger(side_before, now)
        elif not (is_restated and self.confirmed_at < math.inf):
            self.until = math.inf
            self.confirmed_at = math.inf
            is_lone = (has_turned or not self.counts) and len(frames.values) == 1
            if is_lone and self.evidence and self.side != rested:
                self._limit_lone_reading(self.evidence, now, rested)

        self._hear(delivery)
        if has_turned:
            self._note_turn(delivery)
        return has_turned

    def _add_to_meter(self, meter: Meter, value: float, label: int, now: float) -> None:
        if isinstance(meter, Cycle):
            meter.add(self.feed, value, now)
            self.delays = meter.delays(self.feed)
            return
        if isinstance(meter, Nearest):
            meter.add(self.feed, label, value, now)
        else:
            if meter.past and not self.counts:  # a rise never spans a time in which it was lost
                meter.interrupted = True
            meter.add(self.feed, value, now)
        self._read_meter(meter, now)

    def _take_trigger(self, side_before: int, now: float) -> bool:
        """Returns whether the reading is one. A door triggers as it opens, and as it closes."""
        if self.feed.is_door:
            is_trigger = side_before not in (NO_LABEL, self.side)
        else:
            is_trigger = self.side == ON_SIDE
        if is_trigger:
            self.since = now
            self.until = now + PULSE
        return is_trigger

    def _limit_lone_reading(self, evidence: Evidence, now: float, rested: int) -> None:
        """A change takes two samples that agree. So does a number that may be a sample."""
        is_sample = self.feed.reports == "samples"
        may_be_sample = not (self.feed.source.has_time_settings or self.on_off)
        if is_sample or may_be_sample:
            self.until = now + lone_span(rates_of(evidence, self.delays, rested))
        if may_be_sample and not is_sample:
            self.confirmed_at = now + STANDING

    def _hear(self, delivery: Delivery) -> None:
        """A reading is also a sign of life."""
        arrival = delivery.arrival
        liveness = self.liveness
        if liveness.hear(arrival.clock, arrival.waited > 0) or self.health is not LIVE:
            self.recheck()
        liveness.lossy = not (arrival.qos or arrival.retained)
        if not delivery.device_is_offline:
            liveness.offline_since = math.inf
        elif liveness.offline_since == math.inf:  # a bridge may repeat a reading from its cache
            liveness.offline_since = -math.inf
            self.recheck()

    def _note_turn(self, delivery: Delivery) -> None:
        self.outage = delivery.arrival.waited
        if delivery.arrival.retained:
            self.outage = 0.0
        if self.lateness:
            self.lateness.overcounted = 0.0

    # What it says now.

    def weigh(self, now: float) -> None:
        """Work out what it says at this moment, and when that changes by itself."""
        self.weigh_at = math.inf
        self.repeatable = None
        if isinstance(self.meter, Rise | Nearest) and self.value is not None:
            self._weigh_meter(self.meter, now)
        if self.feed.is_condition:
            self._weigh_condition(now)
            return

        if self.confirmed_at <= now:
            self.until = math.inf
            self.confirmed_at = math.inf
        is_running_out = now < self.until < math.inf
        if is_running_out:
            self.weigh_at = min(self.weigh_at, self.until)

        if self.feed.pulses:
            self.standing = ON if is_running_out else OFF
        elif self.until <= now:
            self.standing = None
            self.weigh_at = min(self.weigh_at, self.confirmed_at)
        else:
            self.standing = self.evidence
            if self.evidence and not is_running_out and self._can_skip_repeats:
                self.repeatable = self.evidence[OFF_SIDE] - self.evidence[ON_SIDE]

    @property
    def _can_skip_repeats(self) -> bool:
        needs_every_reading = self.meter or self.feed.source.decisions
        return self.feed.is_score and self.health is LIVE and not needs_every_reading

    def _weigh_meter(self, meter: Rise | Nearest, now: float) -> None:
        self.weigh_at = self._read_meter(meter, now)
        side = side_or_none(self.evidence)
        if side != self.side:
            self.side = side
            self.since = now

    def _weigh_condition(self, now: float) -> None:
        if self.side == ON_SIDE and not self.is_met:
            changes_at = self.since + self.feed.on_after
        elif self.side == OFF_SIDE and self.is_met:
            changes_at = self.since + self.feed.off_after
        else:
            return
        if changes_at <= now:
            self.is_met = not self.is_met
        else:
            self.weigh_at = min(self.weigh_at, changes_at)

    def _read_meter(self, meter: Rise | Nearest, now: float) -> float:
        """Take its evidence from the meter. Returns when that changes by itself."""
        scores, changes_at = meter.read(self.feed, now)
        self.evidence = None
        if scores is not None:
            self.evidence = evidence_of(scores, self.feed.weighing)
        return changes_at


def side_or_none(evidence: Evidence | None) -> int:
    if evidence is None:
        return NO_LABEL
    return side_of(evidence)


def value_of(frames: Frames) -> float:
    """The last number that is not missing, or a digest of the last frame."""
    values = frames.values
    if values.ndim > 1:
        content = values if frames.costs is None else frames.costs
        digest = xxh3_64_intdigest(content[-1].tobytes())
        return float(digest >> 16)  # as many bits as a float keeps
    last: float = values.item(-1)
    if math.isnan(last):
        last = values[~np.isnan(values)].item(-1)
    return last
