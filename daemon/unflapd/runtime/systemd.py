"""systemd's notify protocol: datagrams to the socket that it names."""

import contextlib
import math
import os
import socket


class Systemd:
    """Does nothing unless systemd started this process."""

    def __init__(self) -> None:
        self._address = os.environ.get("NOTIFY_SOCKET", "")
        if self._address.startswith("@"):  # an abstract socket
            self._address = "\0" + self._address[1:]
        period = float(os.environ.get("WATCHDOG_USEC", "inf")) / 1e6
        self._spacing = period / 4
        self._due = math.inf
        if math.isfinite(period):
            self._due = -math.inf

    def send(self, *assignments: str) -> None:
        if self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out,
            ):
                out.setblocking(False)
                out.sendto("\n".join(assignments).encode(), self._address)

    def progress(self, now: float) -> None:
        """Feed the watchdog. Only the loop that does the work may call this."""
        if now >= self._due:
            self._due = now + self._spacing
            self.send("WATCHDOG=1")
