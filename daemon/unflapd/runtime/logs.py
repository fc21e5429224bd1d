"""Logging the engine's events, at a rate that never floods the log."""

from collections.abc import Iterable

from unflapd.engine import Alert, Availability, Event, Forgotten, FramesLost, InputHealth, Rejected
from unflapd.runtime.rate_limit import RateLimit
from unflapd.text.logs import log


class EventLog:
    """Logs events at a limited rate, and says how many it left out."""

    def __init__(self) -> None:
        self._limit = RateLimit()
        self.allows = self._limit.allows

    def write_overload(self, dropped: int) -> None:
        if self.allows("overload"):
            log.warning("too far behind; dropped QoS 0 messages", count=dropped)

    def write(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case Alert(region=region) if self.allows("alert", region):
                    log.info("alert", region=region, state=event.state, frame=event.frame)
                case Availability(region, online) if self.allows("availability", region):
                    availability = "online" if online else "offline"
                    if event.reason:
                        log.info(availability, region=region, reason=event.reason)
                    else:
                        log.info(availability, region=region)
                case InputHealth(region, input, health) if self.allows("input", region):
                    log.info(f"input {health}", region=region, input=input, reason=event.reason)
                case Forgotten(region) if self.allows("forgotten", region):
                    log.info("forgotten", region=region)
                case FramesLost(region, lost) if self.allows("gap", region):
                    log.warning("gap in seq", region=region, lost=lost)
                case Rejected(topic, reason) if self.allows("rejected", topic):
                    log.warning("rejected", topic=topic, reason=reason)

    def renew(self, now: float) -> None:
        if left_out := self._limit.renew(now):
            log.info("too many to log", **left_out)
