"""What the regions of one engine share: where their results gather, their timers, their houses."""

import traceback
from pathlib import Path
from typing import Any

from unflapd.config.limits import MAX_TOPIC_SHOWN
from unflapd.engine.events import Event, Rejected
from unflapd.engine.stats import Stats
from unflapd.engine.timers import Timers
from unflapd.engine.trace import Trace
from unflapd.payloads.messages import Refusal

_MOST_TURNED_TOPICS = 1000  # in a replay nobody takes them


class Context:
    def __init__(self, trace: Trace | None) -> None:
        self.trace = trace
        self.events: list[Event] = []
        self.stats = Stats()
        self.timers = Timers()
        self.houses: dict[str, dict[str, Any]] = {}  # for each house, its rooms' holds by name
        self.unsaved: set[str] = set()  # the regions that the next checkpoint stores or deletes
        self.turned_topics: dict[str, None] = {}  # see `Engine.take_turned_topics`
        # See `rewinding`.
        self.rewound: frozenset[str] | None = None  # while the clock is set back: for whom
        self.frozen: frozenset[str] = frozenset()

    def stands_still(self, region: str) -> bool:
        """Whether the clock is not this region's just now, so that it must be left alone."""
        if self.rewound is None:
            return region in self.frozen
        return region not in self.rewound

    def note_turned_topic(self, topic: str) -> None:
        if len(self.turned_topics) < _MOST_TURNED_TOPICS:
            self.turned_topics[topic] = None

    def reject(self, topic: str, region: str | None, time: float, error: Exception) -> None:
        """Report a refusal. Any other error is a bug, and is reported in the same way."""
        if not isinstance(error, Refusal):
            origin = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(origin.filename).name}:{origin.lineno}"
            error = Refusal("internal", f"a bug in unflap, at {place}: {error!r:.200}")
        self.stats.refusals[error.kind] += 1
        self.events.append(Rejected(topic[:MAX_TOPIC_SHOWN], str(error), time, region))
