"""Streaming the made-up house through a daemon until Ctrl-C."""

import asyncio
import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from unflapd.config import Config, load_config
from unflapd.config.schema import EMBEDDED, Http
from unflapd.engine import Engine
from unflapd.history.recorder import Recorder, history_folder
from unflapd.mqtt.client import connect
from unflapd.mqtt.embedded import LOOPBACK, free_port
from unflapd.payloads.messages import Message
from unflapd.runtime.daemon import Daemon
from unflapd.runtime.loop import stop_signal
from unflapd.runtime.processor import Changes
from unflapd.runtime.running import open_daemon, run_until
from unflapd.runtime.store import Store
from unflapd.service import check, open_services
from unflapd.text.terminal import show
from unflapd.tools.demo import devices
from unflapd.tools.demo.devices import Sent

CONFIG = Path(__file__).with_name("house.toml")
PREFERRED_PORT = 8765


async def stream() -> None:
    stopped = stop_signal()
    http = Http(listen=f"{LOOPBACK}:{free_port(PREFERRED_PORT)}")
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(CONFIG, EMBEDDED)
        config = msgspec.structs.replace(config, state_dir=Path(folder), http=http)
        engine = check(config)
        engine.warm_up()
        upcoming = _make_up_the_past(config, Path(folder))
        async with (
            open_daemon(config, engine, durable=False) as daemon,
            open_services(daemon) as url,
            asyncio.TaskGroup() as tasks,
        ):
            show(f"\nOpen {url}", style="bold")
            show(f"Or, in another terminal: unflap watch --broker {daemon.config.broker.url}")
            show("Ctrl-C stops it.", style="dim")
            publishing = tasks.create_task(_publish(daemon, upcoming))
            await run_until(stopped, daemon)
            publishing.cancel()


def as_messages(sent: Sequence[Sent]) -> list[Message]:
    start = sent[0].time
    messages = []
    for due, topic, payload in sent:
        messages.append(Message(topic, msgspec.json.encode(payload), due, due - start))
    return messages


def prefill(config: Config, messages: Sequence[Message]) -> dict[str, bytes]:
    """Make up a history. Returns the records from which a daemon can go on."""
    recorder = Recorder(config, history_folder(config))
    engine = Engine(config, trace=recorder.trace)
    recorder.start(engine, messages[0].time)
    for _, minute in itertools.groupby(messages, lambda message: message.clock // 60):
        batch = list(minute)
        engine.process(batch)
        recorder.tick(batch[-1].time)
        recorder.wait()
    recorder.writer.close(patience=None)
    return engine.snapshot()


def leave_past(config: Config, folder: Path, sent: Sequence[Sent]) -> None:
    """Leave the history and the state of a daemon that has heard these messages."""
    records = prefill(msgspec.structs.replace(config, state_dir=folder), as_messages(sent))
    with contextlib.closing(Store(folder)) as store:
        store.load()
        store.commit(Changes(dict(records)))


def _make_up_the_past(config: Config, folder: Path) -> Iterator[Sent]:
    """Returns the messages that are still to come."""
    now = time.time()
    house = devices.house(now)
    past = [next(house)]
    while past[-1].time < now:
        past.append(next(house))
    leave_past(config, folder, past[:-1])
    return itertools.chain(past[-1:], house)


async def _publish(daemon: Daemon, upcoming: Iterator[Sent]) -> None:
    await daemon.ready.wait()
    async with connect(daemon.config.broker) as client:
        for due, topic, payload in upcoming:
            await asyncio.sleep(max(due - time.time(), 0))
            await client.publish(topic, msgspec.json.encode(payload), qos=1)
