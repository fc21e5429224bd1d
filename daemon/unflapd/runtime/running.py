"""Setting a daemon up, and taking it down."""

import asyncio
import contextlib
import gc
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

import msgspec
import structlog

from unflapd.config import Broker, Config
from unflapd.config.schema import DEFAULT_PORTS, EMBEDDED
from unflapd.engine import Engine
from unflapd.mqtt.client import password, tls_context
from unflapd.runtime.daemon import Daemon
from unflapd.runtime.store import Store, default_folder
from unflapd.web.access import read_token
from unflapd.web.monitor import Monitor
from unflapd.web.status import Status

log = structlog.get_logger()
Result = TypeVar("Result")


def run_loop(main: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":  # paho needs add_reader, which the default loop there lacks
        factory = asyncio.SelectorEventLoop
    else:
        from uvloop import new_event_loop as factory
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(main)


def check(config: Config, monitor: Monitor | None = None) -> Engine:
    """An engine for the config, if its models, passwords and certificates can all be used."""
    password(config.broker)
    tls_context(config.broker)
    if config.http.listen:
        read_token(config.http)
    return Engine(config, monitor)


@contextlib.asynccontextmanager
async def open_daemon(
    config: Config, engine: Engine, durable: bool = True
) -> AsyncIterator[Daemon]:
    """A daemon that is ready to `run`."""
    backgrounds = any(feed.model.scorer.memory_size(feed.likely_shape) for feed in engine.feeds)
    with contextlib.closing(Store(config.state_dir or default_folder(), backgrounds)) as store:
        engine.warm_up()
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
        yield Broker(url=url)


@contextlib.asynccontextmanager
async def open_page(daemon: Daemon, monitor: Monitor) -> AsyncIterator[str]:
    """Serve the page of a daemon whose engine has this monitor. Yields its URL."""
    from unflapd.web.server import serve_http

    def status() -> Status:
        error = str(daemon.ledger.error or "")
        return Status(daemon.ready.is_set(), error, len(daemon.ledger.outbox))

    daemon.listeners.append(monitor.hear)
    async with serve_http(daemon.config.http, daemon.engine, monitor, status) as url:
        yield url


def stop_signal() -> asyncio.Event:
    """Set by SIGTERM or SIGINT."""
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopped.set))
    return stopped


async def run_until(stopped: asyncio.Event, daemon: Daemon) -> None:
    gc.freeze()  # numba leaves a great many objects that every full collection would visit
    stopping = asyncio.create_task(stopped.wait())
    stopping.add_done_callback(lambda _: daemon.stop())
    await daemon.run()


async def serve(config: Config) -> None:
    """Run until SIGTERM or SIGINT."""
    stopped, monitor = stop_signal(), Monitor() if config.http.listen else None
    async with contextlib.AsyncExitStack() as stack:
        daemon = await stack.enter_async_context(open_daemon(config, check(config, monitor)))
        if monitor:
            log.info("serving", url=await stack.enter_async_context(open_page(daemon, monitor)))
        await run_until(stopped, daemon)
