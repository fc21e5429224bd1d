"""The MQTT connection: how punctual a timed alert is, and what each reach into paho saves.

python -m benchmarks.connection
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.rig import BROKER_SETTINGS, Rig, daemon, messages
from tests.brokers import MOSQUITTOS, BrokerProcess
from unflapd.config import Broker
from unflapd.mqtt.handshake import open_connection
from unflapd.mqtt.packets import Received
from unflapd.runtime.loop import run_loop

DELAY = 0.3
TIMED = f'[[source]]\nmodel = "score"\non_after = "{DELAY}s"\noff_after = "{DELAY}s"'
ROUNDS, COUNT, BATCH = 9, 2000, 20


def lateness(count=40):
    """Milliseconds from the moment at which each alert is due, until a subscriber has it."""
    with Rig(daemon(TIMED), watch=["unflap/+/alert"]) as rig:
        rig.send([("unflap/a/frame", b"OFF")])
        rig.settle()
        sent = []
        for number in range(count):
            sent += rig.send([("unflap/a/frame", b"OFF" if number % 2 else b"ON")])
            time.sleep(DELAY + 0.1 + number % 7 / 100)
    heard = rig.arrivals["unflap/a/alert"]
    return [(end - start - DELAY) * 1e3 for start, end in zip(sent, heard, strict=True)]


def as_it_is(connection):
    pass


def with_on_message(connection):
    def on_message(_client, _data, m):
        connection._receive(Received(m.topic, m.payload, m.mid, m.qos, m.dup, m.retain))

    del connection._paho._handle_publish
    connection._paho.on_message = on_message


def with_publish(connection):
    def publish(topic, payload):
        connection.requests.awaited[paho.publish(topic, payload, 1).mid] = topic

    paho = connection._paho
    del paho._handle_pubackcomp
    paho._max_inflight_messages = 0
    paho.on_publish = lambda _client, _data, packet_id, *_: connection.requests.confirm(
        packet_id, 0
    )
    connection.publish = publish


def without_buffers(connection):
    def read():
        before = None
        while before != (before := len(connection.inbox) + len(connection.confirmed)):
            connection._paho.loop_read()

    del connection._paho._sock_recv, connection._paho._sock_send
    connection._read = read


VARIANTS = {
    "As it is": as_it_is,
    "With paho's `on_message`": with_on_message,
    "With paho's `publish`": with_publish,
    "Without the socket's buffers": without_buffers,
}


async def round_trip(broker, change, frames):
    """CPU microseconds to publish a frame, and to receive and acknowledge one."""
    news = asyncio.Event()

    async def until(condition):
        while not condition():
            await news.wait()
            news.clear()

    async with open_connection(broker, "reader", None, news.set, durable=True) as connection:
        await connection.subscribe(["unflap/#"], 1)
    async with open_connection(broker, "writer", None, news.set, durable=False) as connection:
        change(connection)
        began = time.process_time()
        for end in range(BATCH, COUNT + 1, BATCH):
            for frame in frames[end - BATCH : end]:
                connection.publish(*frame)
            connection.flush()
            await until(lambda end=end: len(connection.confirmed) == end)
        publishing = time.process_time() - began
    async with open_connection(broker, "reader", None, news.set, durable=True) as connection:
        change(connection)
        began, left = time.process_time(), COUNT
        while left > 0:
            await until(lambda: connection.inbox)
            batch = connection.take()
            connection.acknowledge(batch)
            connection.flush()
            left -= len(batch)
        receiving = time.process_time() - began
        await connection.unsubscribe(["unflap/#"])  # by its answer, the broker has read the rest
    return publishing / COUNT * 1e6, receiving / COUNT * 1e6


async def reaches():
    """The variants take turns, so that a busy spell hits them all."""
    frames, costs = list(messages(COUNT)), {name: [] for name in VARIANTS}
    with (
        tempfile.TemporaryDirectory() as folder,
        BrokerProcess(MOSQUITTOS[0], Path(folder), BROKER_SETTINGS) as running,
    ):
        for _ in range(ROUNDS):
            for name, change in VARIANTS.items():
                costs[name].append(await round_trip(Broker(url=running.url), change, frames))
    return {
        name: [*map(statistics.median, zip(*each, strict=True))] for name, each in costs.items()
    }


def measure():
    late = lateness()
    return [
        ("A timed alert after its moment, median", f"{statistics.median(late):.1f} ms"),
        ("A timed alert after its moment, worst of 40", f"{max(late):.1f} ms"),
        *(
            (f"{name}: CPU to publish, and to receive", f"{out:.1f} µs, {back:.1f} µs")
            for name, (out, back) in run_loop(reaches()).items()
        ),
    ]


if __name__ == "__main__":
    for row in measure():
        print(": ".join(row))
