"""An engine with a history, driven in simulated time as the daemon would drive it."""

import json
import time

from unflapd.config import load_config
from unflapd.engine import Engine
from unflapd.engine import Alert
from unflapd.history.archive import Archive
from unflapd.history.keeper import history_folder
from unflapd.history.past import Past
from unflapd.history.playback import Playback
from unflapd.history.recorder import HistoryRecorder
from unflapd.history.writer import DiskWriter, MemoryWriter
from unflapd.messages import Message

WASHER = """
[[source]]
topic = "plug"
region = "washer"
model = "score"
threshold = 10
unit = "W"
on_after = "3m"
off_after = "5m"
availability_topic = "plug/state"
"""


class House:
    def __init__(self, folder, settings=WASHER, days_ago=2):
        self.file = folder / "unflap.toml"
        self.file.write_text(f'state_dir = "state"\n{settings}')
        self.config = load_config(self.file)
        self.folder = history_folder(self.config)
        self.began = self.time = float(int(time.time() - days_ago * 86400))
        self.clock, self.alerts, self.stored = 0.0, [], {}
        self.start()

    def start(self):
        config = self.config
        writer = MemoryWriter()
        if config.keeps_history:
            writer = DiskWriter(self.folder, config.history, config.history_limit)
        self.engine, self.recorder = Engine(config), HistoryRecorder(writer)
        self.past = Past(self.recorder)
        self._hear(self.engine.restore({k: v for k, v in self.stored.items() if v}, self.time))
        self.clock = self.engine.clock
        self.recorder.open(self.engine, self.time)
        self._commit(self.engine.resume(self.time, self.clock))

    def send(self, topic, payload, **flags):
        payload = payload if isinstance(payload, str) else json.dumps(payload)
        message = Message(topic, payload.encode(), self.time, self.clock, **flags)
        self._commit(self.engine.process([message]))
        return self

    def wait(self, seconds):
        end = self.clock + seconds
        while self.clock < end:
            step = min(end, max(self.engine.due, self.clock + 0.001))
            self.time, self.clock = self.time + step - self.clock, step
            self._commit(self.engine.advance(self.time, self.clock))
        return self

    def hold(self, topic, payload, seconds):
        return self.send(topic, payload).wait(seconds)

    def stop(self):
        self.stored |= self.engine.checkpoint(final=True)
        self.recorder.close(self.time)

    def restart(self, away):
        self.stop()
        self.time += away
        self.start()

    def reconnect(self, away):
        self.time += away
        self._commit(self.engine.resume(self.time, self.clock))

    def archive(self):
        self.recorder.flush()
        return Archive(self.recorder.writer.location())

    def replayed(self, start=0.0, config=None):
        playback = Playback(self.archive(), start)
        batches = playback.play(Engine(config or self.config))
        events = [event for batch in batches if not playback.warming for event in batch]
        return [event for event in events if type(event) is Alert]

    def _commit(self, events):
        self._hear(events)
        self.stored |= self.engine.checkpoint()
        self.recorder.tick(self.time, self.clock)

    def _hear(self, events):
        self.alerts += [event for event in events if type(event) is Alert]
        self.recorder.hear(events)
