"""What happens when nothing arrives: ticks, silence, and forgetting."""

import heapq
import math

import numpy as np

from unflap.arrays import Floats
from unflapd.engine.hold import Hold
from unflapd.engine.region import LEAST_PATIENCE, Region
from unflapd.engine.roster import Roster

_SWEEPS = 24  # per `forget_after`


class Timers:
    """Each online region has one entry in a heap. A frame never has to move it."""

    def __init__(self, roster: Roster, forget_after: float) -> None:
        self._roster, self._forget_after = roster, forget_after
        self._heap: list[tuple[float, str]] = []
        self._sweep_due = 0.0
        self.due = 0.0  # the clock at which `run` next has work

    def schedule(self, region: Region, clock: float) -> None:
        """Call when a region comes online, or starts or stops holding a value."""
        wake = self._silent_at(region)
        if wake < math.inf and self._roster.feed(region).source.stale_after is None:
            # The region's patience may shrink before then, but never below the least.
            wake = min(wake, clock + LEAST_PATIENCE)
        wake = min(wake, region.hold.due) if region.hold else wake
        if wake < region.wake:
            region.wake = wake
            heapq.heappush(self._heap, (wake, region.name))
            self.due = min(self.due, wake)

    def run(self, time: float, clock: float) -> None:
        """Do what has come due, in order. `time` and `clock` both say when now is."""
        while self._heap and self._heap[0][0] <= clock:
            due, name = heapq.heappop(self._heap)
            region = self._roster.regions.get(name)
            if region is not None and region.wake == due:
                region.wake = math.inf
                if region.online:
                    self._wake(region, time - (clock - due), due)
        if self._sweep_due <= clock:
            self._sweep(clock)
        self.due = min(self._heap[0][0] if self._heap else math.inf, self._sweep_due)

    def repeat(self, region: Region, hold: Hold, count: int, time: float, clock: float) -> None:
        """Make frames of a held value out of turn."""
        self._add(region, hold, np.tile(np.frombuffer(hold.value), count), count, time, clock)

    def _wake(self, region: Region, time: float, clock: float) -> None:
        if region.hold and region.hold.due <= clock:
            mean = region.hold.tick(self._roster.feed(region).tick)
            self._add(region, region.hold, mean, 1, time, clock)
        if self._silent_at(region) <= clock:
            self._roster.set_online(region, False)
        else:
            self.schedule(region, clock)

    def _add(
        self, region: Region, hold: Hold, flat: Floats, count: int, time: float, clock: float
    ) -> None:
        values = flat.reshape(count, *self._roster.shape(region))
        self._roster.add(region, values, [(time, hold.mark)] * count, [clock] * count, False)

    def _silent_at(self, region: Region) -> float:
        patience: float | None = self._roster.feed(region).source.stale_after
        if patience is None:
            patience = math.inf if region.hold else region.patience
        return (region.heard or 0.0) + patience

    def _sweep(self, clock: float) -> None:
        # On a fixed grid, so that the moment does not depend on when the engine was asked.
        spacing = self._forget_after / _SWEEPS
        if spacing == math.inf:
            self._sweep_due = math.inf
            return
        swept = clock - clock % spacing
        self._sweep_due = swept + spacing
        for region in list(self._roster.regions.values()):
            if not region.online and (region.heard or 0.0) + self._forget_after <= swept:
                self._roster.forget(region)
