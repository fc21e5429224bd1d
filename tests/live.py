"""A real `unflap run` in a process of its own, and a client that watches and feeds it."""

import asyncio
import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from collections import defaultdict

import paho.mqtt.client as paho
import pytest

PATIENCE = 90  # seconds; the first start compiles
HTTP = '[http]\nlisten = "127.0.0.1:0"\n'


async def until(condition, what="the condition", seconds=PATIENCE):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.005)
    return value


class Peer:
    """Publishes, and collects all that appears on `topics`. It outlasts restarts of the broker."""

    def __init__(self, port, topics=("unflap/+", "unflap/+/+"), skip="/frame"):
        self.seen = defaultdict(list)  # payloads by topic; JSON objects are parsed
        self.subscribed = False
        self._topics, self._skip = topics, skip
        self.client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, f"peer{id(self)}", clean_session=False
        )
        self.client.on_connect, self.client.on_message = self._on_connect, self._on_message
        self.client.on_subscribe = lambda *_: setattr(self, "subscribed", True)
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()

    def _on_connect(self, client, *_):
        client.subscribe([(topic, 1) for topic in self._topics])

    def _on_message(self, _client, _data, message):
        if not message.topic.endswith(self._skip):
            text = message.payload.decode(errors="replace")
            with contextlib.suppress(ValueError):
                text = json.loads(text) if text.startswith("{") else text
            self.seen[message.topic].append(text)

    def publish(self, topic, payload, qos=1, retain=False):
        """Bytes and text go as they are, anything else as JSON."""
        payload = payload if isinstance(payload, bytes | str) else json.dumps(payload)
        return self.client.publish(topic, payload, qos, retain)

    def send(self, region, *payloads):
        for payload in payloads:
            self.publish(f"unflap/{region}/frame", payload)

    async def expect(self, topic, count=1):
        """Everything on a topic, once there are `count` messages."""
        await until(lambda: len(self.seen[topic]) >= count, f"{count} messages on {topic}")
        return self.seen[topic]

    async def expect_last(self, topic, payload):
        await until(lambda: self.seen[topic][-1:] == [payload], f"{payload!r} on {topic}")

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class DaemonProcess:
    """`unflap run` with a TOML config. Its state stays in `folder` from one start to the next."""

    def __init__(self, folder, url, config="", env=None):
        self.folder, self.url, self.env = folder, url, env or {}
        self.command = ["run", "--broker", url]
        self.state = folder / "state"
        self.config = folder / "unflap.toml"
        self.lines = []  # its log, over all starts
        self.process = None
        folder.mkdir(parents=True, exist_ok=True)
        self.config.write_text(config)

    def launch(self, stderr=subprocess.PIPE):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "unflapd", *self.command, "--config", self.config],
            env=os.environ | {"STATE_DIRECTORY": str(self.state)} | self.env,
            stderr=stderr,
            text=True,
        )
        self._reader = threading.Thread(
            target=self._collect, args=[self.process.stderr or io.StringIO()]
        )
        self._reader.start()
        return self

    def _collect(self, stream):
        with stream:
            for line in stream:
                self.lines.append(line)

    def logged(self, text):
        return [line for line in self.lines if text in line]

    async def expect_log(self, text, count=1):
        await until(
            lambda: len(self.logged(text)) >= count or self.process.poll() is not None, text
        )
        assert len(self.logged(text)) >= count, "".join(self.lines)

    def health(self):
        """The HTTP status and the text of /healthz, for a config with `HTTP`."""
        url = json.loads(self.logged('"serving"')[-1])["url"].rstrip("/")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            answer = opener.open(f"{url}/healthz", timeout=PATIENCE)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.read().decode()

    async def start(self):
        """Launch, and wait until it has subscribed."""
        before = len(self.logged('"ready"'))
        await self.launch().expect_log('"ready"', before + 1)
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.wait()

    def wait(self):
        status = self.process.wait(PATIENCE)
        self._reader.join()
        return status


@pytest.fixture
def daemons(tmp_path):
    """`daemons(url, config)` makes a daemon, which is killed after the test."""
    made = []

    def make(url, config="", env=None):
        made.append(DaemonProcess(tmp_path / f"daemon{len(made)}", url, config, env))
        return made[-1]

    yield make
    for daemon in made:
        if daemon.process:
            daemon.stop(signal.SIGKILL)
            assert not daemon.logged("Traceback"), "".join(daemon.lines)


@pytest.fixture
def peers():
    """`await peers(port)` makes a peer that has subscribed."""
    made = []

    async def make(port, *args, **options):
        made.append(peer := Peer(port, *args, **options))
        await until(lambda: peer.subscribed, "a subscription")
        return peer

    yield make
    for peer in made:
        peer.close()
