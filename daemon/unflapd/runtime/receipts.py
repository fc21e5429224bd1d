"""Telling a redelivered frame that was committed from one that was not, even without `seq`.

A receipt is a digest of the message with its packet id. MQTT has a broker redeliver under the same
id, with DUP set, so a redelivery that matches a receipt has been counted. But RabbitMQ numbers each
connection from 1, and HiveMQ takes the lowest free id. There a new frame with an equal payload
would match an old receipt, and be lost. Counting a frame twice is the lesser harm. So receipts hold
only while the ids keep rising from one message, and one connection, to the next.
"""

from collections import deque
from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from unflapd.mqtt.packets import Received
from unflapd.runtime.processor import KEPT_RECEIPTS, Processor

_ID_MASK = 0xFFFF


class Receipts:
    def __init__(self, processor: Processor, stored: Iterable[int]) -> None:
        self._processor = processor
        self._order = deque(stored)
        self._lookup = set(self._order)  # the same receipts
        self._previous_id: int | None = None  # on this connection

    def connected(self, session_present: bool) -> None:
        self._previous_id = None
        if not session_present:
            self._forget()

    def is_new(self, message: Received, unique: bool = False) -> bool:
        """Whether to use a QoS 1 message. If so, its receipt joins the next commit.

        `unique` says that no other message has its payload, so that a match proves the numbering.
        """
        packet_id = message.mid
        order = self._order
        digest = xxh3_64_intdigest(message.payload, xxh3_64_intdigest(message.topic.encode()))
        receipt = digest & ~_ID_MASK | packet_id
        previous_id = self._previous_id
        self._previous_id = packet_id
        if previous_id is None:
            # A first id of 1 may mean that the broker numbers each connection anew.
            rising = packet_id != 1 or (unique and receipt in self._lookup)
        else:
            rising = _follows(packet_id, previous_id)
        if rising and message.dup and receipt in self._lookup:
            return False
        if order and not (rising and _follows(packet_id, order[-1])):
            self._forget()
        order.append(receipt)
        self._lookup.add(receipt)
        if len(order) > KEPT_RECEIPTS:
            self._lookup.discard(order.popleft())
        self._processor.pending.receipts.append(receipt)
        return True

    def _forget(self) -> None:
        self._order.clear()
        self._lookup.clear()
        pending = self._processor.pending
        pending.receipts = []
        pending.new_session = True


def _follows(packet_id: int, earlier: int) -> bool:
    """Ids wrap around after 65,535. `earlier` may be a whole receipt."""
    return 0 < (packet_id - earlier) & _ID_MASK <= _ID_MASK // 2
