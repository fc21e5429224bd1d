"""What notifications know of one processor's regions. All its backlogs share this.

A subject is a region, or `region/input` for one input among several.
"""

import math
from collections.abc import Iterable

from unflapd.engine import Alert, Appeared, Event, Forgotten, State
from unflapd.notify.words import FORGOTTEN, Words, choose_words
from unflapd.runtime.processor import Processor


def region_of(subject: str) -> str:
    return subject.partition("/")[0]


def state_after(event: Alert | State) -> State:
    if isinstance(event, State):
        return event
    muted_until = math.inf if event.muted else None
    return State(event.region, event.state, event.time, event.episode, event.reason, muted_until)


class Regions:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self.now = processor.now
        self.states: dict[str, State] = {}
        self._names: dict[str, str] = {}
        self._words: dict[str, Words] = {}

    def learn(self, events: Iterable[Event]) -> None:
        """Call it before the backlogs hear these events."""
        for event in events:
            if isinstance(event, Alert | State):
                self.states[event.region] = state_after(event)
            elif isinstance(event, Appeared):
                self._names[event.region] = event.name or event.region
                self._words.pop(event.region, None)
            elif isinstance(event, Forgotten):
                self._words[event.region] = FORGOTTEN

    def forget(self, events: Iterable[Event]) -> None:
        """Call it afterwards, since a forgotten region's last alert still needs its name."""
        for event in events:
            if isinstance(event, Forgotten) and event.region not in self._processor.engine.regions:
                self.states.pop(event.region, None)
                self._names.pop(event.region, None)
                self._words.pop(event.region, None)

    def clear(self) -> None:
        self.states.clear()
        self._names.clear()
        self._words.clear()

    def name(self, subject: str) -> str:
        region, _, input = subject.partition("/")
        name = self._names.get(region, region)
        return f"{name}: {input}" if input else name

    def words(self, name: str) -> Words:
        if name not in self._words:
            region = self._processor.engine.regions.get(name)
            sources = [feed.source for feed in region.feeds] if region else []
            self._words[name] = choose_words(sources)
        return self._words[name]

    def is_muted(self, name: str) -> bool:
        """Asked of the engine, since no event tells of the mute of a region without a state."""
        region = self._processor.engine.regions.get(name)
        return region is not None and region.muted_until is not None

    def has_input(self, name: str, input: str) -> bool:
        region = self._processor.engine.regions.get(name)
        return region is not None and input in region.input_healths()
