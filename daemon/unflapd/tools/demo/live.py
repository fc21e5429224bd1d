"""Streaming the made-up devices through a daemon until Ctrl-C."""

import asyncio
import tempfile
from pathlib import Path

import msgspec
import numpy as np

from unflap import coverage
from unflap.training import train
from unflapd.config import Broker, Config, Source
from unflapd.config.duration import Duration
from unflapd.config.schema import EMBEDDED, Http
from unflapd.loop import stop_signal
from unflapd.mqtt.client import connect
from unflapd.mqtt.embedded import LOOPBACK, free_port
from unflapd.runtime.daemon import Daemon
from unflapd.runtime.running import open_daemon, run_until
from unflapd.service import check, open_services
from unflapd.terminal import show
from unflapd.tools.demo import devices
from unflapd.web.monitor import Monitor

PREFERRED_PORT = 8765
_BEAT = 0.2  # seconds between a device's frames


async def stream() -> None:
    stopped, monitor = stop_signal(), Monitor()
    with tempfile.TemporaryDirectory() as folder:
        config = _config(Path(folder))
        async with (
            open_daemon(config, check(config, monitor), durable=False) as daemon,
            open_services(daemon, monitor) as url,
            asyncio.TaskGroup() as tasks,
        ):
            show(f"\nOpen {url}", style="bold")
            show(f"Or, in another terminal: unflap watch --broker {daemon.config.broker.url}")
            show("Ctrl-C stops it.", style="dim")
            publishing = tasks.create_task(_publish(daemon))
            await run_until(stopped, daemon)
            publishing.cancel()


def _config(folder: Path) -> Config:
    places = folder / "places.json"
    train("places", coverage.sequences(coverage.TRAINING)).save(places)
    sources = (
        Source(),
        Source(topic="demo/places/{region}", model=str(places)),
        Source(topic="demo/score/{region}", model="score", stale_after=Duration.parse("3s")),
        Source(
            topic="demo/thermal/{region}",
            model="presence",
            mask=(devices.RADIATOR,),
            zones=devices.ZONES,
        ),
    )
    http = Http(listen=f"{LOOPBACK}:{free_port(PREFERRED_PORT)}")
    return Config(state_dir=folder, broker=Broker(url=EMBEDDED), http=http, sources=sources)


async def _publish(daemon: Daemon) -> None:
    random = np.random.default_rng(1)
    streams = {
        "unflap/lobby/frame": devices.blocks(random),
        "unflap/stairwell/frame": devices.blocks(random),
        "demo/places/loading-bay": devices.blocks(random),
        "demo/thermal/office": devices.thermal(random),
        "demo/score/driveway": devices.scores(random, noise=0.2),
        "demo/score/garden": devices.scores(random, noise=0.12, levels=(0.42, 0.46)),
        "demo/score/shed": devices.patchy(devices.scores(random, noise=0.15)),
    }
    await daemon.ready.wait()
    async with connect(daemon.config.broker) as client:
        while True:
            for topic, payloads in streams.items():
                if (payload := next(payloads)) is not None:
                    await client.publish(topic, msgspec.json.encode(payload))
            await asyncio.sleep(_BEAT)
