"""Notifications on a real processor, whose store is a dict and whose events the test makes up."""

import asyncio
import contextlib
import itertools
import time

from unflapd.config import load_config
from unflapd.engine import Alert, Engine
from unflapd.notify.notifications import Notifications
from unflapd.payloads.messages import Mark, Message
from unflapd.runtime.processor import Processor
from unflapd.runtime.publications import Topics

_frames = itertools.count()


def alert(region="hall", state="active", episode=None, **fields):
    id = f"{region}-{next(_frames)}"
    previous = "active" if state == "idle" else "idle"
    usual = {"frame": 0, "mark": Mark(), "time": time.time(), "delay": 0, "forced": False}
    return Alert(id, episode or id, region, state, previous, **({**usual, "box": None} | fields))


def table(url, *lines):
    return "\n".join(["[[notify]]", f'url = "{url}"', *lines, ""])


class Bench:
    def __init__(self, folder):
        self.path, self.stored, self.syncs = folder / "unflap.toml", {}, True

    def config(self, text):
        self.path.write_text(text)
        return load_config(self.path)

    @contextlib.asynccontextmanager
    async def running(self, text):
        """Leaving it is like a crash: what was not committed is gone."""
        config = self.config(text)
        self.processor = Processor(Engine(config), Topics.of(config))
        async with Notifications(config, [self.processor]) as self.notifications:
            self.processor.restore(self.stored, [], time.time())
            committing = asyncio.create_task(self._keep_committing())
            try:
                yield self
            finally:
                committing.cancel()

    async def _keep_committing(self):
        while True:
            self.commit()
            await asyncio.sleep(0.005)

    def commit(self):
        changes = self.processor.checkpoint()
        self.stored = {
            key: value for key, value in (self.stored | changes.records).items() if value
        }
        self.processor.committed(changes)
        if self.syncs:
            self.processor.mark_durable()

    def tell(self, *events):
        self.processor.announce(list(events))
        self.commit()

    def publish(self, topic, payload):
        """Through the real engine."""
        message = Message(topic, payload.encode(), time.time(), self.processor.uptime.clock)
        self.tell(*self.processor.engine.process([message]))

    @property
    def status(self):
        (target,) = self.notifications.targets.values()
        return target.status()

    @property
    def kept(self):
        return [key for key in self.stored if key.startswith("#notify")]
