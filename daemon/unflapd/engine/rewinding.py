"""Taking some regions through a past that has been recorded elsewhere, while the others go on.

All regions share one clock, which must not jump: the others would take that for silence. So a
`Rewind` makes its regions older by so many seconds, and sets the clock back by as much. Readings
then come at their own times and timers fire in order, just as they would have done live, until the
clock is where it was. No other region has anything due before then, and none is told anything.

A `Freeze` ends that. It also names the regions that have more of their past to come. Their time
stands still, or a delay would run out in the present while the reading that ends it is on its way.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from unflapd.engine.context import Context
from unflapd.engine.items import Freeze, Rewind
from unflapd.engine.region import Region


class Rewinding:
    def __init__(self, regions: Mapping[str, Region[Any]], context: Context) -> None:
        self._regions = regions
        self._context = context
        self._followed_to = 0.0  # the clock up to which `follow` has made up for passing time

    def rewind(self, item: Rewind) -> float:
        """Returns the clock to go on from."""
        context = self._context
        self.follow(item.clock)
        context.rewound = frozenset(item.regions)
        context.frozen -= context.rewound
        clock = item.clock - item.seconds
        for region in self._existing(item.regions):
            region.age(item.seconds)
            context.timers.set(region.name, clock)
        return clock

    def freeze(self, item: Freeze) -> None:
        context = self._context
        self.follow(item.clock)
        # Their timers may have been passed over, and a house may have missed a room's movement.
        out_of_step = context.frozen.union(context.rewound or ())
        for region in self._existing(sorted(out_of_step)):
            for room in region.whole_house():
                context.timers.set(room.name, item.clock)
        context.rewound = None
        context.frozen = frozenset(item.regions)

    def follow(self, clock: float) -> None:
        """The clock has moved on, and for the frozen regions no time has passed."""
        if self._context.rewound is not None:
            return
        for region in self._existing(self._context.frozen):
            region.age(self._followed_to - clock)
        self._followed_to = clock

    def _existing(self, names: Iterable[str]) -> list[Region[Any]]:
        return [self._regions[name] for name in names if name in self._regions]
