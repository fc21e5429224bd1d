"""Taking some regions through a past that has been recorded elsewhere, while the others go on.

All regions share one clock, which must not jump: the others would take that for silence. So a
`Rewind` makes its regions older by so many seconds, and sets the clock back by as much. Readings
then come at their own times and timers fire in order, just as they would have done live, until the
clock is where it was. No other region has anything due before then, and none is told anything.

A `Pause` ends that. It also names the regions that have more of their past to come. Their time
stands still, or a delay would run out in the present while the reading that ends it is on its way.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from unflapd.engine.items import Pause, Rewind
from unflapd.engine.output import Output
from unflapd.engine.region import Region


class Rewinding:
    def __init__(self, regions: Mapping[str, Region[Any]], output: Output) -> None:
        self._regions = regions
        self._output = output
        self._followed = 0.0  # the clock up to which the paused regions have been kept young

    def rewind(self, item: Rewind) -> float:
        """Returns the clock to go on from."""
        output = self._output
        self.follow(item.clock)
        output.rewound = frozenset(item.regions)
        output.paused -= output.rewound
        clock = item.clock - item.seconds
        for region in self._existing(item.regions):
            region.age(item.seconds)
            output.timers.set(region.name, clock)
        return clock

    def pause(self, item: Pause) -> None:
        output = self._output
        self.follow(item.clock)
        # Their timers may have been passed over, and a house may have missed a room's movement.
        for region in self._existing(sorted(output.paused | (output.rewound or frozenset()))):
            for room in region.whole_house():
                output.timers.set(room.name, item.clock)
        output.rewound = None
        output.paused = frozenset(item.regions)

    def follow(self, clock: float) -> None:
        """The clock has moved on, and for the paused regions no time has passed."""
        if self._output.rewound is None:
            for region in self._existing(self._output.paused):
                region.age(self._followed - clock)
            self._followed = clock

    def _existing(self, names: Iterable[str]) -> list[Region[Any]]:
        return [self._regions[name] for name in names if name in self._regions]
