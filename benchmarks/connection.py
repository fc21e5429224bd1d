"""The MQTT connection: how punctual a timed alert is, and what each reach into paho saves.

python -m benchmarks.connection
"""

import contextlib
import statistics
import sys
import time

import numpy as np

from benchmarks.rig import Rig, daemon, messages
from unflapd.cli import main
from unflapd.mqtt import wire

DELAY = 0.3
TIMED = f'[[source]]\nmodel = "score"\non_after = "{DELAY}s"\noff_after = "{DELAY}s"'
REACHES = {
    "reading": "Reading without paho's message objects",
    "publishing": "Publishing without them",
    "writing": "One write for each batch",
}
ROUNDS, COUNT = 5, 4000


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


def use_public_calls(reach):
    """Make every connection of this process do without one of its shortcuts."""
    take_over = wire.Wire._take_over

    def undo(self):
        take_over(self)
        paho = self._paho

        def on_message(_client, _data, m):
            self._receive(wire.Received(m.topic, m.payload, m.mid, m.qos, m.dup, m.retain))

        def on_publish(_client, _data, packet_id, _reason, _properties):
            self._read_bytes += 2
            self.requests.confirm(packet_id, 0)

        def publish(topic, payload, retain=False):
            packet_id = paho.publish(topic, payload, 1, retain).mid
            self.requests.awaited[packet_id] = topic
            return packet_id

        if reach == "reading":
            del paho._handle_publish
            paho.on_message = on_message
        elif reach == "publishing":
            del paho._handle_pubackcomp
            paho._max_inflight_messages = 0
            paho.on_publish, self.publish = on_publish, publish
        elif reach == "writing":
            del paho._sock_send

    wire.Wire._take_over = undo


def without(reach):
    def command(port, folder):
        return [sys.executable, "-m", "benchmarks.connection", reach, *daemon()(port, folder)[3:]]

    return command


def reaches():
    """For each reach, how much more CPU a frame takes without it: quiet, and busy."""
    with contextlib.ExitStack() as stack:
        rigs = {name: stack.enter_context(Rig(without(name))) for name in ("none", *REACHES)}
        for rig in rigs.values():
            rig.send(messages(1000))
        costs = {(name, busy): [] for busy in (False, True) for name in rigs}
        for turn in range(2 * ROUNDS):
            busy, start = turn >= ROUNDS, 1000 + turn * COUNT
            for name, rig in rigs.items():
                costs[name, busy].append(rig.cost(messages(COUNT, busy=busy, start=start)))
    cost = {case: statistics.median(each) for case, each in costs.items()}
    return {
        name: [cost[name, busy] / cost["none", busy] - 1 for busy in (False, True)]
        for name in REACHES
    }


def measure():
    late = lateness()
    return [
        ("A timed alert after its moment, median", f"{np.median(late):.1f} ms"),
        ("A timed alert after its moment, worst of 40", f"{max(late):.1f} ms"),
        *(
            (f"{REACHES[name]}: CPU if undone, quiet and busy", f"{quiet:+.0%}, {busy:+.0%}")
            for name, (quiet, busy) in reaches().items()
        ),
    ]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        use_public_calls(sys.argv.pop(1))
        main()
    else:
        for row in measure():
            print(": ".join(row))
