"""The stored state as the daemon works with it: the outbox, the receipts, and its own notes."""

import secrets
from collections.abc import Callable
from typing import TypeVar

import msgspec
import structlog

from unflapd.runtime.changes import Changes
from unflapd.runtime.outbox import Outbox
from unflapd.runtime.receipts import Receipts
from unflapd.runtime.store import Store, StoreError
from unflapd.runtime.syncer import Syncer

log = structlog.get_logger()
Note = TypeVar("Note")

_NOTE = "#note "
_RETRY = 0.5


class Ledger:
    """Gathers changes in `pending` until a commit succeeds, so a failed one loses nothing."""

    def __init__(self, store: Store, wake: Callable[[], None]) -> None:
        self._store = store
        self.records, remainder = store.load()
        self.outbox = Outbox(remainder.outgoing)
        self.syncer = Syncer(store, self.outbox, wake)
        self.pending = Changes()
        self._receipts = Receipts(remainder.receipts)
        self._notes = {key: note for key, note in self.records.items() if key.startswith(_NOTE)}
        self._error: StoreError | None = None
        self._failed = 0.0
        self.client_id = self.recall("client id", f"unflap-{secrets.token_hex(8)}")
        self.note("client id", self.client_id)

    @property
    def error(self) -> StoreError | None:
        return self._error or self.syncer.error

    def recall(self, name: str, default: Note) -> Note:
        note = self._notes.get(_NOTE + name)
        return default if note is None else msgspec.msgpack.decode(note, type=type(default))

    def note(self, name: str, value: object) -> None:
        key, note = _NOTE + name, msgspec.msgpack.encode(value)
        if self._notes.get(key) != note:
            self._notes[key] = self.pending.records[key] = note

    def is_new(self, receipt: int, redelivered: bool) -> bool:
        """Whether to use a message. If so, its receipt joins the next commit."""
        if redelivered and receipt in self._receipts:
            return False
        self._receipts.add(receipt)
        self.pending.receipts.append(receipt)
        return True

    def forget_session(self) -> None:
        self._receipts = Receipts()
        self.pending.receipts, self.pending.new_session = [], True

    def commit(self, now: float) -> bool:
        """Whether everything pending is now in the store."""
        if self.pending == _NOTHING:
            return True
        if self._error and now - self._failed < _RETRY:
            return False
        try:
            self._store.commit(self.pending)
        except StoreError as error:
            if not self._error:
                log.error("frames wait at the broker until the store works", reason=str(error))
            self._error, self._failed = error, now
            return False
        if self._error:
            log.info("the store works again")
            self._error = None
        self.outbox.add(self.pending.outgoing)
        self.pending, self.syncer.unsynced = Changes(), True
        return True


_NOTHING = Changes()
