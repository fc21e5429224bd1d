"""Drives a consumer through Mosquitto, and measures the CPU that its process uses."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import paho.mqtt.client as paho
import psutil

from tests.brokers import MOSQUITTOS, BrokerProcess
from unflap import load_model

BROKER_SETTINGS = ["max_queued_messages 1000000", "set_tcp_nodelay true"]
BUSY_PERIOD = 6  # a busy region changes state every sixth frame
_VARIANTS = 32


def grids(active, shape=(12, 12), seed=1):
    """Fresh frames like the coverage benchmark's, clearly idle or clearly active."""
    frames = np.random.default_rng([seed, active]).normal(0.3, 0.1, (_VARIANTS, *shape))
    frames[:, 3:7, 4:8] += 0.6 * active
    return frames


def as_json(grid):
    return json.dumps({"pixels": grid.tolist()}).encode()


def as_float32(grid):
    return grid.astype("<f4").tobytes()


def messages(
    count, regions=1000, busy=False, encode=as_json, shape=(12, 12), start=0, marked=False
):
    """(topic, payload) pairs that go round the regions, from message number `start` on.

    If `marked`, a payload that changes its region's state ends in a space.
    """
    payloads = [[encode(grid) for grid in grids(active, shape)] for active in (False, True)]
    for number in range(start, start + count):
        turn, region = divmod(number, regions)
        period, phase = divmod(turn + region, BUSY_PERIOD)
        active = busy and period % 2
        changes = busy and (phase == 0 if turn else active)
        payload = payloads[active][(turn * 7 + region) % _VARIANTS]
        yield f"unflap/r{region}/frame", payload + b" " if marked and changes else payload


def daemon(config=""):
    """The command for `unflap run` with this config."""

    def command(port, folder):
        file = folder / "unflap.toml"
        file.write_text(f'state_dir = "state"\n{config}')
        url = f"mqtt://127.0.0.1:{port}"
        return [sys.executable, "-m", "unflapd", "run", "--config", file, "--broker", url]

    return command


def baseline(port, folder):
    weights = map(str, load_model("coverage").scorer.weights)
    return [sys.executable, "-m", "benchmarks.baseline", str(port), *weights]


def relay(port, folder):
    return [sys.executable, "-m", "benchmarks.baseline", str(port), "relay"]


class Rig:
    """A broker, a consumer that is ready, and a client that feeds it."""

    def __init__(self, consumer, mosquitto=None, watch=()):
        self._consumer, self._mosquitto = consumer, mosquitto or MOSQUITTOS[0]
        self._topics = ["unflap/status", *watch]
        self.arrivals = defaultdict(list)  # on the watched topics, by topic
        self._online = threading.Event()
        self._window = threading.Semaphore(500)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            broker = BrokerProcess(self._mosquitto, self.folder / "broker", BROKER_SETTINGS)
            self.port = stack.enter_context(broker).port
            self.client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
            client.max_inflight_messages_set(0)
            client.on_message = self._on_message
            client.on_publish = lambda *_: self._window.release()
            client.connect("127.0.0.1", self.port)
            client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.subscribe([(topic, 1) for topic in self._topics])
            client.loop_start()
            stack.callback(client.loop_stop)
            stack.callback(client.disconnect)
            self.start()
            stack.callback(self.stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _on_message(self, _client, _data, message):
        self.arrivals[message.topic].append(time.perf_counter())
        if message.payload == b"online" and not message.retain:
            self._online.set()

    def start(self, env=None):
        """Start the consumer. Returns the seconds until it is ready."""
        command = self._consumer(self.port, self.folder)
        self._online.clear()
        began = time.perf_counter()
        with (self.folder / "consumer.log").open("a") as log:
            self.process = psutil.Popen(command, stderr=log, stdout=subprocess.DEVNULL, env=env)
        if not self._online.wait(120):
            self.process.kill()
            raise RuntimeError((self.folder / "consumer.log").read_text())
        return time.perf_counter() - began

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()

    def cpu(self):
        """Seconds in all of the consumer's threads, to the nanosecond."""
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def send(self, stream, rate=None, qos=1):
        """Publish as fast as the broker takes it or at `rate`. Returns when each went."""
        began, times, info = time.perf_counter(), [], None
        for number, (topic, payload) in enumerate(stream):
            if rate:
                time.sleep(max(0.0, began + number / rate - time.perf_counter()))
            self._window.acquire()
            times.append(time.perf_counter())
            info = self.client.publish(topic, payload, qos)
        if info:
            info.wait_for_publish(120)
        return times

    def settle(self):
        """Wait until the consumer has nothing left to do."""
        before = -1.0
        while (now := self.cpu()) - before > 0.002:
            before = now
            time.sleep(0.25)

    def cost(self, stream, rate=None, backlog=False):
        """CPU microseconds for each message. With `backlog`, they all wait at the broker first."""
        self.settle()
        before = self.cpu()
        if backlog:
            self.process.suspend()
        count = len(self.send(stream, rate))
        self.process.resume()
        self.settle()
        self.check_log()
        return (self.cpu() - before) / count * 1e6

    def check_log(self):
        if "rejected" in (log := (self.folder / "consumer.log").read_text()) or "error" in log:
            raise RuntimeError(log[-2000:])


def cost_per_message(
    consumer, count=80_000, regions=1000, warm_up=12, rate=None, backlog=False, mosquitto=None,
    **traffic,
):  # fmt: skip
    """In steady state: every region has had twice `warm_up` frames before the measurement starts.

    They must be enough for the daemon to compile its kernels. It begins that in mid-stream, so the
    second half runs what the first has compiled. The default `count` is enough to include the
    closing of one of the history's parts.
    """
    with Rig(consumer, mosquitto) as rig:
        half = warm_up * regions
        for start in (0, half):
            rig.send(messages(half, regions, start=start, **traffic))
            rig.settle()
        return rig.cost(messages(count, regions, start=2 * half, **traffic), rate, backlog)
