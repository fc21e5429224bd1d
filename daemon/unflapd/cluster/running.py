"""Setting a worker up, and taking it down."""

import asyncio
import contextlib
import gc

from unflapd.cluster.link import Link, open_link
from unflapd.cluster.plan import Plan
from unflapd.cluster.worker import Worker
from unflapd.engine import Engine
from unflapd.loop import stop_signal
from unflapd.runtime.systemd import Systemd
from unflapd.service import check, open_services
from unflapd.web.monitor import Monitor

_GRACE = 5.0  # for a stop. Being cut short loses nothing, but may repeat an alert.


async def serve(plan: Plan, index: int, workers: int) -> None:
    """Run until SIGTERM or SIGINT. Raises Replaced."""
    stopped, config, share = stop_signal(), plan.config, plan.share(index, workers)
    monitor = Monitor() if config.http.listen else None
    checked = check(config)
    checked.warm_up()
    models = [feed.model for feed in checked.feeds]
    engines = {number: Engine(config, monitor, models) for number in share}
    gc.freeze()
    Systemd().send("READY=1")
    working = asyncio.create_task(_work(plan, index, engines, monitor, stopped))
    stopping = asyncio.create_task(stopped.wait())
    await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    Systemd().send("STOPPING=1")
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
    async with (
        open_services(worker, monitor, notify=True, partitions=[*engines]),
        open_link(plan, link),
    ):
        await worker.run(stopped)
