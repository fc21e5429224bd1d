"""A worker's MQTT connection, to whichever server answers."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterator

import aiomqtt
import structlog

from unflapd.cluster.plan import Plan
from unflapd.config import Broker
from unflapd.mqtt.client import BrokerError, connect
from unflapd.mqtt.wire import Wire, open_wire
from unflapd.runtime.backoff import Backoff
from unflapd.runtime.publications import OFFLINE

log = structlog.get_logger()


class Gateway:
    def __init__(self, plan: Plan, index: int, status: str, wake: Callable[[], None]) -> None:
        # A replacement has the same client id, so the server hangs up on the one that it replaces.
        self._client_id = f"{plan.name}_worker_{index}"
        self._will = aiomqtt.Will(status, OFFLINE, qos=1, retain=True)
        self._wake = wake
        first = index % len(plan.brokers)
        self._brokers: Iterator[Broker] = itertools.cycle(
            plan.brokers[first:] + plan.brokers[:first]
        )

    async def knock(self, waiting: Callable[[], None]) -> None:
        """Connect as nobody, and leave. The gateway creates its streams for its first client."""

        async def visit(broker: Broker) -> None:
            waiting()
            async with connect(broker):
                pass

        await self._retry(visit)

    async def stay_connected(
        self, allowed: Callable[[], Awaitable[None]], serve: Callable[[Wire], Awaitable[None]]
    ) -> None:
        """Each attempt waits for `allowed`, as it may evict a successor."""

        async def visit(broker: Broker) -> None:
            await allowed()
            async with open_wire(broker, self._client_id, self._will, self._wake, False) as wire:
                log.info("connected", gateway=broker.url)
                await serve(wire)

        await self._retry(visit)

    async def _retry(self, visit: Callable[[Broker], Awaitable[None]]) -> None:
        backoff, complaints = Backoff(), set()
        while True:
            began = time.monotonic()
            try:
                return await visit(next(self._brokers))
            except BrokerError as error:
                if str(error) not in complaints or time.monotonic() - began > 1:
                    log.error("no gateway; retrying", reason=str(error))
                    complaints.add(str(error))
            await asyncio.sleep(backoff.delay(time.monotonic() - began))
