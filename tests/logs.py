"""Reading what code in the test's own process logs."""

import contextlib
from unittest.mock import patch

from unflapd.text import log


@contextlib.contextmanager
def capture_logs():
    """Yields a list that gets a dict for each line: its fields, `event` and `log_level`."""
    lines = []

    def capture(severity, event, fields):
        lines.append({**fields, "event": event, "log_level": severity})

    with patch.object(log, "_write", capture):
        yield lines
