"""The daemon through Mosquitto: CPU, latency, footprint, scale and start-up."""

import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path

import numpy as np

from benchmarks.rig import Rig, as_float32, baseline, cost_per_message, daemon, messages, relay
from tests.unflapd.notify.targets import Webhook
from unflap import coverage
from unflap.training import train

ROUNDS = 3
RAW = '[[source]]\ndtype = "<f4"\nshape = [12, 12]'
PRESENCE = '[[source]]\nmodel = "presence"\n'
THERMAL = (24, 32)
RAW_THERMAL = f'{PRESENCE}dtype = "<f4"\nshape = {list(THERMAL)}'
SENSORS = '[[source]]\ntopic = "zigbee2mqtt/{region}"\nmodel = "score"\nfield = "occupancy"\n'
HOUSE, SWITCHES = SENSORS + 'off_after = "2m"', SENSORS + 'off_after = "0s"'
PAGE = '\n[http]\nlisten = "127.0.0.1:0"'
DAY = 86_400


def side_by_side(cases):
    """Each case's median CPU µs a message. They take turns, so that a busy spell hits them all."""
    rounds = [[cost_per_message(who, **how) for who, how in cases.values()] for _ in range(ROUNDS)]
    return dict(zip(cases, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def as_thermal_json(grid):
    """°C with two decimals, as an MLX90640's firmware prints them."""
    return json.dumps({"pixels": (20 + 5 * grid).round(2).tolist()}).encode()


def cpu(folder):
    """Against the baseline, the history, the page, discovery and a notify target are all on."""
    hook = Webhook().start()
    try:
        everything = f'home_assistant = true{PAGE}\n[[notify]]\nurl = "{hook.url}"'
        return _cpu(folder, daemon(everything))
    finally:
        hook.stop()


def _cpu(folder, everything):
    train("places", coverage.sequences(coverage.TRAINING)).save(folder / "places.json")
    places = f'[[source]]\nmodel = "{folder / "places.json"}"'
    thermal = {"shape": THERMAL, "warm_up": 40, "regions": 200}
    return side_by_side(
        {
            "baseline quiet": (baseline, {}),
            "quiet": (everything, {}),
            "baseline busy": (baseline, {"busy": True}),
            "busy": (everything, {"busy": True}),
            "baseline 5000": (baseline, {"rate": 5000}),
            "5000": (everything, {"rate": 5000}),
            "baseline 1000": (baseline, {"rate": 1000, "count": 6000}),
            "1000": (everything, {"rate": 1000, "count": 6000}),
            "64 raw": (daemon(RAW), {"encode": lambda grid: as_float32(grid) * 64, "count": 3000}),
            "places": (daemon(places), {}),
            "presence raw": (daemon(RAW_THERMAL), {"encode": as_float32, **thermal}),
            "presence JSON": (daemon(PRESENCE), {"encode": as_thermal_json, **thermal}),
        }
    )


def latency(consumer, seconds=12, regions=100, rate=1000):
    """The 99th percentile, in ms, from sending a frame that changes a state to its alert."""
    stream = list(messages(seconds * rate, regions, busy=True, marked=True))
    with Rig(consumer, watch=["unflap/+/alert"]) as rig:
        rig.send(messages(12_000, regions))  # so that the daemon compiles its kernels
        rig.settle()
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


def footprint(config, stream, rate, qos=1, warm_up=30, seconds=45):
    """CPU in % of a core, MB of memory, and MB written a day, with a message at this rate."""
    with Rig(daemon(config)) as rig:
        rig.send(islice(stream, warm_up))
        time.sleep(3)
        return usage(rig, stream, rate, qos, seconds)


def usage(rig, stream, rate, qos, seconds):
    began, cpu, written = time.monotonic(), rig.cpu(), rig.process.io_counters().write_bytes
    rig.send(islice(stream, round(rate * seconds)), rate, qos)
    time.sleep(max(0.0, began + seconds - time.monotonic()))
    elapsed = time.monotonic() - began
    written = rig.process.io_counters().write_bytes - written
    rig.check_log()
    memory = rig.process.memory_info().rss / 1e6
    return (rig.cpu() - cpu) / elapsed * 100, memory, written / elapsed * DAY / 1e6


def house(on_share, sensors=30):
    """Each sensor once, and then at random, as zigbee2mqtt reports them."""
    chance = random.Random(1)
    for number in count():
        sensor = number if number < sensors else chance.randrange(sensors)
        report = {"battery": 97, "linkquality": 120, "occupancy": chance.random() < on_share}
        yield f"zigbee2mqtt/sensor{sensor}", json.dumps(report).encode()


def silent_switches(regions=100_000, seconds=30):
    """As `footprint`, for on/off regions that have each spoken once."""
    with Rig(daemon('[[source]]\nmodel = "score"\noff_after = "2s"')) as rig:
        words = b"OFF", b"OFF", b"OFF", b"ON"
        rig.send((f"unflap/r{number}/frame", words[number % 4]) for number in range(regions))
        rig.settle()
        time.sleep(20)  # for the last sync
        return usage(rig, (), 0, 1, seconds)


def footprints():
    """The history is on, as by default. Houses run alone: another's syncs would add to theirs."""
    yield "30 motion sensors, a message every 2 s", footprint(HOUSE, house(0.5), 0.5, seconds=180)
    yield "The same with no delays, so that half alert", footprint(SWITCHES, house(0.5), 0.5)
    yield "100,000 silent on/off regions", silent_switches()
    thermal = {"count": 10**6, "regions": 1, "encode": as_float32, "shape": THERMAL}
    cases = {
        "A quiet 24x32 `presence` array, 10 frames a second": (
            RAW_THERMAL,
            messages(**thermal),
            10,
        ),
        "The same at QoS 0": (RAW_THERMAL, messages(**thermal), 10, 0),
        "12x12 `coverage`, 10 frames a second": ("", messages(10**6, 1), 10),
    }
    with ThreadPoolExecutor(len(cases)) as threads:
        yield from zip(
            cases, threads.map(lambda case: footprint(*case), cases.values()), strict=True
        )


def scale(regions):
    """Bytes for each region at lag 8, CPU µs a frame, and the seconds to restart after a kill."""
    with Rig(daemon("[[source]]\nlag = 8")) as rig:
        rig.send(messages(12_000, 10))
        rig.settle()
        before = rig.process.memory_info().rss
        rig.send(messages(regions, regions), rate=5000)
        cost = rig.cost(messages(200_000, regions, start=regions))
        memory = (rig.process.memory_info().rss - before) / regions
        rig.stop(signal.SIGKILL)
        return memory, cost, rig.start()


def many_sources(sources, level="state"):
    """CPU seconds until ready, and then until an alert that is behind a message for each source."""
    tables = [
        f'[[source]]\ntopic = "home/d{number}/{level}/contact"\nregion = "r{number}"\n'
        f'availability_topic = "home/d{number}/up"\nmodel = "score"\non_after = "0s"\n'
        for number in range(sources)
    ]
    stream = [(f"home/d{number}/state/contact", b"OFF") for number in range(sources)]
    stream.append(("home/d0/state/contact", b"ON"))
    with Rig(daemon("".join(tables)), watch=["unflap/r0/alert"]) as rig:
        ready = rig.cpu()
        rig.send(stream)
        while not rig.arrivals["unflap/r0/alert"]:
            rig.check_log()
            time.sleep(0.01)
        return ready, rig.cpu() - ready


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
