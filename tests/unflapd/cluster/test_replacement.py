import asyncio

import pytest
from structlog.testing import capture_logs

from tests.live import PATIENCE, until
from tests.unflapd.cluster.servers import Cluster
from unflapd.cluster.journal import Replaced
from unflapd.cluster.link import NatsLink, open_link
from unflapd.cluster.streams import prepare
from unflapd.cluster.worker import Worker
from unflapd.engine import Engine

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


async def test_a_replaced_worker_logs_no_gap_for_what_its_successor_took(tmp_path, peers):
    """An election can hold a worker up between two commits, for as long as a takeover lasts."""

    async def send(seq):
        await until(peer.publish("unflap/a/frame", {"score": 0, "seq": seq}).is_published)

    async def step():
        async with asyncio.timeout(PATIENCE):
            while not await partition.step():
                await asyncio.sleep(0.05)

    with Cluster(tmp_path, '[[source]]\nmodel = "score"', "partitions = 1", size=1) as cluster:
        plan, link = cluster.plan, NatsLink()
        peer = await peers(cluster.servers[0].mqtt_port)
        (partition,) = Worker(plan, 0, {0: Engine(plan.config)}, link).partitions
        async with open_link(plan, link):
            await prepare(link, plan)
            await partition.claim()
            partition.adopt({})
            await send(0)
            await step()
            await partition.commit()

            successor = await cluster.worker().start()
            await send(1)
            await cluster.drained()
            successor.stop()
            await asyncio.sleep(1.5)  # until its last pull has expired
            await send(2)
            with capture_logs() as logs:
                await step()
                with pytest.raises(Replaced):
                    await partition.commit()
    assert partition.processor.engine.stats.gaps == 1
    assert "gap in seq" not in [line["event"] for line in logs]
