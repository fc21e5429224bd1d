"""The daemon's log, on standard error: columns on a terminal, and JSON lines otherwise.

    log.warning("rejected", topic=topic, reason=reason)

The event is fixed text. Users' text goes in the fields, where control characters are escaped.

structlog writes the same lines, but it imports rich wherever that is installed. The two would be
an eighth of the memory of a small daemon.
"""

import contextlib
import json
import logging
import os
import sys
from datetime import UTC, datetime

_COLOURS = {"info": "\x1b[32m", "warning": "\x1b[33m", "error": "\x1b[31m"}
_RESET = "\x1b[0m"

_least_severity = logging.INFO


def show_only(least_severity: int) -> None:
    """Leave out what is less severe than this, such as `logging.WARNING`."""
    global _least_severity
    _least_severity = least_severity


def info(event: str, /, **fields: object) -> None:
    if _least_severity <= logging.INFO:
        _write("info", event, fields)


def warning(event: str, /, **fields: object) -> None:
    if _least_severity <= logging.WARNING:
        _write("warning", event, fields)


def error(event: str, /, **fields: object) -> None:
    _write("error", event, fields)


def _write(severity: str, event: str, fields: dict[str, object]) -> None:
    """A log that cannot be written, on a full disk or a closed pipe, only loses its lines."""
    if sys.stderr is None:
        return
    timestamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    if sys.stderr.isatty():
        line = _as_columns(timestamp, severity, event, fields)
    else:
        entry = {**fields, "event": event, "level": severity, "timestamp": timestamp}
        line = json.dumps(entry, default=repr)
    # Unbuffered, or Python would try the lost lines again at its exit, and fail.
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="backslashreplace"))


def _as_columns(timestamp: str, severity: str, event: str, fields: dict[str, object]) -> str:
    heading = f"{severity:9}"
    if os.name == "posix" and not os.environ.get("NO_COLOR"):
        heading = _COLOURS[severity] + heading + _RESET
    details = " ".join(f"{name}={value!r}" for name, value in fields.items())
    return f"{timestamp} [{heading}] {event:30} {details}".rstrip()
