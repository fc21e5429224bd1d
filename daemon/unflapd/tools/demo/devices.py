"""Made-up devices. Each gives its messages in order, from a time in the past and without end."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

MINUTE = 60.0
HOUR = 3600.0
THERMAL_SHAPE = (24, 32)


class Sent(NamedTuple):
    time: float
    topic: str
    payload: object


def house(now: float, seed: int = 1) -> Iterator[Sent]:
    """Slow devices begin days before `now`, and fast ones minutes before."""
    randoms = np.random.default_rng(seed).spawn(5)
    devices = (
        living_room(randoms[0], now - 6 * HOUR),
        appliance(randoms[1], "washer", now - 48.3 * HOUR, every=8 * HOUR, turns=2),
        appliance(randoms[2], "dishwasher", now - 51 * HOUR, every=6 * HOUR, turns=0),
        thermal(randoms[3], now - 8 * MINUTE),
        detector(randoms[4], now - 50 * MINUTE),
    )
    return heapq.merge(*devices, key=attrgetter("time"))


def living_room(random: Generator, time: float) -> Iterator[Sent]:
    """Somebody comes in and sits down. The motion sensor loses them, and now and then the radar."""
    while True:
        leaving = time + random.uniform(4, 14) * MINUTE
        door = [(time, time + 4), (leaving, leaving + 4)]
        motion = _bursts(random, time + 2, leaving, on=(8, 25), off=(20, 150))
        radar = _bursts(random, time + 3, leaving + 3, on=(40, 160), off=(5, 35))
        yield from heapq.merge(
            _switching("door", "contact", door, on=False),
            _switching("motion", "occupancy", motion),
            _switching("radar", "presence", radar),
            key=attrgetter("time"),
        )
        time = leaving + random.uniform(4, 16) * MINUTE


def appliance(
    random: Generator, name: str, time: float, every: float, turns: int
) -> Iterator[Sent]:
    """A plug's watts. A run heats, tumbles, soaks and spins. Afterwards a drum may turn a bit."""
    while True:
        # Minutes and watts.
        run = [(3, 45), (9, 1950), (12, 160), (random.uniform(2, 3.5), 3), (10, 140), (6, 430)]
        run += [(13, 2), (0.4, 70)] * turns
        resting = every / MINUTE - sum(minutes for minutes, _ in run)
        for minutes, watts in [*run, (resting, 0.8)]:
            end = time + minutes * MINUTE
            noise = 0.25 if watts < 1000 else 0.02  # a heater draws steadily
            pause = 10 if watts > 1 else 60
            while time < end:
                power = round(watts * random.lognormal(0, noise), 1)
                yield Sent(time, f"tele/{name}/SENSOR", {"ENERGY": {"Power": power}})
                time = min(time + pause, end)


def thermal(random: Generator, time: float) -> Iterator[Sent]:
    """A ceiling sensor in °C. Somebody sits at the desk, then on the sofa by the radiator."""
    rows, columns = np.indices(THERMAL_SHAPE)
    room = 20.5 + 0.04 * columns + 0.02 * rows
    room[19:, 25:] += 15
    for column in itertools.cycle((7, 22)):
        stay = random.uniform(45, 70)
        seat = random.uniform(8, 13)
        for second in np.arange(0, stay + 30, 0.5):
            row = np.interp(second, [22, 27, stay + 25, stay + 30], [-9, seat, seat, -9])
            warmth = 6 if random.random() > 0.1 else 0.3  # now and then, hidden from view
            distance = (rows - row - random.normal(0, 0.2)) ** 2 + (columns - column) ** 2
            frame = room + warmth * np.exp(-distance / 12) + random.normal(0, 0.25, THERMAL_SHAPE)
            yield Sent(time, "thermal/office", frame.round(2).tolist())
            time += 0.5


def detector(random: Generator, time: float) -> Iterator[Sent]:
    """A camera's unsure score for "person", which is often on the wrong side of 0.5."""
    for mean_score, seconds in itertools.cycle([(0.27, 150), (0.76, 70)]):
        for _ in range(random.integers(seconds, 2 * seconds)):
            score = np.clip(random.normal(mean_score, 0.14), 0, 1)
            yield Sent(time, "camera/driveway", {"score": round(float(score), 2)})
            time += 1


def _bursts(
    random: Generator, start: float, end: float, on: tuple[int, int], off: tuple[int, int]
) -> Iterator[tuple[float, float]]:
    while start < end:
        stop = min(start + random.uniform(*on), end)
        yield start, stop
        start = stop + random.uniform(*off)


def _switching(
    device: str, field: str, spans: Iterable[tuple[float, float]], on: bool = True
) -> Iterator[Sent]:
    for start, stop in spans:
        yield Sent(start, f"zigbee2mqtt/{device}", {field: on})
        yield Sent(stop, f"zigbee2mqtt/{device}", {field: not on})
