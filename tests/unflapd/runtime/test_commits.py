"""Acknowledgements are held to spare the disk, but never so that the broker holds a frame back."""

import json
import shutil
import signal
import urllib.error
import urllib.request

import pytest

from tests.live import until
from tests.unflapd.runtime.test_daemon import SCORES
from unflapd.runtime.commits import Window


def stream(size, rate, seconds):
    """Frames through a broker with this window. Returns the commits, and each frame's wait."""
    window, queue, held, commits, waits = Window(), [], 0, 0, []
    for step in range(seconds * 100):
        now = step / 100
        if step % (100 // rate) == 0:
            queue.append(now)
        while True:
            arrived, queue = queue[: size - held], queue[size - held :]
            waits += [now - sent for sent in arrived]
            held += len(arrived)
            if now < window.deadline(now, held):
                break
            window.released(now)
            held, commits = 0, commits + 1
    return commits, waits


def test_on_a_stock_broker_sixteen_frames_share_a_commit_and_none_waits():
    commits, waits = stream(size=20, rate=10, seconds=160)
    assert (commits, max(waits)) == (100, 0)


@pytest.mark.parametrize("size", [1, 2, 10])
def test_a_small_window_is_found_out_and_then_seldom_tried(size):
    _, waits = stream(size, rate=10, seconds=600)
    assert len(waits) == 6000
    assert max(waits) < 0.31
    assert sum(wait > 0 for wait in waits) < 30


async def test_a_broker_that_sends_one_message_at_a_time_is_not_slowed(mosquitto, daemons, peers):
    broker = mosquitto("max_inflight_messages 1")
    peer = await peers(broker.port)
    await daemons(broker.url, '[[source]]\nmodel = "score"').start()
    peer.send("a", *[0] * 900, *[1] * 9)  # a second for each would outlast the test's patience
    assert (await peer.expect("unflap/a/alert"))[0]["frame"] == 900


async def test_a_deleted_folder_fails_the_health_check_until_it_is_written_again(
    broker, daemons, peers
):
    def healthy():
        try:
            return urllib.request.urlopen(url + "healthz").status == 200
        except urllib.error.HTTPError:
            return False

    peer = await peers(broker.port)
    daemon = await daemons(broker.url, SCORES + '\n[http]\nlisten = "127.0.0.1:0"').start()
    url = json.loads(daemon.logged('"serving"')[0])["url"]
    peer.send("a", *[1] * 9)
    (onset,) = await peer.expect("unflap/a/alert")
    daemon.process.send_signal(signal.SIGSTOP)
    shutil.rmtree(daemon.state)
    daemon.state.touch()  # in the way of a new folder
    daemon.process.send_signal(signal.SIGCONT)
    await until(lambda: not healthy())
    daemon.state.unlink()
    await until(healthy)
    daemon.stop(signal.SIGKILL)
    await daemon.start()
    peer.send("a", *[0] * 9)
    await until(lambda: peer.seen["unflap/a/alert"][-1]["state"] == "idle")
    assert peer.seen["unflap/a/alert"][-1]["episode"] == onset["episode"]
