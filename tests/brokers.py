"""Real brokers on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from unflapd.mqtt.embedded import free_port

# Every Mosquitto to test against: a list of paths like PATH, or else the installed one.
_LISTED = os.environ.get("UNFLAP_MOSQUITTO") or shutil.which(
    "mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin"
)
MOSQUITTOS = _LISTED.split(os.pathsep) if _LISTED else []
ROOMY = "max_queued_messages 200000"

_EMBEDDED = """
import asyncio, sys
from unflapd.mqtt.embedded import embedded_broker
async def serve():
    async with embedded_broker(int(sys.argv[1])):
        await asyncio.Event().wait()
asyncio.run(serve())
"""


def require(found, what):
    """Skip a test that needs a missing program, except in CI, which installs them all."""
    if not found:
        (pytest.fail if os.environ.get("UNFLAP_NO_SKIPS") else pytest.skip)(f"needs {what}")
    return found


def wait_for_port(port, process, seconds=30):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return socket.create_connection(("127.0.0.1", port), timeout=1).close()
        except OSError:
            time.sleep(0.01)
    raise RuntimeError(f"{process.args[0]} did not open port {port}")


class BrokerProcess:
    """Mosquitto with `settings` as further lines of its config, or else the embedded broker."""

    def __init__(self, program, folder: Path, settings=(), anonymous=True):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.folder, self.process = folder, None
        self.command = [sys.executable, "-c", _EMBEDDED, str(self.port)]
        folder.mkdir(parents=True, exist_ok=True)
        if program:
            lines = [
                "user root" if os.geteuid() == 0 else "",
                "persistence true",
                f"persistence_location {folder}/",
                f"allow_anonymous {str(anonymous).lower()}",
                f"listener {self.port} 127.0.0.1",
                *settings,
            ]
            (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
            self.command = [program, "-c", str(folder / "mosquitto.conf")]

    def start(self):
        with (self.folder / "broker.log").open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        wait_for_port(self.port, self.process)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(30)

    def forget(self):
        """Stop, and lose every session and retained message."""
        self.stop(signal.SIGKILL)
        (self.folder / "mosquitto.db").unlink(missing_ok=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


@pytest.fixture
def broker(tmp_path):
    """Mosquitto where it is installed, and otherwise the embedded broker."""
    with BrokerProcess(next(iter(MOSQUITTOS), None), tmp_path / "broker", [ROOMY]) as running:
        yield running


@pytest.fixture(params=MOSQUITTOS or [None], ids=lambda path: "-".join(Path(path or "").parts[-3:]))
def mosquitto(request, tmp_path):
    """Starts each Mosquitto in turn, with the given lines of config."""
    require(request.param, "Mosquitto")
    started = []

    def start(*settings, anonymous=True):
        folder = tmp_path / f"broker{len(started)}"
        started.append(BrokerProcess(request.param, folder, settings, anonymous).start())
        return started[-1]

    yield start
    for running in started:
        running.stop(signal.SIGKILL)
