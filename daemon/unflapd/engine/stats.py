"""What an engine counts."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from unflap.arrays import Ints
from unflap.decoding.bank import MAX_LAG


@dataclass(slots=True)
class AlertDelays:
    """A histogram of the seconds from the start of a change to its alert."""

    BOUNDS: ClassVar = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, math.inf)

    counts: Counter[float] = field(default_factory=Counter)  # by the upper bound
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        seconds = max(seconds, 0.0)  # the system's time may have been set back
        bound = self.BOUNDS[bisect_left(self.BOUNDS, seconds)]
        self.counts[bound] += 1
        self.seconds += seconds


@dataclass(slots=True)
class Stats:
    """Running totals since the engine started."""

    frames: int = 0
    missing: int = 0  # frames that were no evidence
    duplicates: int = 0
    gaps: int = 0
    alerts: int = 0
    forced: int = 0
    refusals: Counter[str] = field(default_factory=Counter)  # by kind
    # How many decisions on frames came with each delay.
    delays: Ints = field(default_factory=lambda: np.zeros(MAX_LAG + 1, np.int64))
    onsets: AlertDelays = field(default_factory=AlertDelays)  # to any state but idle
    clearings: AlertDelays = field(default_factory=AlertDelays)

    def count_alert(self, is_clearing: bool, delay: float) -> None:
        self.alerts += 1
        if is_clearing:
            self.clearings.add(delay)
        else:
            self.onsets.add(delay)
