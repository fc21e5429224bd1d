"""Alerts that were published, and that the history may not have yet.

They are records in the daemon's state, from the commit that publishes them until their write has
succeeded. So neither a slow disk nor a crash loses one.
"""

import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeAlias

import msgspec

from unflapd.history.records import EventRow

#: Stores a record with the daemon's next commit, or deletes it.
StoreRecord: TypeAlias = Callable[[str, bytes | None], None]

_KEY_PREFIX = "#history "
_MOST_ALERTS = 10_000  # beyond that the oldest are given up, or the state would grow without end


@dataclass
class _AlertBatch:
    alerts: list[EventRow]
    writing: Future[None] | None = None  # None until it is tried again


class UnwrittenAlerts:
    def __init__(self, store_record: StoreRecord) -> None:
        self._store_record = store_record
        self._new: dict[str, list[EventRow]] = {}  # still in the trace
        self._batches: dict[str, _AlertBatch] = {}  # handed to the writer at least once
        self._count = 0  # of the alerts in those

    @property
    def has_new(self) -> bool:
        return bool(self._new)

    def restore(self, records: Mapping[str, bytes]) -> None:
        for key, record in records.items():
            if key.startswith(_KEY_PREFIX):
                alerts = msgspec.msgpack.decode(record, type=list[EventRow])
                self._add_batch(key, _AlertBatch(alerts))

    def add(self, alerts: list[EventRow]) -> None:
        key = _KEY_PREFIX + secrets.token_hex(6)
        self._new[key] = alerts
        self._store_record(key, msgspec.msgpack.encode(alerts))

    def hand_over(self, writing: Future[None] | None) -> None:
        """The new ones are part of this write. None means that it could not even begin."""
        for key, alerts in self._new.items():
            self._add_batch(key, _AlertBatch(alerts, writing))
        self._new.clear()

    def retry(self, write: Callable[[list[EventRow]], Future[None]]) -> None:
        """Those whose write has failed, or was left to an earlier process."""
        batches = [batch for batch in self._batches.values() if batch.writing is None]
        if not batches:
            return
        alerts = []
        for batch in batches:
            alerts += batch.alerts
        writing = write(alerts)
        for batch in batches:
            batch.writing = writing

    def release_written(self) -> None:
        for key, batch in list(self._batches.items()):
            if batch.writing is None or not batch.writing.done():
                continue
            if batch.writing.exception():
                batch.writing = None
            else:
                self._release(key)
        while self._count > _MOST_ALERTS:
            oldest = next(iter(self._batches))
            self._release(oldest)

    def _add_batch(self, key: str, batch: _AlertBatch) -> None:
        self._batches[key] = batch
        self._count += len(batch.alerts)

    def _release(self, key: str) -> None:
        batch = self._batches.pop(key)
        self._count -= len(batch.alerts)
        self._store_record(key, None)
