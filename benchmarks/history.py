"""What the history costs, and how soon it answers, for a house of 30 sensors."""

import asyncio
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from unflapd.config import load_config
from unflapd.engine import Engine, Snapshot
from unflapd.history.recorder import Recorder, history_folder
from unflapd.payloads.messages import Message
from unflapd.recordings.capture import capture_line
from unflapd.tools.demo.live import prefill
from unflapd.web.past import Past

DAY = 86400
HOUSE = """
state_dir = "state"
history = "31d"
[[source]]
topic = "motion/{region}"
model = "score"
field = "occupancy"
off_after = "2m"
[[source]]
topic = "plug/{region}"
model = "score"
field = "power"
threshold = 10
on_after = "3m"
off_after = "5m"
"""
METER = """
state_dir = "state"
[[source]]
topic = "plug/{region}"
model = "score"
threshold = 10
on_after = "1s"
off_after = "1s"
"""
ZONES = """
state_dir = "state"
[[source]]
model = "presence"
dtype = "float32"
shape = [8, 8]
"""
ARRAY = 'state_dir = "state"\n[[source]]\nmodel = "presence"\ndtype = "float32"\nshape = [24, 32]'


def house(days, start):
    """A message every 2 s from 20 motion sensors and 10 plugs. One in ten is a change."""
    chance, on = random.Random(0), [False] * 30
    for clock in range(0, days * DAY, 2):
        sensor, clock = chance.randrange(30), clock + chance.random()
        on[sensor] ^= chance.random() < 0.1
        if sensor < 20:
            topic, payload = f"motion/room{sensor}", f'{{"occupancy":{str(on[sensor]).lower()}}}'
        else:
            watts = chance.uniform(100, 2000) if on[sensor] else chance.uniform(0, 3)
            topic, payload = f"plug/plug{sensor}", f'{{"power":{watts:.1f}}}'
        yield Message(topic, payload.encode(), start + clock, clock)


def configured(folder, text):
    Path(folder, "unflap.toml").write_text(text)
    return load_config(Path(folder, "unflap.toml"))


def recording(config, start, records=None):
    """A recorder, with an engine that goes on from `records`."""
    recorder = Recorder(config, history_folder(config))
    engine = Engine(config, trace=recorder.trace)
    engine.warm_up()
    engine.process([Snapshot(records or {}, start)])
    recorder.start(engine, start)
    return recorder


def record(recorder, messages):
    recorder.hear(recorder.engine.process(messages))
    recorder.tick(messages[-1].time)


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def month(days=30):
    """The size, the page's waits, and `replay`."""
    now = time.time()
    messages = list(house(days, now - days * DAY))
    with tempfile.TemporaryDirectory() as folder:
        config = configured(folder, HOUSE)
        capture = Path(folder, "capture.jsonl")
        records = prefill(config, messages)
        capture.write_bytes(b"".join(map(capture_line, messages)))
        del messages
        past = Past(recorder := recording(config, now, records))
        for name, span in (("an hour", 3600), (f"{days} days", days * DAY)):
            drawing = past.timeline("plug25", now - span, now)
            yield f"A region's timeline of {name}, s", seconds(lambda d=drawing: asyncio.run(d))
        trying = past.what_if("plug25", now - 7 * DAY, now, {1: {"off_after": "10m"}})
        yield "What if, on a week, s", seconds(lambda: asyncio.run(trying))
        recorder.close(now)
        yield f"{days} days of the house on disk, MB", megabytes(history_folder(config))
        replay = [sys.executable, "-m", "unflapd", "replay", "--config", f"{folder}/unflap.toml"]
        for name, what in (("history", ["--history", f"{days}d"]), ("a capture", [capture])):
            took = seconds(
                lambda w=what: subprocess.run(replay + w, check=True, capture_output=True)
            )
            yield f"`replay` of {days} days from {name}, s", took


def what_if_memory(flapping):
    """The seconds and the peak MB of "what if", on a week of one reading a second."""
    now = time.time()
    chance = random.Random(0)
    messages = []
    for clock in range(7 * DAY):
        is_on = chance.random() < 0.5 if flapping else clock % 7200 < 1800
        watts = chance.uniform(100, 2000) if is_on else chance.uniform(0, 3)
        payload = f"{watts:.1f}".encode()
        messages.append(Message("plug/pump", payload, now - 7 * DAY + clock, clock))

    async def peak(past):
        trying = asyncio.create_task(
            past.what_if("pump", now - 7 * DAY, now, {0: {"on_after": "2s"}})
        )
        most = 0
        while not trying.done():
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process().children():
                    if "what_if" in " ".join(child.cmdline()):
                        most = max(most, child.memory_info().rss)
            await asyncio.sleep(0.01)
        trying.result()
        return most / 1e6

    with tempfile.TemporaryDirectory() as folder:
        config = configured(folder, METER)
        recorder = recording(config, now, prefill(config, messages))
        began = time.perf_counter()
        most = asyncio.run(peak(Past(recorder)))
        took = time.perf_counter() - began
        recorder.close(now)
    return took, most


def days_of_zones(zones=200, minutes=20):
    """How long the default limit lasts at 10 frames a second. Each zone has a visit in 10 min."""
    chance = np.random.default_rng(0)
    start = time.time() - DAY
    topics = [f"unflap/zone{zone}/frame" for zone in range(zones)]
    with tempfile.TemporaryDirectory() as folder:
        config = configured(folder, ZONES)
        recorder = recording(config, start)
        used = []
        for frame in range(2 * 600 * minutes):
            grids = chance.normal(20, 0.3, (zones, 8, 8)).astype("<f4")
            is_visited = (frame + 30 * np.arange(zones)) % 6000 < 300 * (frame > 100)
            grids[is_visited, 2:5, 2:5] += 4
            clocks = (frame / 10 + np.sort(chance.random(zones)) / 10).round(3).tolist()
            arrivals = zip(topics, grids, clocks, strict=True)
            record(
                recorder, [Message(t, g.tobytes(), round(start + c, 3), c) for t, g, c in arrivals]
            )
            if frame % 100 == 99:
                recorder.wait()
            if (frame + 1) % (600 * minutes) == 0:
                used.append(megabytes(history_folder(config)))
        recorder.close(start)
    return (config.history_limit / 1e6 - used[0]) / (used[1] - used[0]) * minutes / 1440


def written_a_day(text, messages, spacing):
    """MB: the bytes given to the system, and the part-filled page that it writes every 30 s."""
    with tempfile.TemporaryDirectory() as folder:
        recorder = recording(configured(folder, text), messages[0].time)
        before = psutil.Process().io_counters().write_chars
        for message in messages:
            record(recorder, [message])
        recorder.close(messages[-1].time, patience=None)
        written = psutil.Process().io_counters().write_chars - before
    return (written * DAY / (len(messages) * spacing) + 4096 * DAY / 30) / 1e6


def array(frames):
    pictures = np.random.default_rng(0).normal(20, 0.3, (500, 24, 32)).astype("<f4")
    payloads, start = [picture.tobytes() for picture in pictures], time.time() - DAY
    return [
        Message("unflap/hall/frame", payloads[n % 500], start + n / 10, n / 10)
        for n in range(frames)
    ]


def cpu_a_frame(batch, regions=1000, frames=60_000, rate=10_000):
    """Microseconds that the history adds to the engine, its threads included."""
    grids = np.random.default_rng(0).normal(0.3, 0.02, (100, 12, 12)).astype("<f4")
    text = 'state_dir = "state"\n[[source]]\ndtype = "float32"\nshape = [12, 12]'
    start, spent = time.time(), {}
    messages = [
        Message(f"unflap/r{n % regions}/frame", grids[n % 97].tobytes(), start + now, now)
        for n in range(frames)
        for now in [n // batch * batch / rate]
    ]
    for kept in (False, True) * 3:
        with tempfile.TemporaryDirectory() as folder:
            config = configured(folder, text)
            recorder = recording(config, start)
            engine = recorder.engine if kept else Engine(config)
            engine.process(messages[:regions])
            began = time.process_time()
            for at in range(regions, frames, batch):
                if kept:
                    record(recorder, messages[at : at + batch])
                else:
                    engine.process(messages[at : at + batch])
            recorder.close(start, patience=None)
            spent[kept] = min(spent.get(kept, np.inf), time.process_time() - began)
    return (spent[True] - spent[False]) / (frames - regions) * 1e6


def measure(days=30):
    yield from month(days)
    for name, flapping in (("a reading a second", False), ("flapping readings", True)):
        took, most = what_if_memory(flapping)
        yield f"What if, on a week of {name}, s", took
        yield "The same, peak MB", most
    yield "200 zones at 10 frames a second fill 500 MB in, days", days_of_zones()
    a_day = list(house(1, time.time() - DAY))
    yield "Written a day for the house, MB", written_a_day(HOUSE, a_day, 2)
    yield "Written a day for a 24x32 array, MB", written_a_day(ARRAY, array(18_000), 0.1)
    yield "CPU added to a 12x12 frame, 1,000 regions, µs", cpu_a_frame(batch=100)
