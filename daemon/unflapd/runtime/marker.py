"""A retained message that says who last used the prefix, and how far it had got.

The daemon moves its marker on after messages have come, and hears it back. What it then finds
there on a new connection tells it three things that MQTT does not:

- An older marker of its own: the broker was killed and has gone back to its last save. Its other
  retained messages may be just as old, such as an ON that has long been taken back. But where
  nothing has changed since that marker, it has forgotten nothing, and another value is a new one.
- A newer one: the state folder was restored from a backup. As with a new folder, the retained
  states may show episodes that the store does not know.
- Another process's, while we are running: two daemons share the prefix, and double the alerts.
"""

import math
import secrets
import time

import msgspec

from unflapd.runtime.processor import Processor
from unflapd.text.logs import log

# Markers follow sparse messages at once, and a stream only once a second.
_BURST = 20
_PER_SECOND = 1.0
_SPACING_WHILE_SHARED = 10.0  # seconds, so that the other daemon knows that we are still here
_OTHER_GONE = 30.0  # seconds without a marker of the other daemon


class _Payload(msgspec.Struct, frozen=True):
    store: str  # names the state folder
    process: str
    position: tuple[int, int]  # counts that folder's starts, then this process's markers
    version: int = 1
    clock: float = -math.inf  # the engine's


class Marker:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._process = secrets.token_hex(4)
        self._count = 0  # of the markers that this process has sent
        self.has_come_back = False  # on this connection
        self.due = False
        self._allowance = float(_BURST)
        self._sent_at = 0.0
        self._broker_went_back = False
        self._steady_topics: set[str] = set()  # since the save that it went back to
        self._other_seen_at: float | None = None

    def restore(self, store_id: str, new_store: bool) -> None:
        """The processor must commit before the first marker is sent."""
        processor = self._processor
        self._store_id = store_id
        self._start = processor.recall("starts", 0) + 1
        self._heard = tuple(processor.recall("marker", [0, 0]))  # the last that came back
        self.store_is_behind = processor.recall("store is behind", new_store)
        processor.note("starts", self._start)
        processor.note("store is behind", self.store_is_behind)

    def store_caught_up(self) -> None:
        self.store_is_behind = False
        self._processor.note("store is behind", False)

    @property
    def sees_other_daemon(self) -> bool:
        return self._other_seen_at is not None

    def may_be_old(self, topic: str) -> bool:
        """Whether the broker may have forgotten a later value than the one that it retains."""
        return self._broker_went_back and topic not in self._steady_topics

    def connected(self) -> None:
        self._broker_went_back = False
        self.has_come_back = False
        self.due = False

    def next(self, now: float) -> bytes | None:
        """The payload to publish, if it is due and there have not been too many."""
        if self._other_seen_at is not None:
            if now - self._sent_at > _SPACING_WHILE_SHARED:
                self.due = True
            if now - self._other_seen_at > _OTHER_GONE:
                self.other_daemon_left()
        allowance = min(self._allowance + (now - self._sent_at) * _PER_SECOND, _BURST)
        if not self.due or allowance < 1:
            return None
        self._allowance = allowance - 1
        self._sent_at = now
        self.due = False
        self._count += 1
        position = self._start, self._count
        clock = self._processor.uptime.clock
        return msgspec.json.encode(_Payload(self._store_id, self._process, position, clock=clock))

    def hear(self, payload: bytes, retained: bool) -> None:
        try:
            marker = msgspec.json.decode(payload, type=_Payload)
        except (ValueError, RecursionError):
            return
        if retained:
            self._hear_retained(marker)
        elif marker.process == self._process:
            self.has_come_back = True
            self._heard = max(self._heard, marker.position)
            self._processor.note("marker", self._heard)
        elif self.has_come_back:  # what comes before our own was only queued
            self._meet_other_daemon()

    def other_daemon_left(self) -> None:
        if self._other_seen_at is not None:
            log.info("the other daemon has gone")
        self._other_seen_at = None

    def _hear_retained(self, marker: _Payload) -> None:
        start, _ = marker.position
        is_of_our_store = marker.store == self._store_id
        if marker.process == self._process or (is_of_our_store and start < self._start):
            if marker.position < self._heard:
                self._broker_went_back = True
                self._steady_topics = self._processor.engine.steady_topics(marker.clock)
                log.warning("the broker has gone back in time; some retained values do not count")
        elif self._count:
            self._meet_other_daemon()
        elif is_of_our_store:
            self.store_is_behind = True

    def _meet_other_daemon(self) -> None:
        if self._other_seen_at is None:
            log.error(
                "another daemon uses this prefix, so alerts come twice; stop one, or change it",
                prefix=self._processor.topics.prefix,
            )
            self.due = True  # so that it learns of us
        self._other_seen_at = time.monotonic()
