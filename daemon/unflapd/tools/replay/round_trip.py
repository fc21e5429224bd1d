"""Sends tracks through a real broker and a daemon of their layout.

The broker may be somebody's real one, so all topics are under a throwaway prefix, and what the
daemon has retained there is cleared at the end. Frames go as fast as their decisions come back.
"""

import asyncio
import contextlib
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import datetime
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from unflap import Model
from unflapd.config import Broker, Config, Source
from unflapd.config.duration import Duration
from unflapd.engine import Alert, Engine
from unflapd.mqtt.client import BrokerError, subscribe
from unflapd.mqtt.connection import Connection
from unflapd.mqtt.handshake import open_connection
from unflapd.payloads.messages import Mark
from unflapd.runtime.daemon import Daemon
from unflapd.runtime.loop import Alarm
from unflapd.runtime.publications import Topics
from unflapd.runtime.running import open_daemon, reachable
from unflapd.tools.replay.tracks import Track

_AHEAD = 400  # decisions on their way; a stock broker drops what queues beyond 1,000
_PATIENCE = 20.0
_KEYS = ("score", "values", "pixels")  # by the frame's number of dimensions
_HEARD = ("+/decision", "+/alert", "status")
_NEVER = Duration.parse("never")


async def send_through(broker: Broker, tracks: Sequence[Track]) -> list[Alert]:
    """Replace the tracks' verdicts with those that come back over MQTT. Returns the alerts."""
    prefix = f"unflap-replay-{secrets.token_hex(4)}"
    alarm = Alarm()
    async with (
        reachable(msgspec.structs.replace(broker, client_id=None)) as broker,
        open_connection(broker, prefix, None, alarm.ring, durable=False) as connection,
    ):
        await subscribe(connection.client, [f"{prefix}/{leaf}" for leaf in _HEARD])
        exchange = _Exchange(connection, alarm, prefix, tracks)
        try:
            async with _running(exchange.config(broker), exchange.models) as daemon:
                await exchange.run(daemon)
        finally:
            await exchange.clean_up()
    return exchange.alerts


@contextlib.asynccontextmanager
async def _running(config: Config, models: list[Model]) -> AsyncIterator[Daemon]:
    with tempfile.TemporaryDirectory() as folder:
        config = msgspec.structs.replace(config, state_dir=Path(folder))
        async with open_daemon(config, Engine(config, models=models), durable=False) as daemon:
            running = asyncio.create_task(daemon.run())
            try:
                yield daemon
            finally:
                daemon.stop()
                await running


class _Exchange:
    def __init__(
        self, connection: Connection, alarm: Alarm, prefix: str, tracks: Sequence[Track]
    ) -> None:
        self._connection = connection
        self._alarm = alarm
        self._prefix = prefix
        self._tracks = tracks
        self.models = list({id(track.model): track.model for track in tracks}.values())
        self.alerts: list[Alert] = []
        # On the broker, a track's region is its place in the list: its name may not fit a topic.
        self._decisions: list[dict[int, dict[str, Any]]] = [{} for _ in tracks]
        self._sent = 0
        self._confirmed = 0  # by the broker
        self._decided = 0
        self._cleared = False

    def config(self, broker: Broker) -> Config:
        # The frames have been through the real sources' settings already.
        sources = []
        for model in self.models:
            topic = self._topic(model, "{region}")
            # Naming the lag makes it count frames.
            sources.append(Source(topic=topic, decisions=True, lag=model.lag, stale_after=_NEVER))
        return Config(prefix=self._prefix, broker=broker, sources=tuple(sources))

    async def run(self, daemon: Daemon) -> None:
        stats = daemon.engine.stats
        frames = self._interleaved()
        total = sum(track.length for track in self._tracks)
        progressed_at = time.monotonic()
        while self._decided < total or len(self.alerts) < stats.alerts:
            self._connection.check()
            if self._receive():
                progressed_at = time.monotonic()
            if daemon.ready.is_set() and self._send_some(frames, daemon):
                progressed_at = time.monotonic()
            if stats.refusals or time.monotonic() - progressed_at > _PATIENCE:
                raise BrokerError(f"only {self._decided} of {total} decisions came back over MQTT")
            await self._alarm.sleep(0.01)
        self._replace_verdicts()

    def _send_some(self, frames: Iterator[tuple[str, bytes]], daemon: Daemon) -> bool:
        """As many as the broker has room for, with their decisions. Returns whether it sent any."""
        stats = daemon.engine.stats
        unheard = int(stats.delays.sum()) - self._decided
        most_per_frame = 1 + max(model.lag for model in self.models)
        sent_before = self._sent
        while self._has_room(unheard + (self._sent - stats.frames) * most_per_frame):
            frame = next(frames, None)
            if frame is None:
                break
            self._connection.publish(*frame)
            self._sent += 1
        return self._sent > sent_before

    def _replace_verdicts(self) -> None:
        for track, decisions in zip(self._tracks, self._decisions, strict=True):
            rows = []
            for frame in range(track.length):
                decision = decisions[frame]
                label = track.model.scorer.labels.index(decision["state"])
                rows.append((label, decision["delay"], decision["forced"]))
            track.verdicts = np.array(rows, np.int64)

    async def clean_up(self) -> None:
        """Clear every retained topic that the daemon left."""
        layout = Topics.of(Config(prefix=self._prefix))
        deadline = time.monotonic() + _PATIENCE
        regions = map(str, range(len(self._tracks)))
        topics = [layout.status, *chain.from_iterable(map(layout.retained, regions))]
        # The status goes last. amqtt confirms before it acts, so wait to see it cleared.
        while not self._cleared and time.monotonic() < deadline:
            self._connection.check()
            while topics and self._has_room(0):
                self._connection.publish(topics.pop(), b"", retain=True)
                self._sent += 1
            await self._alarm.sleep(0.01)
            self._receive()

    def _has_room(self, on_their_way: int) -> bool:
        return on_their_way < _AHEAD and self._sent - self._confirmed < self._connection.window

    def _receive(self) -> bool:
        self._confirmed += len(self._connection.confirmed)
        self._connection.confirmed.clear()
        arrived = self._connection.take()
        for message in arrived:
            if message.topic == f"{self._prefix}/status":
                self._cleared = not message.payload
                continue
            _, region, leaf = message.topic.split("/")
            document = msgspec.json.decode(message.payload)
            place = int(region)
            if leaf == "alert":
                self.alerts.append(_alert(document, self._tracks[place].region))
            elif document["frame"] not in self._decisions[place]:  # QoS 1 may repeat it
                self._decisions[place][document["frame"]] = document
                self._decided += 1
        self._connection.acknowledge(arrived)
        return bool(arrived)

    def _topic(self, model: Model, region: str) -> str:
        source = list(map(id, self.models)).index(id(model))
        return f"{self._prefix}/{region}/frame/{source}"

    def _interleaved(self) -> Iterator[tuple[str, bytes]]:
        for turn in zip_longest(*map(self._messages, range(len(self._tracks)))):
            yield from filter(None, turn)

    def _messages(self, place: int) -> Iterator[tuple[str, bytes]]:
        track = self._tracks[place]
        topic = self._topic(track.model, str(place))
        for seq, (frame, end) in enumerate(zip(track.values, track.ends.tolist(), strict=True)):
            document = {_KEYS[frame.ndim]: frame.tolist(), "seq": seq, "end": end}
            yield topic, msgspec.json.encode(document)


def _alert(document: dict[str, Any], region: str) -> Alert:
    fields = {name: document[name] for name in Alert.__struct_fields__ if name in document}
    for key in ("time", "decided"):
        fields[key] = datetime.fromisoformat(document[key]).timestamp()
    fields |= {"region": region, "mark": Mark(document["seq"]), "box": document.get("box")}
    return Alert(**fields)
