"""Applying a changed config at SIGHUP, without losing the connection or any evidence.

All that is slow or can be refused happens first, in a thread, while the old config runs on. The
change itself is one step between two batches: each new engine goes on from the old one's records,
just as it would after a restart.
"""

import asyncio
import gc
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Protocol, TypeAlias

import msgspec
import structlog

from unflap import InputError
from unflapd.config import Config
from unflapd.engine import Engine
from unflapd.loop import reload_signal
from unflapd.runtime.processor import Processor

log = structlog.get_logger()

Followers: TypeAlias = Sequence[Callable[[Config], None]]

_NEED_A_RESTART = ("prefix", "state_dir", "broker", "http.listen", "cluster")


class Reloadable(Protocol):
    processors: list[Processor]

    def reconfigure(self, config: Config) -> None:
        """May raise InputError, if it has then changed nothing."""


def engines_like(checked: Engine, count: int) -> list[Engine]:
    """This many engines that share its models, with their kernels ready."""
    checked.warm_up()
    models = [feed.model for feed in checked.feeds]
    return [Engine(checked.config, models=models) for _ in range(count)]


class Reloader:
    def __init__(self, load: Callable[[], Config], check: Callable[[Config], Engine]) -> None:
        self._hangup = reload_signal()  # before reading, so that no change is missed
        self._load, self._check = load, check
        self.first = load()

    async def follow(self, runtime: Reloadable, followers: Followers) -> None:
        """Until cancelled. `followers` get the new config once the engines have it."""
        while await self._hangup.wait():
            while not all(processor.restored for processor in runtime.processors):
                await asyncio.sleep(0.1)
            self._hangup.clear()
            try:
                engines = await asyncio.to_thread(self._prepare, len(runtime.processors))
                _apply(engines, runtime, followers)
            except InputError as error:
                log.error("not reloaded; the old config runs on", reason=str(error))
            except Exception as error:
                log.error("unexpected error in a reload; restart when you can", error=repr(error))
            else:
                log.info("reloaded")

    def _prepare(self, count: int) -> list[Engine]:
        config = self._load()
        for key in _NEED_A_RESTART:
            if attrgetter(key)(config) != attrgetter(key)(self.first):
                raise InputError(f"a change to {key} takes a restart")
        return engines_like(self._check(config), count)


def _apply(engines: list[Engine], runtime: Reloadable, followers: Followers) -> None:
    config = engines[0].config
    runtime.reconfigure(config)
    for processor, engine in zip(runtime.processors, engines, strict=True):
        topics = msgspec.structs.replace(processor.topics, home_assistant=config.home_assistant)
        processor.reload(engine, topics)
    for follow in followers:
        follow(config)
    gc.unfreeze()  # or the first engines would never be collected
    asyncio.get_running_loop().call_soon(gc.collect)  # regions and their engine refer to each other
