"""`unflap run` put together, and the services that run beside a daemon or a worker.

The runtime knows nothing of the page, the history or the notifications. They are hung on its
processors here, in one place for the daemon, the demo and the cluster.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from unflapd.config import Config, load_config
from unflapd.engine import Engine
from unflapd.hass.link import HassLink, check_link
from unflapd.history.recorder import Recorder, history_folder
from unflapd.mqtt.client import password, tls_context
from unflapd.notify.notifications import Notifications
from unflapd.notify.tables import check_targets
from unflapd.runtime.loop import run_loop, stop_signal
from unflapd.runtime.processor import Processor
from unflapd.runtime.reloading import Reloadable, Reloader
from unflapd.runtime.running import open_daemon, run_until
from unflapd.text.logs import log
from unflapd.web.access import read_token
from unflapd.web.present import Served


class Runtime(Reloadable, Served, Protocol):
    """A daemon, which has one processor, or a worker, which has one for each partition."""


def check(config: Config) -> Engine:
    """An engine for the config, if its models, passwords and certificates can all be used."""
    password(config.broker)
    tls_context(config.broker)
    check_link(config)
    if config.http.listen:
        read_token(config.http)
    engine = Engine(config)
    labels: set[str] = set()
    for feed in engine.feeds:
        labels.update(feed.model.scorer.labels)
    check_targets(config, labels)
    return engine


@contextlib.contextmanager
def record(config: Config, processor: Processor, folder: Path, share: float) -> Iterator[Recorder]:
    """Keep a processor's history, in this `share` of the size limit."""
    recorder = Recorder(config, folder, share, processor.keep)
    recorder.engine = processor.engine
    processor.trace = recorder.trace
    processor.on_restore.append(recorder.restore)
    processor.on_start.append(lambda: recorder.start(processor.engine, processor.now()))
    processor.on_reload.append(lambda: recorder.reload(processor.engine, processor.now()))
    processor.listeners.append(recorder.hear)
    processor.on_commit.append(lambda: recorder.tick(processor.now()))
    try:
        yield recorder
    finally:
        recorder.close(time.time())


@contextlib.asynccontextmanager
async def open_services(
    runtime: Runtime,
    notify: bool = False,
    partitions: Sequence[int] = (),
    reloader: Reloader | None = None,
) -> AsyncIterator[str | None]:
    """Enter it before the runtime runs. Yields the URL of the page, if there is one."""
    config = runtime.config
    url = None
    async with contextlib.AsyncExitStack() as stack:
        root = history_folder(config)
        folders = [root]
        if partitions:
            folders = [root / f"partition-{number}" for number in partitions]
        recorders = []
        followers: list[Callable[[Config], None]] = []
        for processor, folder in zip(runtime.processors, folders, strict=True):
            recording = record(config, processor, folder, 1 / len(folders))
            recorders.append(stack.enter_context(recording))

        targets = {}
        if notify:
            notifications = Notifications(config, runtime.processors)
            await stack.enter_async_context(notifications)
            followers.append(notifications.reload)
            targets = notifications.targets
        if config.http.listen:
            from unflapd.web.past import Past
            from unflapd.web.server import Server

            server = Server(runtime, Past(*recorders), targets, reloader)
            followers.append(server.reload)
            url = await stack.enter_async_context(server.serve())
            log.info("serving", url=url)
        if reloader:
            following = asyncio.create_task(reloader.follow(runtime, followers))
            stack.callback(following.cancel)
        yield url


def run(config_file: Path | None, broker_url: str | None) -> None:
    """Run until SIGTERM or SIGINT. The file is read again at each SIGHUP."""

    async def serve() -> None:
        reloader = Reloader(lambda: load_config(config_file, broker_url), check, config_file)
        await serve_until(stop_signal(), reloader)

    run_loop(serve())


async def serve_until(stopped: asyncio.Event, reloader: Reloader) -> None:
    config = reloader.first
    async with (
        open_daemon(config, check(config)) as daemon,
        open_services(daemon, notify=True, reloader=reloader),
    ):
        with contextlib.closing(HassLink(daemon.processor)):
            await run_until(stopped, daemon)
