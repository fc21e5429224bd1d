"""The NATS connection, and the one place that reaches inside nats-py.

nats-py parses the headers of each message, and passes it through a queue to a task. That takes 3 µs
more than having it straight from the parser, and a QoS 1 frame comes twice, stored and live: over
a tenth of a worker's CPU. So `tap` overrides `_process_msg`, and reads a subscription's `_id`.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from typing import TypeAlias, TypeVar

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.js.errors import APIError

from unflapd.cluster.plan import Plan
from unflapd.mqtt.client import Backoff, password, tls_context
from unflapd.runtime.systemd import Systemd
from unflapd.text.logs import log

Result = TypeVar("Result")
# Takes the subject, the reply subject, the data and the headers.
Tap: TypeAlias = Callable[[bytes, bytes, bytes, bytes | None], None]

TIMEOUT = 2.0
FAILURES = (nats.errors.Error, TimeoutError)
_REPEAT = 30.0  # seconds before the same complaint is logged again
_NO_MESSAGE = 10037


class StreamMessage(msgspec.Struct):
    """A message in a stream."""

    subject: str
    seq: int
    time: datetime
    data: bytes = b""


class _MessageLookup(msgspec.Struct):
    message: StreamMessage | None = None
    error: dict[str, int | str] = {}


class NatsLink(Client):
    def __init__(self) -> None:
        super().__init__()
        self.js = self.jetstream(timeout=TIMEOUT)
        self.systemd = Systemd()
        self.trouble = ""  # why a request is being repeated
        self.on_reconnect: Callable[[], None] = lambda: None
        self._taps: dict[int, Tap] = {}
        self._complained: dict[str, float] = {}

    @property
    def carries_dots(self) -> bool:
        version = self.connected_server_version
        return (version.major, version.minor) >= (2, 10)

    async def tap(self, subject: str, take: Tap) -> None:
        """Subscribe, for messages as they were sent."""
        subscription = await self.subscribe(subject)
        self._taps[subscription._id] = take

    async def next_stored(self, stream: str, subject: str, after: int) -> StreamMessage | None:
        """The first message on `subject` past that position, from the stream's leader."""
        question = msgspec.json.encode({"seq": after + 1, "next_by_subj": subject})
        answer = await self.request(f"$JS.API.STREAM.MSG.GET.{stream}", question, TIMEOUT)
        lookup = msgspec.json.decode(answer.data.decode(errors="replace"), type=_MessageLookup)
        if lookup.error and lookup.error.get("err_code") != _NO_MESSAGE:
            APIError.from_error(lookup.error)
        return lookup.message

    async def retry(self, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """Try until the servers answer. An election takes them some seconds."""
        backoff = Backoff()
        while True:
            self.check()
            try:
                result = await attempt()
            except FAILURES as error:
                self.trouble = await self.complain(error)
                await asyncio.sleep(min(backoff.delay(0), 1.0))
            else:
                self.trouble = ""
                return result

    def check(self) -> None:
        if self.is_closed:
            raise ConnectionError(f"NATS closed the connection for good: {self.last_error}")

    async def complain(self, error: Exception) -> str:
        """Log it, unless that was done a short while ago. Returns the reason."""
        reason = str(error) or type(error).__name__
        now = time.monotonic()
        self.systemd.progress(now)  # waiting for the servers is no hang
        self._complained = {key: at for key, at in self._complained.items() if now - at < _REPEAT}
        if reason not in self._complained:
            self._complained[reason] = now
            log.warning("waiting for NATS", reason=reason)
        return reason

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if take := self._taps.get(sid):
            take(subject, reply, data, headers)
        else:
            await super()._process_msg(sid, subject, reply, data, headers)


@contextlib.asynccontextmanager
async def open_link(plan: Plan, link: NatsLink) -> AsyncIterator[None]:
    """Waits for a server, and from then on moves to another whenever it loses one."""
    broker = plan.config.broker

    async def failed(error: Exception) -> None:
        await link.complain(error)

    async def reconnected() -> None:
        link.on_reconnect()

    try:
        await link.connect(
            list(plan.cluster.servers),
            name=plan.name,
            user=broker.username,
            password=password(broker),
            tls=tls_context(broker),
            error_cb=failed,
            reconnected_cb=reconnected,
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            ping_interval=5,
        )
        yield
    finally:
        with contextlib.suppress(OSError, *FAILURES):
            await asyncio.wait_for(link.close(), TIMEOUT)
