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
from unflapd.text.logs import log

CROWDED = 50_000  # with this many waiting, no more frames are taken
MOST_REFUSED = 1000  # alerts that are kept for one topic
_BACKGROUND_WINDOW = 1000  # for refreshes and retries, so that new alerts never wait long
_REFUSED_KEY = "#refused "
_RETRY = 1.0  # seconds between rounds of refused alerts
_NOT_SENT = 0  # in place of a packet id


class Publisher(Protocol):
    """What the outbox needs of a connection."""

    window: int  # how many publishes may be unanswered
    confirmed: set[int]  # the packet ids that the broker has answered
    refused: set[int]  # those among them that it did not take

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int: ...


class Outbox:
    def __init__(self, stored: Iterable[Publication] = ()) -> None:
        self._waiting: deque[Publication] = deque()
        # Packet ids, each with its publication if that is in the store.
        self._sent: deque[tuple[int, Publication | None]] = deque()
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
        if not self.refused:
            return []
        first_topic = next(iter(self.refused))
        return [f"the broker refuses the alerts on {first_topic!r}"]

    def add(self, publications: Iterable[Publication]) -> None:
        for publication in publications:
            self._waiting.append(publication)
            self.added += 1
            if publication.alert:
                self._last_alert = self.added

    def restore_refused(self, records: Mapping[str, bytes]) -> None:
        for key, record in records.items():
            if key.startswith(_REFUSED_KEY):
                topic = key.removeprefix(_REFUSED_KEY)
                self.refused[topic] = msgspec.msgpack.decode(record, type=list[Publication])

    def refused_records(self) -> dict[str, bytes | None]:
        """What must be stored together with the count that `collect` returned."""
        records: dict[str, bytes | None] = {}
        for topic in self._changed:
            if topic in self.refused:
                records[_REFUSED_KEY + topic] = msgspec.msgpack.encode(self.refused[topic])
            else:
                records[_REFUSED_KEY + topic] = None
        self._changed.clear()
        return records

    def restart(self) -> None:
        """On a new connection, send again what was not confirmed."""
        for _, publication in reversed(self._sent):
            if publication:
                self._waiting.appendleft(publication)
        self._sent.clear()
        self._retrying.clear()

    def collect(self, publisher: Publisher) -> int:
        """Drop what the broker has answered. Returns how many of those were stored."""
        delivered = 0
        while self._sent:
            packet_id, stored = self._sent[0]
            if packet_id != _NOT_SENT and packet_id not in publisher.confirmed:
                break
            self._sent.popleft()
            taken = _was_taken(publisher, packet_id)
            if stored:
                delivered += 1
                if stored.alert and (not taken or stored.topic in self.refused):
                    self._set_aside(stored)
        if self._retrying:
            self._collect_retries(publisher)
        return delivered

    def send_now(self, publisher: Publisher, unstored: Publication) -> int:
        """Pass the queue, with a message that is of no use after this connection."""
        packet_id = publisher.publish(unstored.topic, unstored.payload, unstored.retain)
        self._sent.append((packet_id, None))
        return packet_id

    def send(self, publisher: Publisher) -> None:
        """Send whatever may go. All changes to the engine must have been committed."""
        if self.refused:
            self._retry(publisher)
        while len(self._sent) + len(self._retrying) < publisher.window:
            if not self._waiting:
                if not self._send_refresh(publisher):
                    return
                continue
            publication = self._waiting[0]
            if publication.alert and self.added - len(self._waiting) >= self.synced:
                return  # a power cut could still undo it
            self._waiting.popleft()
            packet_id = _NOT_SENT
            if publication.topic not in self.refused:  # or it would overtake earlier alerts
                packet_id = publisher.publish(
                    publication.topic, publication.payload, publication.retain
                )
            self._sent.append((packet_id, publication))

    def _send_refresh(self, publisher: Publisher) -> bool:
        """Send the next region's retained topics. Returns False if there is no region or room."""
        if len(self._sent) >= _BACKGROUND_WINDOW:
            return False
        publications = next(self.refresh, None)
        if publications is None:
            return False
        for publication in publications:
            self.send_now(publisher, publication)
        return True

    def _set_aside(self, alert: Publication) -> None:
        alerts = self.refused.setdefault(alert.topic, [])
        alerts.append(alert)
        if len(alerts) > MOST_REFUSED:
            del alerts[0]
            log.error("too many refused alerts; dropped the oldest", topic=alert.topic)
        self._changed.add(alert.topic)

    def _retry(self, publisher: Publisher) -> None:
        """Offer the oldest alert of each topic, in rounds."""
        now = time.monotonic()
        if now >= self._next_round and not (self._to_retry or self._retrying):
            self._to_retry = deque(self.refused)
            self._next_round = now + _RETRY
        room = min(publisher.window - len(self._sent), _BACKGROUND_WINDOW)
        while self._to_retry and len(self._retrying) < room:
            topic = self._to_retry.popleft()
            alert = self.refused[topic][0]
            packet_id = publisher.publish(topic, alert.payload)
            self._retrying[packet_id] = alert

    def _collect_retries(self, publisher: Publisher) -> None:
        for packet_id in self._retrying.keys() & publisher.confirmed:
            alert = self._retrying.pop(packet_id)
            alerts = self.refused[alert.topic]
            if _was_taken(publisher, packet_id) and alerts[0] is alert:
                del alerts[0]
                self._changed.add(alert.topic)
                if alerts:
                    self._to_retry.append(alert.topic)
                else:
                    del self.refused[alert.topic]


def _was_taken(publisher: Publisher, packet_id: int) -> bool:
    """Whether the broker took a message that it has answered. The publisher then forgets it."""
    publisher.confirmed.discard(packet_id)
    if packet_id in publisher.refused:
        publisher.refused.remove(packet_id)
        return False
    return packet_id != _NOT_SENT
