"""What the regions of an engine share: where their results gather, and their timers."""

import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from unflap.arrays import Ints
from unflap.decoding.bank import MAX_LAG
from unflapd.engine.events import Event, Rejected
from unflapd.engine.timers import Timers
from unflapd.engine.trace import Trace
from unflapd.limits import MAX_TOPIC_SHOWN
from unflapd.messages import Refusal

MOST_TURNED = 1000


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


class Output:
    def __init__(self, trace: Trace | None) -> None:
        self.trace = trace
        self.events: list[Event] = []
        self.stats = Stats()
        self.timers = Timers()
        self.changed: set[str] = set()  # the regions to store, or to delete
        self.turned: dict[str, None] = {}  # topics whose retained value may have been left behind

    def reject(self, topic: str, region: str | None, time: float, error: Exception) -> None:
        if not isinstance(error, Refusal):
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}:{place.lineno}"
            error = Refusal("internal", f"a bug in unflap, at {where}: {error!r:.200}")
        self.stats.refusals[error.kind] += 1
        self.events.append(Rejected(topic[:MAX_TOPIC_SHOWN], str(error), time, region))
