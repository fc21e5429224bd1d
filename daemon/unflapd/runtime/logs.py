"""Logs: readable on a terminal, JSON lines otherwise, and never a flood."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterable

import structlog

from unflapd.engine import Alert, Availability, Event, Forgotten, Gap, InputHealth, Rejected
from unflapd.runtime.clock import RateLimit

log = structlog.get_logger()


class _StandardError:
    """A log that cannot be written, on a full disk or a closed pipe, only loses its lines."""

    def write(self, line: str) -> None:
        if sys.stderr is not None:
            # Unbuffered, or Python would try the lost lines again at its exit, and fail.
            with contextlib.suppress(OSError):
                os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = critical = write


def configure_logs(level: int = logging.INFO) -> None:
    # Both renderers escape control characters in values, which is where users' text goes.
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if sys.stderr is not None and sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_StandardError,
    )


class EventLog:
    """Logs events at a limited rate, and says how many it left out."""

    def __init__(self) -> None:
        self._limit = RateLimit()
        self.allows = self._limit.allows

    def write(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case Alert(region=region) if self.allows("alert", region):
                    log.info("alert", region=region, state=event.state, frame=event.frame)
                case Availability(region, online) if self.allows("availability", region):
                    cause = {"reason": event.reason} if event.reason else {}
                    log.info("online" if online else "offline", region=region, **cause)
                case InputHealth(region, input, health) if self.allows("input", region):
                    log.info(f"input {health}", region=region, input=input, reason=event.reason)
                case Forgotten(region) if self.allows("forgotten", region):
                    log.info("forgotten", region=region)
                case Gap(region, lost) if self.allows("gap", region):
                    log.warning("gap in seq", region=region, lost=lost)
                case Rejected(topic, reason) if self.allows("rejected", topic):
                    log.warning("rejected", topic=topic, reason=reason)

    def renew(self, now: float) -> None:
        if left_out := self._limit.renew(now):
            log.info("too many to log", **left_out)
