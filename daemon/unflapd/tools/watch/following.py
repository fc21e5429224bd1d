"""Following the broker, as a live table on a terminal and as JSON lines anywhere else."""

import asyncio
import json
from collections.abc import Callable
from datetime import UTC, datetime

from rich.live import Live

from unflapd.config import Broker, Config
from unflapd.mqtt.client import BrokerError, connect, subscribe
from unflapd.terminal import console
from unflapd.tools.watch.board import Board, Line
from unflapd.tools.watch.screen import render

_RETRY = 1.0
_REDRAW = 0.5


async def watch(config: Config, as_json: bool) -> None:
    board, terminal = Board(config.prefix), console()
    if as_json or not terminal.is_terminal:
        await follow(config.broker, board, lambda line: print(json.dumps(line), flush=True))
        return
    following = asyncio.create_task(follow(config.broker, board, lambda line: None))
    with Live(console=terminal, auto_refresh=False, screen=True) as live:
        while not following.done():
            live.update(render(board, terminal.height, datetime.now(UTC)), refresh=True)
            await asyncio.wait([following], timeout=_REDRAW)
    following.result()


async def follow(broker: Broker, board: Board, tell: Callable[[Line], None]) -> None:
    """Raises BrokerError if the first connection fails. Later ones are retried."""
    worked = False
    while True:
        try:
            async with connect(broker) as client:
                await subscribe(client, board.topics("status", "status/+", "+/alert"))
                # At QoS 1 a stock Mosquitto would drop all but 1,000 of the retained messages.
                for topic in board.topics("+/state", "+/availability"):
                    await client.subscribe(topic, qos=0)
                board.start_afresh()
                worked = True
                tell({"event": "connected"})
                async for message in client.messages:
                    if line := board.take(message.topic.value, message.payload):
                        tell(line)
        except BrokerError as error:
            if not worked:
                raise
            if not board.problem:
                tell({"event": "disconnected", "reason": str(error)})
            board.problem = "lost the broker; retrying"
            await asyncio.sleep(_RETRY)
