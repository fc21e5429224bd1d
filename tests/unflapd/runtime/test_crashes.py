"""Interruptions must be invisible in the output. UNFLAP_LONG=1 runs them at full length."""

import asyncio
import json
import os
import random
import signal

import pytest

from tests.brokers import ROOMY, cable
from tests.live import until
from tests.unflapd.engine.bench import Bench, message, source
from unflapd.runtime.publications import Topics

LONG = bool(os.environ.get("UNFLAP_LONG"))
FRAMES, INTERRUPTIONS = (100_000, 50) if LONG else (3_000, 3)
REGIONS = 100
OUTPUT = ["unflap/+/decision", "unflap/+/alert"]
CONFIG = '[[source]]\nmodel = "score"\ndecisions = true\n'
# These follow arrival times, which differ between runs.
VARYING = ("id", "episode", "time", "decided", "lasted", "reason")


def script(frames=FRAMES):
    """Few distinct payloads and no `seq`, so that only packet ids tell frames apart."""
    chance = random.Random(7)
    stream = []
    for number in range(frames):
        turn, region = divmod(number, REGIONS)
        sure = (turn + region) // 9 % 2
        score = chance.choice([sure, sure, sure, 0.45, 0.6, 1 - sure])
        stream.append((f"unflap/r{region}/frame", str(score)))
    return stream


def uninterrupted(stream):
    bench = Bench(source(decisions=True))
    events = bench.engine.process([message(payload, 0.0, topic) for topic, payload in stream])
    seen = {}
    for each in Topics.of(bench.config).render(events):
        if not each.retain:
            seen.setdefault(each.topic, []).append(json.loads(each.payload))
    return folded(seen)


def folded(seen):
    """Decisions and alerts in order, without exact repeats."""
    result = {}
    for topic, documents in list(seen.items()):
        if topic.endswith(("/decision", "/alert")):
            distinct = dict.fromkeys(tuple(document.items()) for document in list(documents))
            result[topic] = [[pair for pair in each if pair[0] not in VARYING] for each in distinct]
    return result


async def confirm(peer, stream):
    """Assert that the output becomes that of an uninterrupted run."""
    expected = uninterrupted(stream)
    for topic, documents in expected.items():
        last = dict(documents[-1])["frame"]
        await until(lambda t=topic, n=last: any(d["frame"] >= n for d in peer.seen[t][::-1]), topic)
    assert folded(peer.seen) == expected


async def interrupt_at_random(peer, stream, interrupt):
    chance, size = random.Random(3), len(stream) // INTERRUPTIONS

    def decided():
        return sum(len(peer.seen[f"unflap/r{region}/decision"]) for region in range(REGIONS))

    for start in range(0, len(stream), size):
        moment = decided() + 1 + chance.randrange(size // 2)
        last = [peer.publish(*frame) for frame in stream[start : start + size]][-1]
        await until(lambda moment=moment: decided() >= moment)
        await interrupt(last)


@pytest.mark.parametrize(
    "protocol", ["", pytest.param('protocol = "3.1.1"', marks=pytest.mark.slow)]
)
async def test_kills_are_invisible(each_mosquitto, daemons, peers, protocol):
    broker, stream = each_mosquitto(ROOMY), script()
    peer = await peers(broker.port, OUTPUT)
    daemon = await daemons(broker.url, f"[broker]\n{protocol}\n{CONFIG}").start()

    async def kill(_):
        daemon.stop(signal.SIGKILL)
        daemon.launch()

    await interrupt_at_random(peer, stream, kill)
    await confirm(peer, stream)


@pytest.mark.slow
async def test_cut_connections_are_invisible(each_mosquitto, daemons, peers):
    broker, stream, chance = each_mosquitto(ROOMY), script(), random.Random(5)
    peer = await peers(broker.port, OUTPUT)
    async with cable(broker.port) as (port, cut, deaf):
        await daemons(f"mqtt://127.0.0.1:{port}", CONFIG).start()

        async def lose_and_cut(_):
            deaf.add(chance.choice(["up", "up", "down"]))
            await asyncio.sleep(0.05)
            cut()

        await interrupt_at_random(peer, stream, lose_and_cut)
        await confirm(peer, stream)


async def test_committed_frames_whose_acknowledgements_were_lost_count_once(
    each_mosquitto, daemons, peers
):
    """This fails if paho stops deferring acknowledgements or passing on the DUP flag."""
    broker = each_mosquitto()
    peer = await peers(broker.port)
    async with cable(broker.port) as (port, cut, deaf):
        daemon = await daemons(f"mqtt://127.0.0.1:{port}", CONFIG).start()
        deaf.add("up")
        peer.send("a", 1, 1, 1)
        await daemon.expect_log('"alert"')
        await asyncio.sleep(0.2)
        daemon.stop(signal.SIGKILL)
        cut()
        await daemon.start()
        peer.send("a", 0, 0)
        await until(lambda: any(each["state"] == "idle" for each in peer.seen["unflap/a/alert"]))
        assert [each["frame"] for each in peer.seen["unflap/a/alert"]] == [0, 3]


@pytest.mark.slow
async def test_clean_broker_restarts_are_invisible(each_mosquitto, daemons, peers):
    broker, stream = each_mosquitto(ROOMY), script()
    peer = await peers(broker.port, OUTPUT)
    async with cable(broker.port) as (port, cut, deaf):
        await daemons(f"mqtt://127.0.0.1:{port}", CONFIG).start()

        async def restart(last_frame):
            deaf.add("up")  # so that frames are in flight, some of them committed
            # A publisher that is cut off sends frames twice, which only `seq` could reveal.
            await until(last_frame.is_published)
            broker.stop()
            cut()
            await until(lambda: not peer.client.is_connected())
            broker.start()
            await until(peer.client.is_connected)

        await interrupt_at_random(peer, stream, restart)
        await confirm(peer, stream)
