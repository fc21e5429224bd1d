"""Listening to a broker, and writing what arrives to a capture.

The capture's clock runs only while the broker is connected, as the daemon's does. So a replay does
not take an outage for silence.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, BinaryIO

import aiomqtt

from unflapd.config import Config, Hass
from unflapd.hass.link import check_link
from unflapd.mqtt.client import BrokerError, connect, keep_connected, subscribe
from unflapd.payloads.messages import Message, Time
from unflapd.recordings.capture import capture_line, opening_line
from unflapd.runtime.clock import Uptime
from unflapd.runtime.loop import race, stop_signal

HEARTBEAT = 5.0  # the most silence that a capture can lose when it is killed


class CaptureWriter:
    """Records until `stop`, SIGINT or SIGTERM, or for so many seconds or messages."""

    def __init__(
        self,
        config: Config,
        path: Path,
        say: Callable[[str], None],
        seconds: float | None = None,
        count: int | None = None,
    ) -> None:
        self._config = config
        self._path = path
        self._say = say
        self._seconds = seconds
        self._count = count
        self.messages = 0
        self._file: BinaryIO | None = None  # made once the broker has answered
        self._uptime = Uptime()
        self._stopped = asyncio.Event()
        self._failure: OSError | None = None
        self._begun = asyncio.Event()

    @property
    def clock(self) -> float:
        self._uptime.tick(time.monotonic(), self._uptime.live)
        return self._uptime.clock

    def stop(self) -> None:
        self._stopped.set()

    async def run(self) -> None:
        config = self._config
        check_link(config)
        self._stopped = stop_signal()
        work: list[Coroutine[Any, Any, object]] = [
            self._stopped.wait(),
            keep_connected(self._listen, self._complain),
        ]
        if config.hass and config.entities:
            work.append(self._listen_to_entities(config.hass))
        try:
            await race(*work)
        finally:
            if self._file:
                self._file.close()
        if self._failure:
            raise self._failure

    async def _listen_to_entities(self, settings: Hass) -> None:
        from unflapd.hass.listening import listen

        await self._begun.wait()
        self._say(f"Recording {', '.join(self._config.entities)} from Home Assistant.")
        await listen(self._config, settings, lambda message: self._add(*message), self._say)

    def _complain(self, error: BrokerError) -> None:
        if not self._file:  # a wrong address or login is better known at once
            raise error
        self._say(f"{error}; retrying")

    async def _listen(self) -> None:
        config = self._config
        arrived = self._arrived

        class Unqueued(asyncio.Queue[aiomqtt.Message]):
            """Writes each message as it is read, so times are exact and memory is bounded."""

            def put_nowait(self, item: aiomqtt.Message) -> None:
                arrived(item)

        async with connect(config.broker, queue_type=Unqueued) as client:
            if not self._file:
                self._begin()
            self._count_time(True)
            heartbeat = asyncio.create_task(self._beat())
            try:
                await subscribe(client, config.subscriptions)
                self._say(f"Recording {', '.join(config.subscriptions)}; Ctrl-C ends it.")
                await anext(client.messages)  # only ever raises, when the connection is lost
            finally:
                heartbeat.cancel()
                self._count_time(False)
                self._write(capture_line(Time(time.time(), self.clock)))

    def _count_time(self, listening: bool) -> None:
        now = time.monotonic()
        self._uptime.tick(now, self._uptime.live)
        self._uptime.tick(now, listening)

    def _begin(self) -> None:
        self._file = self._path.open("xb")
        self._write(opening_line(time.time()))
        self._begun.set()
        if self._seconds is not None:
            asyncio.get_running_loop().call_later(self._seconds, self.stop)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT)
            self._write(capture_line(Time(time.time(), self.clock)))

    def _arrived(self, message: aiomqtt.Message) -> None:
        self._add(message.topic.value, message.payload, bool(message.retain), message.qos)

    def _add(self, topic: str, payload: bytes, retained: bool = False, qos: int = 1) -> None:
        if self._stopped.is_set():
            return
        arrival = Message(topic, payload, time.time(), self.clock, retained, qos=qos)
        self._write(capture_line(arrival))
        self.messages += 1
        if self.messages == self._count:
            self.stop()

    def _write(self, line: bytes) -> None:
        if self._file and not self._failure:
            try:
                self._file.write(line)
                self._file.flush()
            except OSError as error:  # raised here, it would pass for a lost connection
                self._failure = error
                self.stop()
