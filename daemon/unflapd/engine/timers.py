"""When each region next has something to do although nothing arrives.

A region has one entry that counts, and a message only ever moves it earlier. An entry that turns
out to be early is simply made again. So a region at rest costs nothing, however many there are.
"""

import heapq
import math
from collections.abc import Iterator

_SLACK = 1024  # entries that no longer count, beyond one for each that does


class Timers:
    def __init__(self) -> None:
        self.due = math.inf
        self._heap: list[tuple[float, str]] = []
        self._wakes: dict[str, float] = {}  # the entry that counts, by name

    def set(self, name: str, wake: float) -> None:
        """Wake the region by then."""
        if wake < self._wakes.get(name, math.inf):
            self._wakes[name] = wake
            heapq.heappush(self._heap, (wake, name))
            if len(self._heap) > 2 * len(self._wakes) + _SLACK:
                self._heap = sorted((wake, name) for name, wake in self._wakes.items())
            self._find_due()

    def cancel(self, name: str) -> None:
        self._wakes.pop(name, None)

    def expired(self, clock: float) -> Iterator[tuple[float, str]]:
        """In order, and including those that are set meanwhile."""
        while self.due <= clock:
            wake, name = heapq.heappop(self._heap)
            self._find_due()
            if self._wakes.get(name) == wake:
                del self._wakes[name]
                yield wake, name

    def _find_due(self) -> None:
        self.due = math.inf
        if self._heap:
            self.due, _ = self._heap[0]
