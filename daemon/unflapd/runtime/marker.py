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
from unflapd.text import log

_BURST, _PER_SECOND = 20, 1.0  # so it follows sparse messages at once, and a stream cheaply
_RIVAL_CALL, _RIVAL_GONE = 10.0, 30.0  # seconds


class _Payload(msgspec.Struct, frozen=True):
    store: str  # names the state folder
    process: str
    position: tuple[int, int]  # counts that folder's starts, then this process's markers
    version: int = 1
    clock: float = -math.inf  # the engine's


class Marker:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._process, self._count = secrets.token_hex(4), 0
        self._broker_went_back = False
        self._steady_topics: set[str] = set()  # since the save that it went back to
        self.answers = False  # it has come back on this connection
        self.due = False
        self._allowance, self._sent = float(_BURST), 0.0
        self._rival_seen: float | None = None

    def restore(self, store_id: str, new_store: bool) -> None:
        """The processor must commit before the first marker is sent."""
        processor = self._processor
        self._store_id, self._start = store_id, processor.recall("starts", 0) + 1
        self._heard = tuple(processor.recall("marker", [0, 0]))  # the last that came back
        self.store_is_behind = processor.recall("store is behind", new_store)
        processor.note("starts", self._start)
        processor.note("store is behind", self.store_is_behind)

    def store_caught_up(self) -> None:
        self.store_is_behind = False
        self._processor.note("store is behind", False)

    @property
    def has_rival(self) -> bool:
        return self._rival_seen is not None

    def may_be_old(self, topic: str) -> bool:
        """Whether the broker may have forgotten a later value than the one that it retains."""
        return self._broker_went_back and topic not in self._steady_topics

    def connected(self) -> None:
        self._broker_went_back = self.answers = self.due = False

    def next(self, now: float) -> bytes | None:
        """The payload to publish, if it is due and there have not been too many."""
        if self._rival_seen is not None:
            self.due |= now - self._sent > _RIVAL_CALL
            if now - self._rival_seen > _RIVAL_GONE:
                self.rival_left()
        allowance = min(self._allowance + (now - self._sent) * _PER_SECOND, _BURST)
        if not self.due or allowance < 1:
            return None
        self._allowance, self._sent, self.due = allowance - 1, now, False
        self._count += 1
        position = self._start, self._count
        clock = self._processor.uptime.clock
        return msgspec.json.encode(_Payload(self._store_id, self._process, position, clock=clock))

    def hear(self, payload: bytes, retained: bool) -> None:
        try:
            marker = msgspec.json.decode(payload, type=_Payload)
        except (ValueError, RecursionError):
            return
        ours = marker.process == self._process
        earlier = marker.store == self._store_id and marker.position[0] < self._start
        if not retained:
            if ours:
                self.answers, self._heard = True, max(self._heard, marker.position)
                self._processor.note("marker", self._heard)
            elif self.answers:  # what comes before our own was only queued
                self._meet_rival()
        elif ours or earlier:
            if marker.position < self._heard:
                self._broker_went_back = True
                self._steady_topics = self._processor.engine.steady_topics(marker.clock)
                log.warning("the broker has gone back in time; some retained values do not count")
        elif self._count:
            self._meet_rival()
        elif marker.store == self._store_id:
            self.store_is_behind = True

    def rival_left(self) -> None:
        if self._rival_seen is not None:
            log.info("the other daemon has gone")
        self._rival_seen = None

    def _meet_rival(self) -> None:
        if self._rival_seen is None:
            words = "another daemon uses this prefix, so alerts come twice; stop one, or change it"
            log.error(words, prefix=self._processor.topics.prefix)
            self.due = True  # so that it learns of us
        self._rival_seen = time.monotonic()
