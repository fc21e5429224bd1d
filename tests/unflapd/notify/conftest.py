import time
from datetime import datetime

import pytest

from tests.unflapd.notify.bench import Bench
from tests.unflapd.notify.targets import Alertmanager, MailServer, Webhook
from unflapd.notify import apprise, failures, notifications, target
from unflapd.runtime.clock import WallClock


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(notifications, "_TICK", 0.02)
    monkeypatch.setattr(failures, "_SHORTEST_DELAY", 0.02)
    monkeypatch.setattr(target, "_LONGEST_DELAY", 0.1)
    monkeypatch.setattr(apprise, "_SETTLING", 0)


@pytest.fixture
def started():
    """`started(server)` starts it, and stops it after the test."""
    servers = []

    def start(server):
        servers.append(server)
        return server.start()

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def hook(started):
    return started(Webhook())


@pytest.fixture
def mail(started):
    return started(MailServer())


@pytest.fixture
def alertmanager(started, tmp_path):
    return started(Alertmanager(tmp_path, started(Webhook())))


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "bench-state"))
    return Bench(tmp_path)


class Clock:
    """Lets time pass at once, in Berlin. To the daemon that is no step of the system's time."""

    def __init__(self, monkeypatch):
        self._ahead = 0.0
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + self._ahead)
        monkeypatch.setattr(WallClock, "read", lambda _: (time.time(), 0.0))
        monkeypatch.setattr(WallClock, "step_since", lambda *_: 0.0)

    def set(self, local):
        self.advance(datetime.fromisoformat(local).timestamp() - time.time() + 0.001)

    def advance(self, seconds):
        self._ahead += seconds


@pytest.fixture
def clock():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield Clock(monkeypatch)
    time.tzset()
