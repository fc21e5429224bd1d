"""Drives an engine in simulated time."""

import json

import msgspec

from unflapd.config import Config, Source
from unflapd.config.duration import Delay, Duration
from unflapd.engine import Alert, Availability, Engine, Rejected, Snapshot, State
from unflapd.payloads.messages import Message, Time

EPOCH = 1_800_000_000.0


def source(**settings):
    for key in settings.keys() & {"stale_after", "absorb_after", "change_over"}:
        settings[key] = Duration.parse(settings[key])
    for key in settings.keys() & {"on_after", "off_after", "hold_for"}:
        settings[key] = Delay.parse(settings[key])
    return Source(**{"model": "score"} | settings)


def switch(**settings):
    """A source that counts seconds, with the usual delays."""
    return source(**{"on_after": "2s", "off_after": "2s"} | settings)


def message(payload, clock, topic="unflap/a/frame", **flags):
    payload = payload if isinstance(payload, str | bytes) else json.dumps(payload)
    payload = payload.encode() if isinstance(payload, str) else payload
    return Message(topic, payload, EPOCH + clock, clock, **flags)


class Bench:
    def __init__(self, *sources, models=None, **settings):
        self.config = Config(sources=sources or (source(),), **settings)
        self.models = models
        self.engine = Engine(self.config, models=models)
        self.events, self.stored, self.clock = [], {}, 0.0

    def send(self, *payloads, every=1.0, **where):
        for payload in payloads:
            self.clock += every
            self.events += self.engine.process([message(payload, self.clock, **where)])
        return self

    def wait(self, seconds):
        self.clock += seconds
        self.events += self.engine.process([Time(EPOCH + self.clock, self.clock)])
        return self

    def restart(self, *sources):
        """As after a crash, perhaps with other sources."""
        latest = self.stored | self.engine.checkpoint()
        self.stored = {key: record for key, record in latest.items() if record is not None}
        if sources:
            self.config = msgspec.structs.replace(self.config, sources=sources)
        self.engine = Engine(self.config, models=self.models)
        self.events += self.engine.process([Snapshot(self.stored, EPOCH + self.clock)])
        return self

    def reconnect(self, away=0.0):
        connected = Time(EPOCH + self.clock, self.clock, connected=True, away=away)
        self.events += self.engine.process([connected])
        return self

    def command(self, payload, region="a", **flags):
        return self.send(payload, topic=f"unflap/{region}/command", **flags)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def alerts(self):
        return [alert.state for alert in self.of(Alert)]

    @property
    def decided(self):
        return [(alert.state, round(alert.decided - EPOCH, 3)) for alert in self.of(Alert)]

    @property
    def states(self):
        return [state.state for state in self.of(State)]

    @property
    def availability(self):
        return ["online" if event.online else "offline" for event in self.of(Availability)]

    @property
    def reasons(self):
        return [event.reason for event in self.of(Rejected)]
