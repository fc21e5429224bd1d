"""From a decision to the events that announce it."""

from unflap.arrays import Box
from unflap.scorers.base import IDLE
from unflapd.engine.events import Alert, Event, State
from unflapd.engine.region import Region


def announce(
    region: Region, frame: int, state: str, delay: int, forced: bool, box: Box | None
) -> list[Event]:
    """Move the region to the state of one of its undecided frames."""
    previous = region.state
    if state == previous or region.first_evidence is None or frame < region.first_evidence:
        return []
    time, mark = region.undecided[frame - region.frames]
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
