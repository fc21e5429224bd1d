"""From a region to its stored form. `loading` is the reverse.

It runs for every region that a message has touched, so fields go by position.
"""

from typing import Any

from unflap.arrays import Memory
from unflapd.engine import stored
from unflapd.engine.cycle import Cycle
from unflapd.engine.frame_region import FrameRegion
from unflapd.engine.inputs import Input, TimedInput
from unflapd.engine.lateness import Lateness
from unflapd.engine.level import Cause, Level, PendingChange, Stamp
from unflapd.engine.meters import Meter, Nearest, Rise
from unflapd.engine.pipeline import Pipeline
from unflapd.engine.region import Region
from unflapd.engine.sightings import Sightings
from unflapd.engine.timed_region import TimedRegion


def save(region: Region[Any], backgrounds: bool = True) -> bytes:
    """Without `backgrounds`, the scorers' memory is left out."""
    inputs = []
    decoder: stored.Row | stored.Level | None = None
    if type(region) is TimedRegion:
        decoder = _level(region)
        for input in region.inputs:
            inputs.append(_input(input, _reading(input), input.memory if backgrounds else None))
    elif type(region) is FrameRegion and region.pipeline:
        decoder = _row(region, region.pipeline)
        memory = None
        if backgrounds and region.pipeline.memory.size:
            memory = region.pipeline.memory[region.row]
        inputs.append(_input(region.inputs[0], None, memory))
    states = region.feeds[0].states
    return stored.encode(stored.Record(stored.FORMAT, states, _published(region), inputs, decoder))


def _published(region: Region[Any]) -> stored.Published:
    return stored.Published(
        region.born,
        region.frames,
        region.online,
        region.online_since,
        region.state,
        region.since,
        region.reason,
        region.episode,
        region.last_alert,
        region.muted_until,
    )


# An input.


def _input(input: Input, reading: stored.Reading | None, memory: Memory | None) -> stored.Input:
    liveness = input.liveness
    saved_liveness = stored.Liveness(
        liveness.heard,
        liveness.first_heard,
        liveness.last_pause,
        liveness.newer_pause,
        liveness.older_pause,
        liveness.period_began,
        liveness.lossy,
        liveness.offline_since,
        liveness.dropped_at,
        liveness.missing_since,
        liveness.unconfirmed_at,
    )
    meaning = input.feed.meanings[input.zone]
    saved = stored.Input(input.topic, meaning, input.shape, saved_liveness, reading)
    saved.unit = input.feed.unit
    if memory is not None:
        saved.memory = memory.tobytes()
    numbering = input.numbering
    if numbering:
        saved.numbering = numbering.seq, numbering.recent_frames, numbering.recent_messages
    return saved


def _reading(input: TimedInput) -> stored.Reading:
    saved = stored.Reading(input.value, input.on_off, input.evidence, input.since)
    saved.outdated = input.outdated
    saved.reported = input.reported
    saved.gave_way = input.gave_way
    saved.until = input.until
    saved.confirmed_at = input.confirmed_at
    saved.outage = input.outage
    saved.is_met = input.is_met
    if input.meter:
        saved.meter = _meter(input.meter)
    if input.lateness:
        saved.lateness = _lateness(input.lateness)
    if input.sightings:
        saved.sightings = _sightings(input.sightings)
    return saved


def _lateness(lateness: Lateness) -> stored.Lateness:
    return stored.Lateness(
        lateness.sent,
        lateness.waited,
        lateness.away,
        lateness.budget,
        lateness.overcounted,
        lateness.span,
        lateness.ahead,
    )


def _sightings(sightings: Sightings) -> stored.Sightings:
    return stored.Sightings(
        sightings.began,
        sightings.counts_from,
        sightings.is_whole,
        sightings.last,
        sightings.lengths,
    )


def _meter(meter: Meter) -> stored.Rise | stored.Nearest | stored.Cycle:
    if isinstance(meter, Rise):
        return stored.Rise(list(meter.past), meter.overdue, meter.interrupted)
    if isinstance(meter, Nearest):
        return stored.Nearest(dict(meter.latest))
    return _cycle(meter)


def _cycle(cycle: Cycle) -> stored.Cycle:
    runs: list[stored.PowerRun] = []
    for run in cycle.runs:
        pauses = [(pause.at, pause.length, False) for pause in run.pauses]
        runs.append((run.start, run.stop, False, pauses, run.peak))
    return stored.Cycle(runs, cycle.watts, cycle.clock, cycle.spacings, 0.0, cycle.waits)


# A decoder.


def _row(region: FrameRegion, pipeline: Pipeline[FrameRegion]) -> stored.Row:
    undecided: list[stored.OpenFrame | None] = []
    for stamp in region.undecided:
        if stamp is None:
            undecided.append(None)
        else:
            undecided.append((stamp.time, stamp.mark.seq, stamp.mark.ts, stamp.mark.end))
    penalty = float(pipeline.feed.model.penalty)
    return stored.Row(pipeline.bank.save(region.row), penalty, undecided, region.first_evidence)


def _level(region: TimedRegion) -> stored.Level:
    decoder = region.level.decoder
    saved = stored.Level(decoder.label, decoder.rates, None, region.ahead)
    saved.backlog_until = region.backlog_until
    if decoder.paths:
        saved.motion = _motion(region.level)
    if region.feeds[0].source.decisions:
        saved.reported = region.reported
    else:
        saved.reported = region.frames  # none are owed if somebody begins to ask for decisions
    if region.hold:
        saved.stays = region.hold.stays
    return saved


def _motion(level: Level) -> stored.Motion:
    decoder = level.decoder
    paths = []
    for path in decoder.paths:
        paths.append([(label, _stamp(stamp)) for label, stamp in path])
    pending = None
    if level.pending:
        pending = _pending(level.pending)
    return stored.Motion(
        decoder.costs,
        decoder.rested,
        _stamp(decoder.stamp),
        paths,
        decoder.clock,
        decoder.due,
        pending,
        _stamp(level.overtaken),
    )


def _pending(pending: PendingChange) -> stored.Pending:
    at_peak = None
    account = pending.at_peak
    if account:
        at_peak = _cause(account.cause), account.seconds, account.span, account.had_help
    return stored.Pending(
        pending.time,
        pending.began,
        _cause(pending.cause),
        pending.cause_since,
        [(_cause(cause), seconds) for cause, seconds in pending.seconds.items()],
        pending.first_spoke,
        pending.peak,
        pending.peak_time,
        at_peak,
    )


def _cause(cause: Cause) -> stored.Cause:
    return cause.label, cause.input


def _stamp(stamp: Stamp | None) -> stored.Stamp | None:
    if stamp is None:
        return None
    return stamp.time, stamp.frame, stamp.seq, stamp.ts
