"""An engine with a history, driven in simulated time as the daemon would drive it."""

import contextlib
import json
import time

from unflapd.config import load_config
from unflapd.engine import Alert, Engine, Snapshot
from unflapd.history.database import Database
from unflapd.history.reading import History
from unflapd.history.recorder import Recorder, history_folder
from unflapd.history.schema import FILE_NAME
from unflapd.payloads.messages import Message, Time
from unflapd.replay import replay
from unflapd.replay.playback import Playback
from unflapd.web.past import Past

DAY = 86400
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
        self.configure(settings)
        self.folder = history_folder(self.config)
        self.database = self.folder / FILE_NAME
        self.began = self.time = float(int(time.time() - days_ago * DAY))
        self.alerts = []
        self.stored = {}
        self.start()

    def configure(self, settings):
        self.file.write_text(f'state_dir = "state"\n{settings}')
        self.config = load_config(self.file)

    def start(self, away=0.0, step=0.0, connecting=0):
        """`step` is how far the system's time was set since it stopped.

        It then has no broker for `connecting` seconds.
        """
        records = {key: record for key, record in self.stored.items() if record}
        self.recorder = Recorder(self.config, self.folder, keep=self.stored.__setitem__)
        self.recorder.restore(records)
        self.engine = Engine(self.config, trace=self.recorder.trace)
        self.past = Past(self.recorder)
        self.time += away
        self._hear(self.engine.process([Snapshot(records, self.time)]))
        self.clock = self.engine.clock
        if step:
            self.time += step
            self._hear(self.engine.process([Time(self.time, self.clock, step=step)]))
        self.recorder.start(self.engine, self.time)
        for _ in range(connecting // 600):
            self.time += 600
            self.recorder.tick(self.time)
        self.give(Time(self.time, self.clock, connected=True, away=away + connecting))

    def give(self, *items):
        self._hear(self.engine.process(items))
        self.stored.update(self.engine.checkpoint())
        self.recorder.tick(self.time)
        return self

    def send(self, topic, payload, **flags):
        payload = payload if isinstance(payload, str) else json.dumps(payload)
        return self.give(Message(topic, payload.encode(), self.time, self.clock, **flags))

    def wait(self, seconds):
        end = self.clock + seconds
        while self.clock < end:
            reached = min(end, max(self.engine.due, self.clock + 0.001))
            self.time += reached - self.clock
            self.clock = reached
            self.give(Time(self.time, self.clock))
        return self

    def hold(self, topic, payload, seconds):
        return self.send(topic, payload).wait(seconds)

    def stop(self):
        self.recorder.close(self.time, patience=None)

    def restart(self, away, step=0.0):
        self.stop()
        self.start(away, step)

    def reconnect(self, away):
        self.time += away
        self.give(Time(self.time, self.clock, connected=True, away=away))

    def reload(self):
        snapshot = Snapshot(self.engine.snapshot(), self.time)
        self.engine = Engine(self.config, trace=self.recorder.trace)
        self._hear(self.engine.process([snapshot]))
        self.recorder.reload(self.engine, self.time)

    def set_time(self, step):
        self.time += step
        return self.give(Time(self.time, self.clock, step=step))

    def written(self):
        """Once the writer has done, or failed to do, all that it was given."""
        with contextlib.suppress(OSError):
            self.recorder.wait()
        return self

    def committed(self):
        """Once all is in the database itself, where plain SQL finds it."""
        self.written().recorder.writer.submit(Database.commit_spool).result()
        return self

    def listed(self):
        """The ids of the alerts in its file."""
        with History(self.database) as history:
            return [alert.id for alert in history.alerts(history.parts, None)]

    def replayed(self, start=0.0):
        with History(self.written().database) as history:
            playback = Playback(history, self.engine.feeds, start)
            trace = replay(self.config, playback.items(Time(self.time, self.clock)))
        return [alert for alert in alerts_in(trace.events) if alert.decided >= start]

    def _hear(self, events):
        self.alerts += alerts_in(events)
        self.recorder.hear(events)


def alerts_in(events):
    return [event for event in events if type(event) is Alert]


def wash(house, times):
    for _ in range(times):
        house.hold("plug", 900, 2000).hold("plug", 1, 2000)
    return house


def ids(alerts):
    return [alert.id for alert in alerts]
