import math

import msgspec

from unflapd.engine.feed import Evidence, Feed


class Cycle(msgspec.Struct, tag="cycle", gc=False):
    value: float = 0.0

    def add(self, feed: Feed, value: float, clock: float) -> None:
        self.value = value

    def read(self, feed: Feed, clock: float) -> tuple[Evidence | None, float]:
        return feed.strength(self.value), math.inf

    def delays(self, feed: Feed) -> tuple[float, float]:
        return 30.0, 2100.0

    def forget(self) -> None:
        pass

    def describe(self) -> list[str]:
        return []
