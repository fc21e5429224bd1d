"""From a decision to the events that announce it."""

from unflap.arrays import Box
from unflap.scorers.base import IDLE
from unflapd.engine.events import Alert, Event, State
from unflapd.engine.region import Region


def announce(
    region: Region, frame: int, state: str, delay: int, forced: bool, box: Box | None
) -> list[Event]:
    """Move the region to the state of one of its undecided frames."""
    previous, stamp = region.state, region.undecided[frame - region.frames]
    # Missing frames alone would come out as idle, for no better reason than a tie.
    region.in_step = stamp is not None
    if stamp is None or state == previous:
        return []
    time, mark = stamp
    region.state, region.since = state, time
    changed = State(region.name, state, time)
    if previous is None and state == IDLE:
        return [changed]
    alert_id = region.alert_id(frame)
    if state != IDLE or region.episode is None:
        region.episode = alert_id
    alert = Alert(
        alert_id,
        region.episode,
        region.name,
        state,
        previous,
        frame,
        mark,
        time,
        delay,
        forced,
        box,
    )
    return [alert, changed]
