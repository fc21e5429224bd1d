"""A worker's MQTT connection, to whichever server answers."""

import itertools
from collections.abc import Awaitable, Callable, Iterator

import aiomqtt
import msgspec

from unflapd.cluster.plan import Plan
from unflapd.config import Broker
from unflapd.mqtt.client import BrokerError, connect, keep_connected
from unflapd.mqtt.connection import Connection
from unflapd.mqtt.handshake import open_connection
from unflapd.mqtt.requests import Denials
from unflapd.runtime.publications import OFFLINE
from unflapd.text.logs import log


class Gateway:
    def __init__(self, plan: Plan, index: int, status: str, wake: Callable[[], None]) -> None:
        # A replacement has the same client id, so the server hangs up on the one that it replaces.
        self._client_id = f"{plan.name}_worker_{index}"
        self._will = aiomqtt.Will(status, OFFLINE, qos=1, retain=True)
        self._wake = wake
        self._denials = Denials()
        first = index % len(plan.brokers)
        brokers = [msgspec.structs.replace(broker, protocol="3.1.1") for broker in plan.brokers]
        self._brokers: Iterator[Broker] = itertools.cycle(brokers[first:] + brokers[:first])

    async def make_streams(self, waiting: Callable[[], None]) -> None:
        """Connect as nobody, and leave. The gateway creates its streams for its first client."""

        async def visit() -> None:
            waiting()
            async with connect(next(self._brokers)):
                pass

        await keep_connected(visit, _complain)

    async def stay_connected(
        self, allowed: Callable[[], Awaitable[None]], serve: Callable[[Connection], Awaitable[None]]
    ) -> None:
        """Each attempt waits for `allowed`, as it may evict a successor."""

        async def visit() -> None:
            await allowed()
            broker = next(self._brokers)
            async with open_connection(
                broker, self._client_id, self._will, self._wake, False, self._denials
            ) as connection:
                log.info("connected", gateway=broker.url)
                await serve(connection)

        await keep_connected(visit, _complain)


def _complain(error: BrokerError) -> None:
    log.error("no gateway; retrying", reason=str(error))
