"""Made-up devices. Each is an endless series of payloads, with None for a beat of silence."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from unflap import coverage

Payloads = Iterator[object]

THERMAL_SHAPE = (24, 32)
RADIATOR = (19, 25, 5, 7)
ZONES = {"door": (0, 0, 24, 12), "desk": (0, 12, 24, 20)}


def blocks(random: Generator) -> Payloads:
    """Fresh coverage sequences, with the idle frames of others between them."""
    while True:
        event, *others = coverage.sequences(random.integers(60, 2**20, 4).tolist())
        for frame in itertools.chain(event.frames, *(o.frames[o.labels == 0] for o in others)):
            yield {"pixels": frame.round(3).tolist()}


def thermal(random: Generator) -> Payloads:
    """A ceiling sensor in °C. Someone comes through the door, sits at the desk, and leaves."""
    rows, columns = np.indices(THERMAL_SHAPE)
    room = 20.5 + 0.04 * columns + 0.02 * rows
    top, left, _, _ = RADIATOR
    room[top:, left:] += 15
    beats, route = [0, 24, 34, 50, 84, 100, 110], [-9, -9, 4, 21, 22, 4, -9]
    while True:
        seat = random.uniform(6, 13)
        for beat in range(beats[-1] + random.integers(20)):
            column = np.interp(beat, beats, route)
            row = np.interp(column, [4, 21], [14, seat]) + random.normal(0, 0.2)
            warmth = 6 if random.random() > 0.15 else 0.3  # now and then, hidden from view
            person = warmth * np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 14)
            yield (room + person + random.normal(0, 0.25, THERMAL_SHAPE)).round(2).tolist()


def scores(random: Generator, noise: float, levels: tuple[float, float] = (0.3, 0.75)) -> Payloads:
    """Another detector's unsure score."""
    for level in itertools.cycle(levels):
        for _ in range(random.integers(25, 60)):
            yield {"score": round(float(np.clip(random.normal(level, noise), 0, 1)), 3)}


def patchy(payloads: Payloads) -> Payloads:
    """A device that keeps dropping off the network."""
    while True:
        yield from itertools.islice(payloads, 30)
        yield from itertools.repeat(None, 150)
