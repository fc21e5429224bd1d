"""A worker's CPU for each frame, on three NATS servers, beside the daemon's on Mosquitto.

On one machine the servers cannot feed a worker as fast as it decodes. So the consumer is paused
while a burst is published, and then works flat out. The daemon gets the same bursts.
"""

import asyncio
import contextlib
import tempfile
import time
from pathlib import Path

import paho.mqtt.client as paho
import psutil

from benchmarks.rig import Rig, messages
from tests.unflapd.cluster.servers import Cluster

REGIONS, BURST, BURSTS = 1000, 4000, 3
STEADY_RATE = 500


class ClusterRig(Rig):
    """One worker that has all 16 partitions, which makes its batches as small as they get."""

    def __init__(self):
        super().__init__(None, mosquitto="none")

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.cluster = stack.enter_context(Cluster(folder))
            self.worker = asyncio.run(self.cluster.worker().start())
            self.process = psutil.Process(self.worker.process.pid)
            self.client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
            client.on_message = self._on_message
            client.on_publish = lambda *_: self._window.release()
            client.connect("127.0.0.1", self.cluster.servers[0].mqtt_port)
            client.subscribe([("unflap/+/state", 0), ("unflap/+/availability", 0)])
            client.loop_start()
            stack.callback(client.loop_stop)
            stack.callback(client.disconnect)
            self._stack = stack.pop_all()
        self.folder = folder
        (folder / "consumer.log").touch()
        return self

    def settle(self):
        """An idle worker still commits once a second, so ask the servers, and watch its output."""
        asyncio.run(self.cluster.drained())
        before = -1
        while (seen := sum(map(len, list(self.arrivals.values())))) != before:
            before = seen
            time.sleep(0.25)
        if complaints := self.worker.logged("rejected") + self.worker.logged("error"):
            raise RuntimeError("".join(complaints))


def cost(rig, busy, rate=None):
    """The least CPU microseconds for each frame over some bursts, or in a stream at `rate`."""
    with rig:
        warm_up = 12_000  # frames, so that the daemon compiles its kernels
        rig.send(messages(warm_up, REGIONS, busy))
        starts = range(warm_up, warm_up + BURST * (1 if rate else BURSTS), BURST)
        return min(
            rig.cost(messages(BURST, REGIONS, busy, start=start), rate, backlog=not rate)
            for start in starts
        )
