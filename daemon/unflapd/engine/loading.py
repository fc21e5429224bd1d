"""From the stored form to the working one, part by part. It is the reverse of `saving`."""

import math
from typing import Any

import numpy as np

from unflap.decoding.timed import TimedDecoder
from unflap.evidence import evidence_of
from unflapd.engine import stored
from unflapd.engine.cycle import Cycle
from unflapd.engine.events import Health
from unflapd.engine.frame_region import FrameRegion
from unflapd.engine.inputs import Input, TimedInput, side_or_none
from unflapd.engine.lateness import Lateness
from unflapd.engine.level import Account, Cause, Level, PendingChange, Stamp
from unflapd.engine.meters import Meter, Nearest, Rise, Sample
from unflapd.engine.pipeline import FrameStamp
from unflapd.engine.power_runs import Pause, PowerRun
from unflapd.engine.region import Region
from unflapd.engine.sightings import Sighting, Sightings
from unflapd.engine.timed_region import TimedRegion
from unflapd.payloads.messages import Mark

_DAY = 86400.0


def load_published(region: Region[Any], saved: stored.Published) -> None:
    region.born = saved.born
    region.frames = saved.frames
    region.online = saved.online
    region.online_since = saved.online_since
    region.state = saved.state
    region.since = saved.since
    region.reason = saved.reason
    region.episode = saved.episode
    region.last_alert = saved.last_alert
    region.muted_until = saved.muted_until


# An input.


def load_liveness(input: Input, saved: stored.Liveness) -> None:
    liveness = input.liveness
    liveness.heard = saved.heard
    liveness.first_heard = saved.first_heard
    liveness.last_pause = saved.last_pause
    liveness.newer_pause = saved.newer_pause
    liveness.older_pause = saved.older_pause
    liveness.period_began = saved.period_began
    liveness.lossy = saved.lossy
    liveness.dropped_at = saved.dropped_at
    liveness.missing_since = saved.missing_since
    liveness.unconfirmed_at = saved.unconfirmed_at
    if input.availability_topics:  # or nothing could ever say that it is back
        liveness.offline_since = saved.offline_since


def load_memory(region: Region[Any], input: Input, saved: bytes) -> None:
    """The scorer's, unless it now needs another size."""
    memory = np.frombuffer(saved, np.float32)
    if memory.size != input.feed.model.scorer.memory_size(input.shape):
        return
    if isinstance(input, TimedInput):
        input.memory = memory.reshape(1, -1).copy()
    elif isinstance(region, FrameRegion) and region.pipeline:
        region.pipeline.memory[region.row] = memory


def load_reading(input: TimedInput, saved: stored.Reading) -> None:
    feed = input.feed
    input.value = saved.value
    input.on_off = saved.on_off
    input.since = saved.since
    input.outdated = saved.outdated
    input.reported = Health(saved.reported)
    input.gave_way = saved.gave_way
    input.outage = saved.outage
    input.is_met = saved.is_met
    if saved.sightings:
        input.sightings = _sightings(saved.sightings)
    if saved.meter:
        input.meter = _meter(saved.meter)
    if saved.lateness:
        input.lateness = _lateness(saved.lateness)
    # Under other settings, a reading that was to run out would never count again.
    if feed.pulses or feed.reports == "samples" or saved.confirmed_at < math.inf:
        input.until = saved.until
        input.confirmed_at = saved.confirmed_at

    # The threshold may have moved. Samples may have been a mean, and will soon be replaced.
    if feed.is_score and feed.reports != "samples" and saved.value is not None:
        input.evidence = evidence_of([saved.value], feed.weighing)
    else:
        input.evidence = saved.evidence
    input.side = side_or_none(input.evidence)
    input.weigh_at = -math.inf


def _sightings(saved: stored.Sightings) -> Sightings:
    last = None
    if saved.last:
        last = Sighting(*saved.last)
    return Sightings(saved.began, saved.counts_from, saved.is_whole, last, saved.lengths)


def _lateness(saved: stored.Lateness) -> Lateness:
    return Lateness(
        saved.sent,
        saved.waited,
        saved.away,
        saved.budget,
        saved.overcounted,
        saved.span,
        saved.ahead,
    )


def _meter(saved: stored.Rise | stored.Nearest | stored.Cycle) -> Meter:
    if isinstance(saved, stored.Rise):
        past = [Sample(*sample) for sample in saved.past]
        return Rise(past, saved.overdue, saved.interrupted)
    if isinstance(saved, stored.Nearest):
        return Nearest({label: Sample(*sample) for label, sample in saved.latest.items()})
    runs = []
    for start, stop, _, saved_pauses, peak in saved.runs:
        pauses = [Pause(at, length) for at, length, _ in saved_pauses]
        runs.append(PowerRun(start, stop, pauses, peak))
    return Cycle(runs, saved.watts, saved.clock, saved.spacings, saved.waits)


# A decoder.


def load_row(region: FrameRegion, saved: stored.Row, decoder_fits: bool) -> None:
    """Open frames that the decoder cannot go on with are forced."""
    still_open = 0
    pipeline = region.pipeline
    if decoder_fits and pipeline:
        gain = _gain(saved.penalty, pipeline.feed.model.penalty)
        if gain is not None:
            pipeline.bank.carry(region.row, saved.decoder, gain)
            region.first_evidence = saved.first_evidence
            still_open = pipeline.bank.open_frames(region.row)
    was_open = len(saved.undecided)
    region.force_frames(was_open, still_open)
    for frame in saved.undecided[was_open - still_open :]:
        region.undecided.append(_frame_stamp(frame))


def _gain(old_penalty: float, new_penalty: float) -> float | None:
    """The factor by which running costs grow with the penalty, if there is one."""
    if new_penalty == old_penalty:
        return 1.0
    if 0 < old_penalty < math.inf and new_penalty < math.inf:
        return new_penalty / old_penalty
    return None


def _frame_stamp(saved: stored.OpenFrame | None) -> FrameStamp | None:
    if saved is None:
        return None
    time, seq, ts, end = saved
    return FrameStamp(time, Mark(seq, ts, end))


def load_level(region: TimedRegion, saved: stored.Level) -> None:
    if region.hold:
        region.hold.stays = saved.stays
    if saved.inside_until:
        last_sign = saved.inside_until - _DAY
        for input in region.inputs:
            input.sightings = Sightings(last=Sighting(last_sign, last_sign))
    region.backlog_until = saved.backlog_until
    region.reported = saved.reported
    decoder = TimedDecoder.start(len(saved.rates), saved.label)
    decoder.rates = saved.rates
    region.level = Level(decoder)
    if saved.motion:
        _load_motion(region.level, saved.motion)


def _load_motion(level: Level, saved: stored.Motion) -> None:
    decoder = level.decoder
    decoder.costs = saved.costs
    decoder.rested = saved.rested
    decoder.stamp = _stamp(saved.stamp)
    for path in saved.paths:
        decoder.paths.append(tuple((label, _stamp(stamp)) for label, stamp in path))
    decoder.clock = saved.clock
    decoder.due = saved.due
    if saved.pending:
        level.pending = _pending(saved.pending)
    level.overtaken = _stamp(saved.overtaken)


def _pending(saved: stored.Pending) -> PendingChange:
    at_peak = None
    if saved.at_peak:
        cause, seconds, span, had_help = saved.at_peak
        at_peak = Account(Cause(*cause), seconds, span, had_help)
    return PendingChange(
        saved.time,
        saved.began,
        Cause(*saved.cause),
        saved.cause_since,
        {Cause(*cause): seconds for cause, seconds in saved.seconds},
        saved.first_spoke,
        saved.peak,
        saved.peak_time,
        at_peak,
    )


def _stamp(saved: stored.Stamp | None) -> Stamp | None:
    if saved is None:
        return None
    return Stamp(*saved)
