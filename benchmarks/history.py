"""What the history costs, and how soon it answers, for a house of 30 sensors."""

import asyncio
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from unflapd.config import load_config
from unflapd.engine import Engine
from unflapd.history.keeper import history_folder, prefill
from unflapd.history.past import Past
from unflapd.history.recorder import HistoryRecorder
from unflapd.history.writer import DiskWriter
from unflapd.messages import Message
from unflapd.recordings.capture import capture_line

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


def recording(config, engine, start):
    writer = DiskWriter(history_folder(config), config.history, config.history_limit)
    recorder = HistoryRecorder(writer)
    recorder.open(engine, start)
    return recorder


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
        engine, capture = Engine(config), Path(folder, "capture.jsonl")
        engine.restore(prefill(config, messages))
        capture.write_bytes(b"".join(map(capture_line, messages)))
        del messages
        past = Past(recorder := recording(config, engine, now))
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


def written_a_day(text, messages, spacing):
    """MB: the bytes given to the system, and the part-filled page that it writes every 30 s."""
    with tempfile.TemporaryDirectory() as folder:
        config = configured(folder, text)
        engine = Engine(config)
        engine.warm_up()
        recorder = recording(config, engine, messages[0].time)
        before = psutil.Process().io_counters().write_chars
        for message in messages:
            recorder.hear(engine.process([message]))
            recorder.tick(message.time, message.clock)
        recorder.open(engine, messages[-1].time)  # seals the journal
        recorder.close(messages[-1].time)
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
            engine = Engine(config)
            engine.warm_up()
            engine.process(messages[:regions])
            recorder = recording(config, engine, start) if kept else None
            began = time.process_time()
            for at in range(regions, frames, batch):
                events = engine.process(messages[at : at + batch])
                if recorder:
                    recorder.hear(events)
                    recorder.tick(messages[at].time, messages[at].clock)
            if recorder:
                recorder.close(start)
            spent[kept] = min(spent.get(kept, np.inf), time.process_time() - began)
    return (spent[True] - spent[False]) / (frames - regions) * 1e6


def measure(days=30):
    yield from month(days)
    a_day = list(house(1, time.time() - DAY))
    yield "Written a day for the house, MB", written_a_day(HOUSE, a_day, 2)
    yield "Written a day for a 24x32 array, MB", written_a_day(ARRAY, array(18_000), 0.1)
    yield "CPU added to a 12x12 frame, 1,000 regions, µs", cpu_a_frame(batch=100)
