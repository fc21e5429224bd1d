"""What we have asked of the broker, and what it will not do.

MQTT 5 can refuse a publish with a reason code. But RabbitMQ hangs up instead, on a subscription
too, and Mosquitto drops even its confirmations while our queue there is full. A client that just
sends the same again on its next connection would be stuck for ever, with every alert behind it.

So a request that two connections in a row left unanswered is a suspect, and travels alone. If that
connection ends too, the request is denied: for a while we refuse it ourselves, and the rest goes
through.
"""

import sys
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

from unflapd.mqtt.client import BrokerError
from unflapd.text.logs import log

_ANSWER_TIMEOUT = 5.0  # seconds, once nothing else arrives or a later answer has come
_BACKLOG_FACTOR = 12  # while frames arrive, an answer may take this many times as long
_LONGEST_STEP = 1.0  # more seconds between two checks were our own stall, and do not count

# Seconds for which we do not ask again.
_AFTER_A_REFUSAL = 2.0
_AFTER_A_HANG_UP = 10.0  # each try costs a connection, so this doubles
_LONGEST_DENIAL = 300.0


class BrokerRequest(NamedTuple):
    verb: str
    topic: str


class Denial(NamedTuple):
    until: float
    seconds: float


def publishing(topic: str) -> BrokerRequest:
    # An ACL denies Home Assistant's discovery as a whole, which is a topic for every region.
    if topic.startswith("homeassistant/") and topic.endswith("/config"):
        return BrokerRequest("publish", "homeassistant/#")
    return BrokerRequest("publish", topic)


def subscribing(topic_filter: str) -> BrokerRequest:
    return BrokerRequest("subscribe", topic_filter)


class Denials:
    """What the broker will not do. It outlasts connections."""

    def __init__(self, on_lifted: Callable[[], None] = lambda: None) -> None:
        """`on_lifted` is called when the broker takes a topic that it had denied."""
        self.suspects: set[BrokerRequest] = set()
        self.unanswered: set[BrokerRequest] = set()  # when the last connection ended
        self.denied: dict[BrokerRequest, Denial] = {}
        self._on_lifted = on_lifted

    def __bool__(self) -> bool:
        return bool(self.unanswered or self.suspects or self.denied)

    def allows(self, request: BrokerRequest) -> bool:
        return request not in self.denied or time.monotonic() >= self.denied[request].until

    def granted(self, request: BrokerRequest) -> None:
        self.suspects.discard(request)
        self.unanswered.discard(request)
        if self.denied.pop(request, None):
            log.info(f"the broker lets us {request.verb} again", topic=request.topic)
            self._on_lifted()

    def refused(self, request: BrokerRequest, topic: str, code: int) -> None:
        if request not in self.denied:
            complaint = f"the broker does not let us {request.verb}; check its ACL"
            log.error(complaint, topic=topic, reason_code=code)
        self._deny(request, _AFTER_A_REFUSAL)

    def lost(self, unanswered: dict[BrokerRequest, str], deliberate: bool) -> None:
        """A connection has ended. These requests, with their topics, were on their way.

        Unless the broker seemed `deliberate`, it may just be unwell, and the denial stays short.
        """
        if len(unanswered) == 1 and unanswered.keys() <= self.suspects:
            ((request, topic),) = unanswered.items()
            seconds = _AFTER_A_HANG_UP
            if deliberate and request in self.denied:
                doubled = 2 * self.denied[request].seconds
                seconds = min(max(doubled, _AFTER_A_HANG_UP), _LONGEST_DENIAL)
            self._deny(request, seconds)
            reaction = "hangs up" if deliberate else "fails"
            complaint = f"the broker {reaction} when we {request.verb}; check its ACL"
            log.error(complaint, topic=topic, next_try_in=seconds)
        self.suspects |= self.unanswered & unanswered.keys()
        self.unanswered = set(unanswered)

    def _deny(self, request: BrokerRequest, seconds: float) -> None:
        self.denied[request] = Denial(time.monotonic() + seconds, seconds)


class Requests:
    """The publishes and subscriptions of one connection, until the broker has answered them."""

    def __init__(self, denials: Denials, send: Callable[[int, str, bytes, bool], None]) -> None:
        self.window = sys.maxsize  # unanswered publishes; MQTT 5 brokers hang up on more
        self.confirmed: set[int] = set()  # the packet ids of the publishes that were answered
        self.refused: set[int] = set()  # those among them that were not taken
        self.awaited: OrderedDict[int, str] = OrderedDict()  # topics by packet id, oldest first
        self.filters: list[str] = []  # those of the SUBSCRIBE on its way
        self.paused = False  # no publish may go, so that a SUBSCRIBE travels alone
        self.answered = False  # the broker has answered anything at all
        self.receiving = False  # something has arrived since the last check
        self._denials = denials
        self._send = send
        self._queued: deque[tuple[int, str, bytes, bool]] = deque()
        self._alone = False  # a suspect is on its way
        self._oldest: object = None  # the packet id or the filters that have waited longest
        self._overtaken = False  # a later publish has been answered before it
        self._waited = 0.0
        self._checked = 0.0

    def publish(self, packet_id: int, topic: str, payload: bytes, retain: bool) -> None:
        if self._queued or self._denials or len(self.awaited) >= self.window:
            self._queued.append((packet_id, topic, payload, retain))
            self.release()
        else:
            self.awaited[packet_id] = topic
            self._send(packet_id, topic, payload, retain)

    @property
    def queued(self) -> int:
        """How many publishes wait for their turn."""
        return len(self._queued)

    def is_open(self, packet_id: int) -> bool:
        return packet_id in self.awaited or any(
            queued_id == packet_id for queued_id, *_ in self._queued
        )

    def release(self) -> None:
        """Send the queued publishes, as far as that lets each suspect travel alone."""
        while self._queued and len(self.awaited) < self.window and not (self.paused or self._alone):
            packet_id, topic, *_ = self._queued[0]
            request = publishing(topic)
            if not self._denials.allows(request):
                self._queued.popleft()
                self.confirmed.add(packet_id)
                self.refused.add(packet_id)
                continue
            if request in self._denials.suspects:
                if self.awaited or self.filters:
                    return
                self._alone = True
            self.awaited[packet_id] = topic
            self._send(*self._queued.popleft())

    def confirm(self, packet_id: int, code: int) -> None:
        """A PUBACK has come. `code` is its reason for refusing, or else 0."""
        topic = self.awaited.get(packet_id)
        if topic is None:
            return
        del self.awaited[packet_id]
        self.confirmed.add(packet_id)
        self._overtaken = packet_id != self._oldest
        self._alone = False
        self.answered = True
        if code:
            self.refused.add(packet_id)
            self._denials.refused(publishing(topic), topic, code)
        elif self._denials:
            self._denials.granted(publishing(topic))
        if self._queued:
            self.release()

    def check(self, now: float) -> None:
        """Raise if an answer is overdue. One may just be waiting behind a backlog of frames."""
        oldest = next(iter(self.awaited), None) or tuple(self.filters)
        step = min(now - self._checked, _LONGEST_STEP)
        self._checked = now
        if oldest != self._oldest or not oldest:
            self._oldest = oldest
            self._overtaken = False
            self._waited = 0.0
        elif self.receiving and not self._overtaken:
            self._waited += step / _BACKLOG_FACTOR
        else:
            self._waited += step
        self.receiving = False
        if self._waited <= _ANSWER_TIMEOUT:
            return
        if isinstance(oldest, tuple):
            raise BrokerError(f"the broker did not answer the subscription to {oldest[0]!r}")
        raise BrokerError(f"the broker did not confirm a message on {self.awaited[oldest]!r}")

    def lost(self, hung_up: bool) -> None:
        """The connection has ended, or stopped answering."""
        unanswered = {publishing(topic): topic for topic in self.awaited.values()}
        for topic_filter in self.filters:
            unanswered[subscribing(topic_filter)] = topic_filter
        self._denials.lost(unanswered, deliberate=hung_up and self.answered)
