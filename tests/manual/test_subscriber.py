"""The manual's subscriber, and its example of an alert, against a real daemon."""

import asyncio
import json
import subprocess
import sys

from tests.live import PATIENCE
from tests.manual.pages import blocks_in


async def test_the_subscriber_prints_each_alert_once(broker, daemons, peers):
    (subscriber,) = blocks_in("python")
    (alert_block,) = (block for block in blocks_in("json") if block.page.name == "topics.md")
    code = subscriber.text.replace("1883", str(broker.port))
    alert = json.loads(alert_block.text)
    await daemons(broker.url, '[[source]]\nmodel = "score"').start()
    peer = await peers(broker.port)
    peer.publish("unflap/lobby/alert", alert, retain=True)  # its echo shows a subscription
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, stdout=subprocess.PIPE
    )
    try:
        async with asyncio.timeout(PATIENCE):
            assert await process.stdout.readline() == b"lobby is active\n"
            peer.publish("unflap/lobby/alert", alert)
            peer.send("hall", 1, 1, 1, 0, 0, 0)
            assert await process.stdout.readline() == b"hall is active\n"
            assert await process.stdout.readline() == b"hall is idle\n"
    finally:
        process.kill()
        await process.wait()
    assert (await peer.expect("unflap/hall/alert"))[0].keys() == alert.keys()
