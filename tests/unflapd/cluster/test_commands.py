import signal

import pytest

from tests.live import HTTP
from tests.unflapd.cluster.servers import Cluster
from tests.unflapd.runtime.test_commands import MUTE, is_muted, page_of
from tests.unflapd.runtime.test_daemon import SCORES, STATE
from tests.unflapd.web.served import fetch

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


async def test_a_mute_from_the_page_is_stored_or_said_to_have_failed(tmp_path, peers):
    with Cluster(tmp_path, HTTP + SCORES, "partitions = 2", size=1) as cluster:
        worker, (server,) = await cluster.worker().start(), cluster.servers
        peer = await peers(server.mqtt_port)
        peer.send("a", 1, 1, 1)
        await peer.expect(STATE)
        assert (await fetch(f"{page_of(worker)}api/command", MUTE))[0] == 200
        worker.stop(signal.SIGKILL)
        await worker.start()
        assert await is_muted(worker)

        server.kill()
        await worker.expect_log("waiting for NATS")
        unmute = MUTE | {"command": {"mute": "off"}}
        status, text = await fetch(f"{page_of(worker)}api/command", unmute)
        assert (status, "nothing was changed" in text) == (503, True)
        assert await is_muted(worker)
