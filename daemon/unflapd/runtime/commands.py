"""Commands from the page. Unlike one from the broker, such a command is owed an answer."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from unflapd.payloads.messages import Message
from unflapd.runtime.processor import Processor

_TIMEOUT = 5.0
_POLL_SPACING = 0.05


class CommandError(Exception):
    """A command was not obeyed, or is not stored. The text says which, and why."""


async def obey_and_store(
    processor: Processor, topic: str, payload: bytes, store: Callable[[], None] = lambda: None
) -> None:
    """Returns once not even a power cut can undo it. `store` is called while it waits."""
    now = processor.now()
    processor.take([Message(topic, payload, now, processor.uptime.clock)])
    stored = asyncio.Event()
    processor.when_durable(stored.set)
    deadline = time.monotonic() + _TIMEOUT
    while not stored.is_set():
        if time.monotonic() > deadline:
            raise CommandError("it holds for now, but is not stored yet, so a restart may undo it")
        store()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stored.wait(), _POLL_SPACING)
