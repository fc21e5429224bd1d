"""What the regions of an engine share: where their results gather, and their timers."""

import traceback
from pathlib import Path
from typing import Any

from unflapd.config.limits import MAX_TOPIC_SHOWN
from unflapd.engine.events import Event, Rejected
from unflapd.engine.stats import Stats
from unflapd.engine.timers import Timers
from unflapd.engine.trace import Trace
from unflapd.payloads.messages import Refusal

MOST_TURNED = 1000


class Output:
    def __init__(self, trace: Trace | None) -> None:
        self.trace = trace
        self.events: list[Event] = []
        self.stats = Stats()
        self.timers = Timers()
        self.houses: dict[str, dict[str, Any]] = {}  # the rooms of each, by their names
        self.changed: set[str] = set()  # the regions to store, or to delete
        self.turned: dict[str, None] = {}  # topics whose retained value may have been left behind
        self.rewound: frozenset[str] | None = None  # while the clock is set back: for whom
        self.paused: frozenset[str] = frozenset()

    def stands_still(self, region: str) -> bool:
        """Whether the clock is not this region's just now, so that it must be left alone."""
        if self.rewound is None:
            return region in self.paused
        return region not in self.rewound

    def reject(self, topic: str, region: str | None, time: float, error: Exception) -> None:
        if not isinstance(error, Refusal):
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}:{place.lineno}"
            error = Refusal("internal", f"a bug in unflap, at {where}: {error!r:.200}")
        self.stats.refusals[error.kind] += 1
        self.events.append(Rejected(topic[:MAX_TOPIC_SHOWN], str(error), time, region))
