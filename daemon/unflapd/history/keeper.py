"""Hangs a recorder on each processor of a daemon or a worker."""

import time
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from unflapd.config import Config
from unflapd.engine import Engine
from unflapd.engine.events import Event
from unflapd.history.recorder import HistoryRecorder
from unflapd.history.writer import DiskWriter, MemoryWriter
from unflapd.messages import Message
from unflapd.runtime.processor import Processor
from unflapd.runtime.store import default_folder


def history_folder(config: Config) -> Path:
    return (config.state_dir or default_folder()) / "history"


class Keeper:
    """With the history off, a little is kept in memory for the page, if there is one."""

    def __init__(self, config: Config, processor: Processor, folder: Path, share: float) -> None:
        """`share` is of the size limit."""
        self._config, self._processor, self._folder, self._share = config, processor, folder, share
        self.recorder = HistoryRecorder(self._writer())
        self.recorder.engine = processor.engine
        processor.listeners.append(self._hear)
        processor.on_start.append(self._start)
        processor.on_commit.append(self._tick)

    @classmethod
    def for_all(
        cls, config: Config, processors: Sequence[Processor], partitions: Sequence[int] = ()
    ) -> list["Keeper"]:
        root = history_folder(config)
        folders = [root / f"partition-{number}" for number in partitions] or [root]
        pairs = zip(processors, folders, strict=True)
        return [cls(config, processor, folder, 1 / len(folders)) for processor, folder in pairs]

    def reload(self, config: Config) -> None:
        """Call it once the processor has its new engine."""
        before, self._config = self._config, config
        if (config.history, config.history_limit) != (before.history, before.history_limit):
            self.recorder.flush()
            self.recorder.writer.close()
            self.recorder.writer = self._writer()
        if self._wanted:
            self.recorder.open(self._processor.engine, time.time(), "reloaded")
        elif self.recorder in self._processor.engine.observers:
            self._processor.engine.observers.remove(self.recorder)

    def close(self) -> None:
        self.recorder.close(time.time())

    @property
    def _wanted(self) -> bool:
        return self._config.keeps_history or self._config.http.listen is not None

    def _writer(self) -> DiskWriter | MemoryWriter:
        config = self._config
        if config.keeps_history:
            return DiskWriter(self._folder, config.history, config.history_limit * self._share)
        return MemoryWriter()

    def _start(self) -> None:
        if self._wanted:
            self.recorder.open(self._processor.engine, time.time())

    def _hear(self, events: list[Event]) -> None:
        if self._wanted:
            self.recorder.hear(events)

    def _tick(self) -> None:
        if self._wanted:
            self.recorder.tick(time.time(), self._processor.uptime.clock)


def prefill(config: Config, messages: Sequence[Message]) -> dict[str, bytes]:
    """Make up a past, for the demo. Returns the records from which a daemon can go on."""
    engine = Engine(config)
    writer = DiskWriter(history_folder(config), config.history, config.history_limit)
    recorder = HistoryRecorder(writer)
    recorder.open(engine, messages[0].time)
    for _, minute in groupby(messages, lambda message: message.clock // 60):
        batch = list(minute)
        recorder.hear(engine.process(batch))
        recorder.tick(batch[-1].time, batch[-1].clock)
    recorder.flush()
    writer.close(patience=None)
    return engine.snapshot()
