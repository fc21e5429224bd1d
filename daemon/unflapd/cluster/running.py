"""Setting a worker up, and taking it down."""

import asyncio
import contextlib
import dataclasses
import gc
from collections.abc import Mapping

import structlog

from unflapd.cluster.link import Link, open_link
from unflapd.cluster.plan import Plan
from unflapd.cluster.worker import Worker
from unflapd.engine import Engine
from unflapd.engine.pipeline import Pipeline
from unflapd.engine.region import Region
from unflapd.engine.stats import Stats
from unflapd.runtime.running import check, stop_signal
from unflapd.runtime.systemd import Notifier
from unflapd.web.monitor import Monitor

log = structlog.get_logger()

_GRACE = 5.0  # for a stop. Being cut short loses nothing, but may repeat an alert.


class Engines:
    """A worker's engines, as the one that the web page and the metrics read."""

    def __init__(self, engines: list[Engine]) -> None:
        self._engines = engines
        self.feeds = [feed for engine in engines for feed in engine.feeds]

    @property
    def regions(self) -> Mapping[str, Region]:
        return {name: each for engine in self._engines for name, each in engine.regions.items()}

    @property
    def stats(self) -> Stats:
        total = Stats()
        for field in dataclasses.fields(Stats):
            parts = (getattr(engine.stats, field.name) for engine in self._engines)
            setattr(total, field.name, sum(parts, getattr(total, field.name)))
        return total

    def pipeline(self, region: Region) -> Pipeline:
        owner = next(each for each in self._engines if each.regions.get(region.name) is region)
        return owner.pipeline(region)


async def serve(plan: Plan, index: int, workers: int) -> None:
    """Run until SIGTERM or SIGINT. Raises Replaced."""
    stopped, config, share = stop_signal(), plan.config, plan.share(index, workers)
    monitor = Monitor() if config.http.listen else None
    checked = check(config)
    checked.warm_up()
    models = [feed.model for feed in checked.feeds]
    engines = {number: Engine(config, monitor, models) for number in share}
    gc.freeze()
    Notifier().send("READY=1")
    working = asyncio.create_task(_work(plan, index, engines, monitor, stopped))
    stopping = asyncio.create_task(stopped.wait())
    await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    Notifier().send("STOPPING=1")
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(working, _GRACE)


async def _work(
    plan: Plan,
    index: int,
    engines: dict[int, Engine],
    monitor: Monitor | None,
    stopped: asyncio.Event,
) -> None:
    link = Link()
    worker = Worker(plan, index, engines, link)
    async with contextlib.AsyncExitStack() as stack:
        if monitor:
            from unflapd.web.server import serve_http

            worker.listeners.append(monitor.hear)
            whole = Engines(list(engines.values()))
            page = serve_http(plan.config.http, whole, monitor, worker.status)
            log.info("serving", url=await stack.enter_async_context(page))
        await stack.enter_async_context(open_link(plan, link))
        await worker.run(stopped)
