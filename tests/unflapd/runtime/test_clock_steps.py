"""The system's time is set while the daemon runs, or between two runs."""

import time

import pytest

from tests.unflapd.runtime.test_daemon import ALERTS, STATE, barrier
from tests.unflapd.runtime.test_delays import motion, seconds
from tests.unflapd.runtime.test_processor import restored
from unflapd.runtime import clock

DAYS = 3 * 86400
# The daemon's `time.time` is ahead by as many seconds as a file says.
SETTABLE_TIME = """
import os, pathlib, time
real, ahead = time.time, pathlib.Path(os.environ["AHEAD"])
time.time = lambda: real() + float(ahead.read_text())
"""


@pytest.fixture
def set_ahead(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SETTABLE_TIME)

    def set_to(seconds):
        (tmp_path / "next").write_text(str(seconds))
        (tmp_path / "next").replace(tmp_path / "ahead")

    set_to(0)
    set_to.env = {"PYTHONPATH": str(tmp_path), "AHEAD": str(tmp_path / "ahead")}
    return set_to


@pytest.mark.parametrize("step", [DAYS, -DAYS])
@pytest.mark.parametrize("while_stopped", [False, True])
async def test_a_step_ends_no_mute_and_stretches_no_reason(
    mosquitto, daemons, peers, set_ahead, step, while_stopped
):
    broker = mosquitto()
    peer = await peers(broker.port)
    daemon = await daemons(broker.url, motion("2s"), set_ahead.env).start()
    peer.publish("motion", "OFF")
    await peer.expect(STATE)
    peer.publish("unflap/a/command", {"mute": "1h"})
    peer.publish("motion", "ON")
    await barrier(peer)
    if while_stopped:
        daemon.stop()
    set_ahead(step)
    if while_stopped:
        await daemon.start()
    (alert,) = await peer.expect(ALERTS)
    assert (alert["reason"], alert["muted"]) == ("on for 2 s", True)
    assert seconds(alert["time"]) == pytest.approx(time.time() + step, abs=100)
    assert alert["lasted"] < 100


def test_after_a_boot_into_the_past_queued_readings_may_have_waited_long(monkeypatch, tmp_path):
    records = restored().checkpoint().records
    earlier = time.time() - DAYS
    monkeypatch.setattr(time, "time", lambda: earlier)
    (tmp_path / "boot_id").write_text("another")
    monkeypatch.setattr(clock, "_BOOT_ID", tmp_path / "boot_id")
    assert restored(records).uptime.waited >= 86400
