import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

from tests.live import PATIENCE


def page(name):
    return (Path(__file__).parents[3] / "docs" / name).read_text("utf-8")


def block(language):
    return re.search(f"```{language}\n(.*?)```", page("alerts.md"), re.DOTALL)[1]


async def test_the_subscriber_prints_each_alert_once(broker, daemons, peers):
    code = block("python").replace("1883", str(broker.port))
    assert len(code.splitlines()) <= 10
    await daemons(broker.url, '[[source]]\nmodel = "score"').start()
    peer, example = await peers(broker.port), json.loads(block("json"))
    peer.publish("unflap/lobby/alert", example, retain=True)  # its echo shows a subscription
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, stdout=subprocess.PIPE
    )
    try:
        async with asyncio.timeout(PATIENCE):
            assert await process.stdout.readline() == b"lobby is active\n"
            peer.publish("unflap/lobby/alert", example)
            peer.send("hall", 1, 1, 1, 0, 0, 0)
            assert await process.stdout.readline() == b"hall is active\n"
            assert await process.stdout.readline() == b"hall is idle\n"
    finally:
        process.kill()
        await process.wait()
    assert (await peer.expect("unflap/hall/alert"))[0].keys() == example.keys()
