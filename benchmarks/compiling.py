"""What interpreted kernels cost, and how long a busy loop stalls while they are compiled.

Each case runs in a new process, the first with an empty cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil

import unflap
from unflap.decoding import kernels

HEADER = (
    "A loop of 20 scores each 0.5 ms", "Interpreted, µs a frame", "MB", "Compiled after, s",
    "Longest stall, ms", "Compiled, µs a frame", "MB",
)  # fmt: skip
BATCH = 20
PAUSE = 0.0005  # so that decoding takes well over the tenth of a core that starts the compiler


def measure() -> list[tuple[str, ...]]:
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for case in ("The first time", "Later"):
            command = [sys.executable, "-m", __spec__.name]
            output = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
            rows.append((case, *(f"{figure:.3g}" for figure in json.loads(output))))
    return rows


def switch_under_load() -> list[float]:
    bank = unflap.DecoderBank(unflap.Transitions.of(0.9, 2), 8, BATCH)
    rows, costs = np.arange(BATCH), np.tile([0.01, 0.81], (BATCH, 1))

    def footprint() -> list[float]:
        start = time.thread_time()
        for _ in range(50):
            bank.push(rows, costs)
        spent = time.thread_time() - start
        return [spent / 50 / BATCH * 1e6, psutil.Process().memory_info().rss / 1e6]

    before = footprint()
    start = last = time.monotonic()
    stall = 0.0
    while not kernels.online(2, 1).compiled:
        bank.push(rows, costs)
        time.sleep(PAUSE)
        now = time.monotonic()
        stall, last = max(stall, now - last - PAUSE), now
    return [*before, last - start, stall * 1e3, *footprint()]


if __name__ == "__main__":
    print(json.dumps(switch_under_load()))
