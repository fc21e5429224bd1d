"""Telling a redelivered frame that was committed from one that was not, even without `seq`."""

from collections import deque
from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from unflapd.runtime.processor import KEPT_RECEIPTS

_ID_MASK = 0xFFFF


def receipt(packet_id: int, topic: bytes, payload: bytes) -> int:
    """A digest of the message, with the packet id as its low bits."""
    return xxh3_64_intdigest(payload, xxh3_64_intdigest(topic)) & ~_ID_MASK | packet_id


class Receipts:
    """The latest receipts. A broker redelivers with the same packet id, and DUP set."""

    def __init__(self, receipts: Iterable[int] = ()) -> None:
        self._by_id: dict[int, int] = {}
        self._order: deque[int] = deque()
        for each in receipts:
            self.add(each)

    def __contains__(self, receipt: int) -> bool:
        return self._by_id.get(receipt & _ID_MASK) == receipt

    def add(self, receipt: int) -> None:
        self._by_id[receipt & _ID_MASK] = receipt
        self._order.append(receipt)
        if len(self._order) > KEPT_RECEIPTS:
            oldest = self._order.popleft()
            # By identity: an equal receipt that was added since is a newer message.
            if self._by_id.get(oldest & _ID_MASK) is oldest:
                del self._by_id[oldest & _ID_MASK]
