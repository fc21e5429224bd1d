"""The daemon through Mosquitto: CPU, latency, footprint, scale and start-up."""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.rig import Rig, as_float32, baseline, cost_per_message, daemon, messages, relay
from unflap import coverage
from unflap.training import train

ROUNDS = 3
RAW = '[[source]]\ndtype = "<f4"\nshape = [12, 12]'
PRESENCE = '[[source]]\nmodel = "presence"\n'
THERMAL = (24, 32)
RAW_THERMAL = f'{PRESENCE}dtype = "<f4"\nshape = {list(THERMAL)}'
DAY = 86_400


def side_by_side(cases):
    """Each case's median CPU µs a message. They take turns, so that a busy spell hits them all."""
    rounds = [[cost_per_message(who, **how) for who, how in cases.values()] for _ in range(ROUNDS)]
    return dict(zip(cases, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def as_thermal_json(grid):
    """°C with two decimals, as an MLX90640's firmware prints them."""
    return json.dumps({"pixels": (20 + 5 * grid).round(2).tolist()}).encode()


def cpu(folder):
    train("places", coverage.sequences(coverage.TRAINING)).save(folder / "places.json")
    places = f'[[source]]\nmodel = "{folder / "places.json"}"'
    thermal = {"shape": THERMAL, "warm_up": 20}
    return side_by_side(
        {
            "baseline quiet": (baseline, {}),
            "quiet": (daemon(), {}),
            "baseline busy": (baseline, {"busy": True}),
            "busy": (daemon(), {"busy": True}),
            "baseline 5000": (baseline, {"rate": 5000, "count": 10_000}),
            "5000": (daemon(), {"rate": 5000, "count": 10_000}),
            "baseline 1000": (baseline, {"rate": 1000, "count": 3000}),
            "1000": (daemon(), {"rate": 1000, "count": 3000}),
            "64 raw": (daemon(RAW), {"encode": lambda grid: as_float32(grid) * 64, "count": 8000}),
            "places": (daemon(places), {}),
            "presence raw": (daemon(RAW_THERMAL), {"encode": as_float32, **thermal}),
            "presence JSON": (daemon(PRESENCE), {"encode": as_thermal_json, **thermal}),
        }
    )


def latency(consumer, seconds=12, regions=100, rate=1000):
    """The 99th percentile, in ms, from sending a frame that changes a state to its alert."""
    stream = list(messages(seconds * rate, regions, busy=True, marked=True))
    with Rig(consumer, watch=["unflap/+/alert"]) as rig:
        sent = rig.send(stream, rate)
        rig.settle()
    changes = defaultdict(list)
    for (topic, payload), moment in zip(stream, sent, strict=True):
        if payload.endswith(b" "):
            changes[topic.replace("/frame", "/alert")].append(moment)
    waits = [
        heard - moment
        for topic, moments in changes.items()
        for moment, heard in zip(moments, rig.arrivals[topic], strict=True)
    ]
    return np.percentile(waits, 99) * 1e3


def disk_sync():
    """The 99th percentile, in ms, of syncing a small append."""
    with tempfile.TemporaryFile(buffering=0) as file:
        waits = []
        for _ in range(500):
            file.write(bytes(8192))
            began = time.perf_counter()
            os.fdatasync(file.fileno())
            waits.append(time.perf_counter() - began)
            time.sleep(0.005)
    return np.percentile(waits, 99) * 1e3


def footprint(config="", qos=1, seconds=15, **traffic):
    """One region at 10 frames/s, then none: (CPU %, MB of memory, GB written a day) for each."""
    with Rig(daemon(config)) as rig:

        def during(work):
            began, cpu, written = time.monotonic(), rig.cpu(), rig.process.io_counters().write_bytes
            work()
            elapsed = time.monotonic() - began
            written = rig.process.io_counters().write_bytes - written
            memory = rig.process.memory_info().rss / 1e6
            return (rig.cpu() - cpu) / elapsed * 100, memory, written / elapsed * DAY / 1e9

        rig.send(messages(20, 1, **traffic))
        rig.settle()
        working = during(lambda: rig.send(messages(10 * seconds, 1, **traffic), 10, qos))
        time.sleep(2.5)
        return working, during(lambda: time.sleep(5))


def scale(regions):
    """Bytes for each region at lag 8, CPU µs a frame, and the seconds to restart after a kill."""
    with Rig(daemon("[[source]]\nlag = 8")) as rig:
        rig.send(messages(2000, 10))
        rig.settle()
        before = rig.process.memory_info().rss
        rig.send(messages(regions, regions), rate=5000)
        cost = rig.cost(messages(200_000, regions, start=regions))
        memory = (rig.process.memory_info().rss - before) / regions
        rig.stop(signal.SIGKILL)
        return memory, cost, rig.start()


def start_up(config=""):
    """Seconds until ready: compiling, and with a warm cache."""
    with Rig(daemon(config)) as rig, tempfile.TemporaryDirectory() as cache:
        seconds = []
        for _ in range(4):
            rig.stop()
            shutil.rmtree(rig.folder / "state")
            seconds.append(rig.start(os.environ | {"NUMBA_CACHE_DIR": cache}))
    return seconds[0], min(seconds[1:])


def help_time():
    def once():
        began = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("unflap"), "--help"], capture_output=True)
        return time.perf_counter() - began

    return min(once() for _ in range(5))


def latencies():
    return latency(daemon()), latency(relay), disk_sync()
