"""Committed messages on their way to the broker, in order.

The store holds the outbox as one queue, which only loses messages at its front. An alert that the
broker refuses must neither be lost nor hold up the other regions. So it leaves the queue for a
record of its topic, where that region's later alerts line up behind it, and is offered again from
there. Whatever else the broker refuses is dropped: retained topics come again with a refresh.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

import msgspec

from unflapd.runtime.publications import Publication
from unflapd.text import log

CROWDED = 50_000  # with this many waiting, no more frames are taken
MOST_REFUSED = 1000  # alerts that are kept for one topic
_REFRESHING = 1000  # in flight; a refresh must not make alerts wait behind it
_REFUSED_KEY = "#refused "
_RETRY = 1.0
_NOT_SENT = 0  # in place of a packet id


class Sender(Protocol):
    window: int
    confirmed: set[int]
    refused: set[int]

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int: ...


class Outbox:
    def __init__(self, stored: Iterable[Publication] = ()) -> None:
        self._waiting: deque[Publication] = deque()
        self._sent: deque[tuple[int, Publication | None]] = deque()  # by packet id; None: unstored
        # Yields each region's retained topics as they stand. It is only asked while nothing
        # waits, so it never overtakes a change.
        self.refresh: Iterator[list[Publication]] = iter(())
        self.added = 0  # ever; also the position of the next one
        self.synced = 0  # the position up to which the store is on disk
        self._last_alert = 0
        self.refused: dict[str, list[Publication]] = {}  # alerts by topic, oldest first
        self._changed: set[str] = set()  # topics of those, since `refused_records`
        self._retrying: dict[int, Publication] = {}  # by packet id
        self._to_retry: deque[str] = deque()
        self._next_round = 0.0
        self.add(stored)

    def __len__(self) -> int:
        return len(self._waiting) + len(self._sent)

    @property
    def needs_sync(self) -> bool:
        return self._last_alert > self.synced

    @property
    def faults(self) -> list[str]:
        topic = next(iter(self.refused), None)
        return [f"the broker refuses the alerts on {topic!r}"] if topic else []

    def add(self, publications: Iterable[Publication]) -> None:
        for publication in publications:
            self._waiting.append(publication)
            self.added += 1
            if publication.alert:
                self._last_alert = self.added

    def restore_refused(self, records: Mapping[str, bytes]) -> None:
        self.refused = {
            key.removeprefix(_REFUSED_KEY): msgspec.msgpack.decode(record, type=list[Publication])
            for key, record in records.items()
            if key.startswith(_REFUSED_KEY)
        }

    def refused_records(self) -> dict[str, bytes | None]:
        """What must be stored together with the count that `collect` returned."""
        changed, self._changed = self._changed, set()
        alerts = {_REFUSED_KEY + topic: self.refused.get(topic) for topic in changed}
        return {key: msgspec.msgpack.encode(each) if each else None for key, each in alerts.items()}

    def restart(self) -> None:
        """On a new connection, send again what was not confirmed."""
        self._waiting.extendleft(each for _, each in reversed(self._sent) if each)
        self._sent.clear()
        self._retrying.clear()

    def collect(self, sender: Sender) -> int:
        """Drop what the broker has answered. Returns how many of those were stored."""
        delivered, sent, confirmed = 0, self._sent, sender.confirmed
        while sent and (sent[0][0] in confirmed or sent[0][0] == _NOT_SENT):
            packet_id, stored = sent.popleft()
            taken = _was_taken(sender, packet_id)
            if stored:
                delivered += 1
                if stored.alert and (not taken or stored.topic in self.refused):
                    self._keep(stored)
        if self._retrying:
            self._collect_retries(sender)
        return delivered

    def send_now(self, sender: Sender, unstored: Publication) -> int:
        """Pass the queue, with a message that is of no use after this connection."""
        packet_id = sender.publish(unstored.topic, unstored.payload, unstored.retain)
        self._sent.append((packet_id, None))
        return packet_id

    def send(self, sender: Sender) -> None:
        """Send whatever may go. All changes to the engine must have been committed."""
        waiting, sent = self._waiting, self._sent
        if self.refused:
            self._retry(sender)
        while len(sent) + len(self._retrying) < sender.window:
            if waiting:
                if waiting[0].alert and self.added - len(waiting) >= self.synced:
                    return
                each = waiting.popleft()
                if each.topic in self.refused:
                    sent.append((_NOT_SENT, each))
                else:
                    sent.append((sender.publish(each.topic, each.payload, each.retain), each))
            elif len(sent) < _REFRESHING and (fresh := next(self.refresh, None)) is not None:
                for each in fresh:
                    self.send_now(sender, each)
            else:
                return

    def _keep(self, alert: Publication) -> None:
        kept = self.refused.setdefault(alert.topic, [])
        kept.append(alert)
        if len(kept) > MOST_REFUSED:
            del kept[0]
            log.error("too many refused alerts; dropped the oldest", topic=alert.topic)
        self._changed.add(alert.topic)

    def _retry(self, sender: Sender) -> None:
        """Offer the oldest alert of each topic, in rounds."""
        now = time.monotonic()
        if now >= self._next_round and not (self._to_retry or self._retrying):
            self._to_retry, self._next_round = deque(self.refused), now + _RETRY
        room = sender.window - len(self._sent)
        while self._to_retry and len(self._retrying) < min(room, _REFRESHING):
            alert = self.refused[self._to_retry.popleft()][0]
            self._retrying[sender.publish(alert.topic, alert.payload)] = alert

    def _collect_retries(self, sender: Sender) -> None:
        for packet_id in self._retrying.keys() & sender.confirmed:
            alert = self._retrying.pop(packet_id)
            kept = self.refused[alert.topic]
            if _was_taken(sender, packet_id) and kept[0] is alert:
                del kept[0]
                self._changed.add(alert.topic)
                if kept:
                    self._to_retry.append(alert.topic)
                else:
                    del self.refused[alert.topic]


def _was_taken(sender: Sender, packet_id: int) -> bool:
    """Whether the broker took a message that it has answered. The sender then forgets it."""
    sender.confirmed.discard(packet_id)
    if packet_id in sender.refused:
        sender.refused.remove(packet_id)
        return False
    return packet_id != _NOT_SENT
