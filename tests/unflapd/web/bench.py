import json

from unflapd.config import Config, Source
from unflapd.engine import Engine
from unflapd.messages import Message
from unflapd.web.monitor import Monitor
from unflapd.web.views import Views


class Bench:
    """An engine with a monitor, and a clock that ticks ten times a second."""

    def __init__(self, models=None, monitor=None, **source):
        config = Config(sources=(Source(**{"model": "score"} | source),))
        self.monitor = monitor or Monitor()
        self.engine = Engine(config, self.monitor, models)
        self.views, self.clock, self.events = Views(self.engine, self.monitor), 0.0, []

    @property
    def now(self):
        return 1e9 + self.clock

    def send(self, region, *payloads):
        self.batch((region, payload) for payload in payloads)

    def batch(self, pairs):
        messages = []
        for region, payload in pairs:
            self.clock += 0.1
            text = json.dumps(payload).encode()
            messages.append(Message(f"unflap/{region}/frame", text, self.now, self.clock))
        self._hear(self.engine.process(messages))

    def wait(self, seconds):
        self.clock += seconds
        self._hear(self.engine.advance(self.now, self.clock))

    def region(self, name):
        return self.views.region(name, self.now)

    def _hear(self, events):
        self.events += events
        self.monitor.hear(events)
