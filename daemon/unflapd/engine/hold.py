"""For sources that report changes: the value holds, and each tick makes one frame of it."""

import msgspec
import numpy as np

from unflap.arrays import Floats
from unflapd.messages import Mark


class Hold(msgspec.Struct, array_like=True, gc=False):
    """Part of a stored region, so its arrays are kept as float64 bytes."""

    value: bytes
    mark: Mark
    since: float  # the clock up to which `sums` reaches
    due: float  # the clock of the next tick
    ticks: int = 0  # how many ticks the value has had
    sums: bytes = b""  # for this tick's earlier values: value times seconds, then seconds

    def change(self, value: bytes, mark: Mark, clock: float) -> None:
        self.sums = self._summed(clock).tobytes()
        self.value, self.mark, self.since, self.ticks = value, mark, clock, 0

    def tick(self, interval: float) -> Floats:
        """The time-weighted mean since the last tick, flat. Missing values weigh nothing."""
        mean = np.frombuffer(self.value)
        if self.sums:
            total, seconds = self._summed(self.due)
            mean = np.divide(total, seconds, out=mean.copy(), where=seconds > 0)
        self.since, self.due = self.due, self.due + interval
        self.sums, self.ticks = b"", self.ticks + 1
        return mean

    def _summed(self, clock: float) -> Floats:
        value = np.frombuffer(self.value)
        seconds = np.isfinite(value) * (clock - self.since)
        with np.errstate(over="ignore", invalid="ignore"):
            sums = np.array([np.nan_to_num(value) * seconds, seconds])
            return sums + np.frombuffer(self.sums).reshape(2, -1) if self.sums else sums
