"""Setting a worker up, and taking it down."""

import asyncio
import contextlib
import gc
from collections.abc import Callable

from unflapd.cluster.link import NatsLink, open_link
from unflapd.cluster.plan import Plan
from unflapd.cluster.worker import Worker
from unflapd.config import Config
from unflapd.runtime.loop import stop_signal
from unflapd.runtime.reloading import Reloader, engines_like
from unflapd.runtime.systemd import Systemd
from unflapd.service import check, open_services

_GRACE = 5.0  # for a stop. Being cut short loses nothing, but may repeat an alert.


async def serve(load: Callable[[], Config], index: int, workers: int) -> None:
    """Run until SIGTERM or SIGINT. `load` reads the config, again at SIGHUP. Raises Replaced."""
    stopped = stop_signal()
    reloader = Reloader(load, check)
    link = NatsLink()
    plan = Plan(reloader.first)
    share = plan.share(index, workers)
    checked = check(plan.config)
    checked.warm_up()  # a cluster is for loads at which numba pays from the first frame
    engines = engines_like(checked, len(share))
    worker = Worker(plan, index, dict(zip(share, engines, strict=True)), link)

    async def work() -> None:
        services = open_services(worker, notify=True, partitions=share, reloader=reloader)
        async with services, open_link(plan, link):
            await worker.run(stopped)

    gc.freeze()
    Systemd().send("READY=1")
    working = asyncio.create_task(work())
    stopping = asyncio.create_task(stopped.wait())
    await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    Systemd().send("STOPPING=1")
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(working, _GRACE)
