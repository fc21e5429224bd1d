"""The targets of a config, and the hooks by which they hear a daemon's or a worker's events."""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Self

from unflapd.config import Config
from unflapd.engine import Event
from unflapd.notify.backlog import TargetBacklog
from unflapd.notify.logins import LOGINS, keep_only
from unflapd.notify.regions import Regions
from unflapd.notify.sender import sender
from unflapd.notify.storage import TableRecords, restore_tables
from unflapd.notify.tables import load_targets, sends_like
from unflapd.notify.target import NotifyTarget
from unflapd.runtime.processor import Processor
from unflapd.text.logs import log

_TICK = 0.5
_TABLES = "notify tables"  # a note of their keys


class Notifications:
    """Sends while it is entered. Make it before the processors restore their state.

    It is needed even without targets, to delete what was stored for those that have gone.
    """

    def __init__(self, config: Config, processors: Sequence[Processor]) -> None:
        self._logins = config.state_folder / LOGINS
        self.targets = load_targets(config, self._logins)
        self._stores = [_StoreBacklogs(processor, self.targets) for processor in processors]
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        self._ticking = asyncio.create_task(self._tick())
        self._start_targets()
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [self._ticking, *self._tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await sender.close()

    def reload(self, config: Config) -> None:
        """Follow a reload. A target that stays keeps its backlog, and what it is sending."""
        wanted = load_targets(config, self._logins)
        for key in self.targets.keys() - wanted.keys():
            del self.targets[key]
            self._tasks.pop(key).cancel()
        for key, new in wanted.items():
            self.targets.setdefault(key, new).configure(new.settings, new.url, new.name)
        for store in self._stores:
            store.follow_targets()
        self._start_targets()

    def _start_targets(self) -> None:
        keep_only(self._logins, (target.url for target in self.targets.values()))
        for key in self.targets.keys() - self._tasks.keys():
            self._tasks[key] = asyncio.create_task(self.targets[key].run())

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            sender.end_if_idle()
            for target in self.targets.values():
                for backlog in target.backlogs:
                    backlog.tick()
                target.wake.set()


class _StoreBacklogs:
    """Keeps one processor's backlogs: one for each target."""

    def __init__(self, processor: Processor, targets: Mapping[str, NotifyTarget]) -> None:
        self._processor = processor
        self._targets = targets
        self._regions = Regions(processor)
        self._backlogs: dict[str, TargetBacklog] = {}
        self._restored = False
        self._behind = False
        self._new_backlogs: list[TargetBacklog] = []  # of tables that are new, or choose anew
        processor.on_restore.append(self._restore)
        processor.listeners.append(self._hear)
        processor.on_commit.append(self._catch_up)

    def _restore(self, records: Mapping[str, bytes]) -> None:
        self._restored = True
        self._arrange(restore_tables(self._processor, records))

    def follow_targets(self) -> None:
        if not self._restored:
            return
        by_table = {}
        for key in self._backlogs.keys() - self._targets.keys():
            gone = self._backlogs.pop(key)
            gone.stop()
            by_table[key] = gone.table_records
        self._arrange(by_table)

    def _arrange(self, by_table: dict[str, TableRecords]) -> None:
        """Give each target a backlog. `by_table` are the records that have none."""
        for key, target in self._targets.items():
            if key not in self._backlogs:
                table_records = by_table.pop(key, None) or TableRecords.empty(self._processor, key)
                self._backlogs[key] = target.backlog(table_records, self._regions)
                target.backlogs.append(self._backlogs[key])
        earlier_keys = self._processor.recall(_TABLES, list[str]())
        new_keys = [key for key in self._targets if key not in earlier_keys]
        self._new_backlogs += [self._backlogs[key] for key in new_keys]
        for key, table_records in by_table.items():
            successors = [new for new in new_keys if sends_like(self._targets[new].settings, key)]
            self._hand_over(table_records, successors)
        if self._targets or earlier_keys:
            self._processor.note(_TABLES, list(self._targets))
        self._behind = bool(self._backlogs)
        if not self._backlogs:
            self._regions.clear()

    def _hand_over(self, table_records: TableRecords, successors: list[str]) -> None:
        """A table has gone. If new ones have its url, it was edited or split, and they go on."""
        count = len(table_records.contents["notice"]) + len(table_records.contents["ended"])
        for key in successors:
            self._backlogs[key].inherit(table_records, self._targets[key].covers)
        if successors:
            self._backlogs[successors[0]].inherit(table_records, lambda _: True)
        elif count:
            log.warning("dropped what waited for a table that has left the config", messages=count)
        table_records.clear()

    def _catch_up(self) -> None:
        """Learn the names and episodes that no event will repeat."""
        if not self._behind:
            return
        self._behind = False
        self._hear(list(chain.from_iterable(self._processor.current())))
        for backlog in self._backlogs.values():
            if backlog in self._new_backlogs:
                backlog.introduce()
        self._new_backlogs = []

    def _hear(self, events: list[Event]) -> None:
        if not self._backlogs:
            return
        self._regions.learn(events)
        for key, backlog in self._backlogs.items():
            backlog.hear(events)
            self._targets[key].wake.set()
        self._regions.forget(events)
