"""The daemon's log, on standard error: columns on a terminal, and JSON lines otherwise.

    log.warning("rejected", topic=topic, reason=reason)

The event is fixed text. Users' text goes in the fields, where control characters are escaped.
"""

import contextlib
import importlib
import logging
import os
import sys

if "rich" not in sys.modules:
    # structlog loads rich wherever it is installed, for tracebacks that the daemon never shows.
    # That is 5 MB, an eighth of a house's private memory. An entry of None makes an import fail.
    sys.modules["rich"] = None  # type: ignore[assignment]
    importlib.import_module("structlog")
    del sys.modules["rich"]

import structlog


class _StandardError:
    """A log that cannot be written, on a full disk or a closed pipe, only loses its lines."""

    def write(self, line: str) -> None:
        if sys.stderr is None:
            return
        # Unbuffered, or Python would try the lost lines again at its exit, and fail.
        with contextlib.suppress(OSError):
            os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = critical = write


def configure_logs(least_severity: int = logging.INFO) -> None:
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if sys.stderr is not None and sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(least_severity),
        logger_factory=_StandardError,
    )


configure_logs()  # structlog's default is standard output, where commands print their results
log = structlog.get_logger()
