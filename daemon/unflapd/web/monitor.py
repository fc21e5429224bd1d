"""What the page shows beyond the regions' states, gathered by watching the engine."""

from collections import deque
from weakref import WeakKeyDictionary

from unflap.arrays import Ints
from unflapd.engine.events import Alert, Event, Rejected
from unflapd.engine.output import Stats
from unflapd.engine.pipeline import Pipeline, Step
from unflapd.web.history import BUDGET, History
from unflapd.web.status import Shown

RECENT_ALERTS = 30


class Monitor:
    """Give it to the engine as its observer, and pass the engine's events to `hear`."""

    def __init__(self, budget: int = BUDGET) -> None:
        self.alerts: deque[Alert] = deque(maxlen=RECENT_ALERTS)
        self.rejected: Rejected | None = None  # the latest
        self._budget = budget
        self._histories: WeakKeyDictionary[Pipeline, History] = WeakKeyDictionary()

    def hear(self, events: list[Event]) -> None:
        for event in events:
            if type(event) is Alert:
                self.alerts.append(event)
            elif type(event) is Rejected:
                self.rejected = event

    def decoded(self, pipeline: Pipeline, step: Step) -> None:
        self.history(pipeline).record(pipeline, step)

    def ended(self, pipeline: Pipeline, row: int, decisions: Ints) -> None:
        self.history(pipeline).end(pipeline, row, decisions)

    def history(self, pipeline: Pipeline) -> History:
        if (history := self._histories.get(pipeline)) is None:
            # Senders choose their shapes, and so how many pipelines there are.
            share = self._budget // max(len(self._histories) - 2, 1)
            history = self._histories[pipeline] = History(pipeline, share)
        return history

    def warm_up(self, engine: Shown) -> None:
        """Load or compile the kernel now, rather than when the first frame comes."""
        feed = engine.feeds[0]
        pipeline = Pipeline(feed.layout(feed.likely_shape), feed.model, False, Stats(), None)
        History(pipeline).warm_up(pipeline)
