"""`unflap watch`: the regions as any subscriber sees them, as a live table or as JSON lines."""

import asyncio
import heapq
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from rich.console import Group
from rich.live import Live
from rich.text import Text

from unflap.scorers.base import IDLE
from unflapd.config import Broker, Config
from unflapd.config.duration import say_duration
from unflapd.mqtt.client import BrokerError, connect, keep_connected, subscribe
from unflapd.runtime.publications import OFFLINE, ONLINE
from unflapd.text.terminal import console, printable, table

Line = dict[str, Any]

_Time = Annotated[datetime, msgspec.Meta(tz=True)]
_CONNECTING = "connecting"
_REDRAW = 0.5
_OTHER_LINES = 6  # the heading, the table's head and the footer
_AVAILABILITY = {True: "online", False: "offline", None: ""}


class _StatePayload(msgspec.Struct):
    state: str
    since: _Time
    reason: str | None = None


class _AlertTimes(msgspec.Struct):
    time: _Time | None = None
    decided: _Time | None = None  # the first release did not say

    @property
    def delay(self) -> float | None:
        if self.time is None or self.decided is None:
            return None
        return max((self.decided - self.time).total_seconds(), 0.0)


@dataclass(slots=True)
class RegionRow:
    name: str
    state: str | None = None
    since: datetime | None = None
    reason: str = ""  # for the last change
    online: bool | None = None
    alerts: int = 0  # since the watch began
    delay: float | None = None  # of the last of those, in seconds

    @property
    def active(self) -> bool:
        return self.online is not False and self.state not in (None, IDLE)


class Overview:
    """What the topics under a prefix have said so far."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.rows: dict[str, RegionRow] = {}
        self.daemons: dict[int | None, bool] = {}  # by a cluster worker's index, or None
        self.problem: str | None = _CONNECTING

    def topics(self, *leaves: str) -> list[str]:
        return [f"{self.prefix}/{leaf}" for leaf in leaves]

    def clear(self) -> None:
        """On a new connection. What was cleared in the meantime would otherwise stay."""
        self.rows = {}
        self.daemons = {}
        self.problem = None

    def update(self, topic: str, payload: bytes) -> Line | None:
        """What the message says, unless it is not one of unflap's."""
        try:
            match topic.removeprefix(f"{self.prefix}/").split("/"):
                case [region, "state" | "availability"] if not payload:
                    return self._forget(region)
                case [region, "state"]:
                    return self._update_state(region, payload)
                case [region, "availability"] if payload in (ONLINE, OFFLINE):
                    return self._update_availability(region, payload == ONLINE)
                case [region, "alert"]:
                    return self._count_alert(region, payload)
                case ["status"]:
                    return self._update_status(None, payload)
                case ["status", index]:
                    return self._update_status(int(index), payload)
        except (ValueError, RecursionError):
            pass
        return None

    def _forget(self, region: str) -> Line | None:
        if region not in self.rows:
            return None
        del self.rows[region]
        return {"event": "forgotten", "region": region}

    def _update_state(self, region: str, payload: bytes) -> Line:
        state = msgspec.json.decode(payload, type=_StatePayload)
        row = self._row(region)
        row.state = state.state
        row.since = state.since
        row.reason = state.reason or row.reason
        return _line("state", payload)

    def _update_availability(self, region: str, online: bool) -> Line:
        self._row(region).online = online
        return {"event": "availability", "region": region, "online": online}

    def _count_alert(self, region: str, payload: bytes) -> Line:
        line = _line("alert", payload)
        row = self._row(region)
        row.alerts += 1
        row.reason = str(line.get("reason") or "")
        row.delay = msgspec.json.decode(payload, type=_AlertTimes).delay
        return line | {"delay_seconds": row.delay}

    def _update_status(self, worker: int | None, payload: bytes) -> Line | None:
        if payload not in (ONLINE, OFFLINE):
            self.daemons.pop(worker, None)
            return None
        self.daemons[worker] = payload == ONLINE
        return {"event": "status", "worker": worker, "online": payload == ONLINE}

    def _row(self, name: str) -> RegionRow:
        return self.rows.setdefault(name, RegionRow(name))


def _line(event: str, payload: bytes) -> Line:
    return {"event": event} | msgspec.json.decode(payload, type=Line)


async def watch(config: Config, as_json: bool) -> None:
    overview = Overview(config.prefix)
    terminal = console()
    if as_json or not terminal.is_terminal:
        await follow(config.broker, overview, lambda line: print(json.dumps(line), flush=True))
        return
    following = asyncio.create_task(follow(config.broker, overview, lambda line: None))
    with Live(console=terminal, auto_refresh=False, screen=True) as live:
        while not following.done():
            live.update(render(overview, terminal.height, datetime.now(UTC)), refresh=True)
            await asyncio.wait([following], timeout=_REDRAW)
    following.result()


async def follow(broker: Broker, overview: Overview, tell: Callable[[Line], None]) -> None:
    """Raises BrokerError if the first connection fails. Later ones are retried."""

    async def listen() -> None:
        try:
            async with connect(broker) as client:
                await subscribe(client, overview.topics("status", "status/+", "+/alert"))
                # At QoS 1 a stock Mosquitto would drop all but 1,000 of the retained messages.
                for topic in overview.topics("+/state", "+/availability"):
                    await client.subscribe(topic, qos=0)
                overview.clear()
                tell({"event": "connected"})
                async for message in client.messages:
                    if line := overview.update(message.topic.value, message.payload):
                        tell(line)
        except BrokerError as error:
            if not overview.problem:
                overview.problem = "lost the broker; retrying"
                tell({"event": "disconnected", "reason": str(error)})
            raise

    def complain(error: BrokerError) -> None:
        if overview.problem == _CONNECTING:
            raise error

    await keep_connected(listen, complain)


def render(overview: Overview, height: int, now: datetime) -> Group:
    rows = overview.rows.values()
    active = sum(row.active for row in rows)
    offline = sum(row.online is False for row in rows)
    counts = f"   regions: {len(rows):,}   active: {active:,}   offline: {offline:,}\n"

    listed = heapq.nsmallest(max(height - _OTHER_LINES, 1), rows, key=_order)
    shown = table("region", "state", "reason", "availability", "for", "alerts", "delay", left=4)
    for row in listed:
        shown.add_row(*_cells(row, now), style=_style(row))
    footer = ""
    if len(rows) > len(listed):
        footer = f"and {len(rows) - len(listed):,} more"
    return Group(Text.assemble(_status(overview), counts), shown, Text(footer, "dim"))


def _cells(row: RegionRow, now: datetime) -> list[Text | str]:
    bullet = "●" if row.active else "○"
    age = ""
    if row.since:
        age = say_duration(max(int((now - row.since).total_seconds()), 0))
    delay = ""
    if row.delay is not None:
        delay = say_duration(row.delay)
    return [
        _one_line(row.name),
        _one_line(f"{bullet} {row.state or 'undecided'}"),
        _one_line(row.reason),
        _AVAILABILITY[row.online],
        age,
        str(row.alerts),
        delay,
    ]


def _style(row: RegionRow) -> str | None:
    if row.active:
        return "bold yellow"
    if row.online is False:
        return "dim"
    return None


def _status(overview: Overview) -> Text:
    workers = {index: up for index, up in overview.daemons.items() if index is not None}
    if overview.problem:
        return Text(printable(overview.problem), "bold red")
    if overview.daemons.get(None):
        return Text("daemon online", "green")
    if workers:
        words = f"{sum(workers.values())} of {len(workers)} workers online"
        return Text(words, "green" if all(workers.values()) else "bold red")
    if overview.daemons:
        return Text("daemon offline", "bold red")
    return Text(f"no daemon on {overview.prefix}/status", "bold red")


def _order(row: RegionRow) -> tuple[bool, bool, str]:
    return not row.active, row.online is False, row.name


def _one_line(text: str) -> Text:
    return Text(printable(text).replace("\n", r"\n"), no_wrap=True, overflow="ellipsis")
