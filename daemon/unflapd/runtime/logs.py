"""Logs: readable on a terminal, JSON lines otherwise, and never a flood."""

import logging
import sys
from collections import Counter
from collections.abc import Iterable

import structlog

from unflapd.engine.events import Alert, Availability, Event, Forgotten, Gap, Rejected

log = structlog.get_logger()

_PERIOD = 10.0
_PER_PERIOD = 100  # events of one kind
_PER_SUBJECT = 20  # of those, about one topic or region, so that it cannot hide the others


def configure_logs(level: int = logging.INFO) -> None:
    # Both renderers escape control characters in values, which is where users' text goes.
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: structlog.WriteLogger(sys.stderr),
    )


class EventLog:
    """Logs events at a limited rate, and says how many it left out."""

    def __init__(self) -> None:
        self._renewal = 0.0
        self._kinds: Counter[str] = Counter()
        self._subjects: Counter[tuple[str, str]] = Counter()
        self._left_out: Counter[str] = Counter()

    def write(self, events: Iterable[Event]) -> list[Event]:
        """Returns the events to publish: all but the refusals beyond the limit."""
        kept = []
        for event in events:
            match event:
                case Alert(region=region) if self.allows("alert", region):
                    log.info("alert", region=region, state=event.state, frame=event.frame)
                case Availability(region, online) if self.allows("availability", region):
                    log.info("online" if online else "offline", region=region)
                case Forgotten(region) if self.allows("forgotten", region):
                    log.info("forgotten", region=region)
                case Gap(region, lost) if self.allows("gap", region):
                    log.warning("gap in seq", region=region, lost=lost)
                case Rejected(topic, reason):
                    if not self.allows("rejected", topic):
                        continue
                    log.warning("rejected", topic=topic, reason=reason)
            kept.append(event)
        return kept

    def allows(self, kind: str, subject: str = "") -> bool:
        if self._kinds[kind] >= _PER_PERIOD or self._subjects[kind, subject] >= _PER_SUBJECT:
            self._left_out[kind] += 1
            return False
        self._kinds[kind] += 1
        self._subjects[kind, subject] += 1
        return True

    def renew(self, now: float) -> None:
        """Start a new period, if it is time."""
        if now < self._renewal:
            return
        if self._left_out:
            log.info("too many to log", **self._left_out)
        self._renewal = now + _PERIOD
        for counts in (self._kinds, self._subjects, self._left_out):
            counts.clear()
