"""Setting a daemon up, and taking it down."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator

import msgspec

from unflapd.config import Broker, Config
from unflapd.config.schema import DEFAULT_PORTS, EMBEDDED
from unflapd.engine import Engine
from unflapd.runtime.daemon import Daemon
from unflapd.runtime.store import Store


@contextlib.asynccontextmanager
async def open_daemon(
    config: Config, engine: Engine, durable: bool = True
) -> AsyncIterator[Daemon]:
    """A daemon that is ready to `run`."""
    with contextlib.closing(Store(config.state_folder)) as store:
        async with reachable(config.broker, DEFAULT_PORTS["mqtt"]) as broker:
            yield Daemon(msgspec.structs.replace(config, broker=broker), engine, store, durable)


@contextlib.asynccontextmanager
async def reachable(broker: Broker, preferred_port: int = 0) -> AsyncIterator[Broker]:
    """The broker as it is, or the embedded one, started."""
    if broker.url != EMBEDDED:
        yield broker
        return
    from unflapd.mqtt.embedded import embedded_broker

    async with embedded_broker(preferred_port) as url:
        yield Broker(url=url, protocol="3.1.1")


async def run_until(stopped: asyncio.Event, daemon: Daemon) -> None:
    # Or every full collection would visit all of numba's objects, and all restored regions.
    daemon.processor.on_start.append(gc.freeze)
    stopping = asyncio.create_task(stopped.wait())
    stopping.add_done_callback(lambda _: daemon.stop())
    await daemon.run()
