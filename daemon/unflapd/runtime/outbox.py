"""Committed messages on their way to the broker, in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Protocol

from unflapd.runtime.publications import Publication

CROWDED = 50_000  # with this many waiting, no more frames are taken
_REFRESHING = 1000  # in flight; a refresh must not make alerts wait behind it
_SPARE = 5  # places in the window, kept for `send_now`


class Sender(Protocol):
    window: int
    confirmed: set[int]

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
        self.add(stored)

    def __len__(self) -> int:
        return len(self._waiting) + len(self._sent)

    @property
    def needs_sync(self) -> bool:
        return self._last_alert > self.synced

    def add(self, publications: Iterable[Publication]) -> None:
        for publication in publications:
            self._waiting.append(publication)
            self.added += 1
            if publication.alert:
                self._last_alert = self.added

    def restart(self) -> None:
        """On a new connection, send again what was not confirmed."""
        self._waiting.extendleft(each for _, each in reversed(self._sent) if each)
        self._sent.clear()

    def collect(self, sender: Sender) -> int:
        """Drop what the broker has confirmed. Returns how many of those were stored."""
        delivered, sent, confirmed = 0, self._sent, sender.confirmed
        while sent and sent[0][0] in confirmed:
            packet_id, stored = sent.popleft()
            confirmed.remove(packet_id)
            delivered += stored is not None
        return delivered

    def send_now(self, sender: Sender, *unstored: Publication) -> None:
        """Pass the queue, with messages that are of no use after this connection."""
        for each in unstored:
            self._sent.append((sender.publish(each.topic, each.payload, each.retain), None))

    def send(self, sender: Sender) -> None:
        """Send whatever may go. All changes to the engine must have been committed."""
        waiting, sent = self._waiting, self._sent
        while len(sent) < max(1, sender.window - _SPARE):
            if waiting:
                if waiting[0].alert and self.added - len(waiting) >= self.synced:
                    return
                each = waiting.popleft()
                sent.append((sender.publish(each.topic, each.payload, each.retain), each))
            elif len(sent) < _REFRESHING and (fresh := next(self.refresh, None)) is not None:
                self.send_now(sender, *fresh)
            else:
                return
