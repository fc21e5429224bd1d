"""A command from the page holds, and is stored, by the time that the page is answered."""

import json
import resource
import signal
import sys

import pytest

from tests.live import HTTP, until
from tests.unflapd.runtime.test_daemon import SCORES, STATE
from tests.unflapd.web.served import fetch

MUTE = {"region": "a", "command": {"mute": "1h"}}


def page_of(daemon):
    return json.loads(daemon.logged('"serving"')[-1])["url"]


async def is_muted(daemon):
    _, text = await fetch(f"{page_of(daemon)}api/region?region=a")
    return bool(json.loads(text)["muted_until"])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["gone", "frozen"])
async def test_a_mute_without_a_broker_holds_and_outlasts_a_kill(mosquitto, daemons, peers, how):
    broker = mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, HTTP + SCORES).start()
    peer.send("a", 1, 1, 1)
    await peer.expect(STATE)
    daemon.stop()
    broker.process.send_signal(how)
    await daemon.launch().expect_log('"serving"', 2)
    assert (await fetch(f"{page_of(daemon)}api/command", MUTE))[0] == 200
    assert await is_muted(daemon)
    daemon.stop(signal.SIGKILL)
    broker.stop(signal.SIGKILL)
    broker.start()
    await daemon.start()
    assert await is_muted(daemon)
    await until(lambda: peer.seen[STATE][-1]["muted"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_a_mute_that_cannot_be_stored_is_answered_with_a_failure(broker, daemons, peers):
    peer, daemon = await peers(broker.port), await daemons(broker.url, HTTP + SCORES).start()
    peer.send("a", 1, 1, 1)
    await peer.expect(STATE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    url = f"{page_of(daemon)}api/command"
    assert (await fetch(url, MUTE))[0] == 503
    was_muted = await is_muted(daemon)  # unless the store had been seen to fail before
    status, text = await fetch(url, MUTE | {"command": {"mute": "off" if was_muted else "1h"}})
    assert (status, "nothing was changed" in text) == (503, True)
    assert await is_muted(daemon) == was_muted
