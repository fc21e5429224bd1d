"""From a region to its stored form."""

from typing import Any

from unflapd.engine import stored
from unflapd.engine.cycle import Cycle
from unflapd.engine.frame_region import FrameRegion
from unflapd.engine.inputs import Input, TimedInput
from unflapd.engine.level import Level, PendingChange, Stamp
from unflapd.engine.meters import Meter, Rise
from unflapd.engine.region import Region
from unflapd.engine.timed_region import TimedRegion


def save(region: Region[Any], backgrounds: bool = True) -> bytes:
    published = stored.Published(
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
    inputs = []
    decoder: stored.Row | stored.Level | None = None
    if type(region) is TimedRegion:
        decoder = _level(region)
        for input in region.inputs:
            memory = input.memory.tobytes() if backgrounds and input.memory is not None else b""
            inputs.append(_input(input, _reading(input), memory))
    elif type(region) is FrameRegion and (pipeline := region.pipeline):
        undecided = [
            stamp and (stamp[0], stamp[1].seq, stamp[1].ts, stamp[1].end)
            for stamp in region.undecided
        ]
        penalty = float(pipeline.feed.model.penalty)
        saved = pipeline.bank.save(region.row)
        decoder = stored.Row(saved, penalty, undecided, region.first_evidence)
        has_memory = backgrounds and pipeline.memory.size
        memory = pipeline.memory[region.row].tobytes() if has_memory else b""
        inputs.append(_input(region.inputs[0], None, memory))
    states = region.feeds[0].states
    return stored.encode(stored.Record(stored.FORMAT, states, published, inputs, decoder))


def _input(input: Input, reading: stored.Reading | None, memory: bytes) -> stored.Input:
    own = input.liveness
    liveness = stored.Liveness(
        own.heard,
        own.first_heard,
        own.last_pause,
        own.newer_pause,
        own.older_pause,
        own.period_began,
        own.lossy,
        own.offline_since,
        own.dropped_at,
        own.missing_since,
        own.unconfirmed_at,
    )
    numbering = None
    if seen := input.numbering:
        numbering = seen.seq, seen.recent_frames, seen.recent_messages
    meaning = input.feed.meanings[input.zone]
    unit = input.feed.unit
    return stored.Input(
        input.topic, meaning, input.shape, liveness, reading, memory, numbering, unit
    )


def _reading(input: TimedInput) -> stored.Reading:
    lateness = None
    if late := input.lateness:
        lateness = stored.Lateness(
            late.sent, late.waited, late.away, late.budget, late.overcounted, late.span, late.ahead
        )
    meter = _meter(input.meter) if input.meter else None
    sightings = None
    if seen := input.sightings:
        sightings = stored.Sightings(
            seen.began, seen.counts_from, seen.is_whole, seen.last, seen.lengths
        )
    return stored.Reading(
        input.value,
        input.on_off,
        input.evidence,
        input.since,
        meter,
        lateness,
        input.outdated,
        input.reported.value,
        input.gave_way,
        input.until,
        input.confirmed_at,
        input.outage,
        sightings,
        input.is_met,
    )


def _meter(meter: Meter) -> stored.Rise | stored.Nearest | stored.Cycle:
    if isinstance(meter, Rise):
        return stored.Rise(meter.past, meter.overdue, meter.interrupted)
    if isinstance(meter, Cycle):
        runs: list[stored.PowerRun] = []
        for run in meter.runs:
            pauses = [(at, length, False) for at, length in run.pauses]
            runs.append((run.start, run.stop, False, pauses, run.peak))
        return stored.Cycle(runs, meter.watts, meter.clock, meter.spacings, 0.0, meter.waits)
    return stored.Nearest(meter.latest)


def _level(region: TimedRegion) -> stored.Level:
    decoder = region.level.decoder
    motion = _motion(region.level) if decoder.paths else None
    # Where nobody asks for decisions, none are owed if somebody begins to.
    reported = region.reported if region.feeds[0].source.decisions else region.frames
    return stored.Level(
        decoder.label,
        decoder.rates,
        motion,
        region.ahead,
        backlog_until=region.backlog_until,
        reported=reported,
        stays=region.hold.stays if region.hold else {},
    )


def _motion(level: Level) -> stored.Motion:
    decoder = level.decoder
    paths = [[(label, _stamp(stamp)) for label, stamp in path] for path in decoder.paths]
    pending = _pending(level.pending) if level.pending else None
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
    if account := pending.at_peak:
        at_peak = account.cause, account.seconds, account.span, account.had_help
    return stored.Pending(
        pending.time,
        pending.began,
        pending.cause,
        pending.cause_since,
        list(pending.seconds.items()),
        pending.first_spoke,
        pending.peak,
        pending.peak_time,
        at_peak,
    )


def _stamp(stamp: Stamp | None) -> stored.Stamp | None:
    return stamp and stamp[:4]
