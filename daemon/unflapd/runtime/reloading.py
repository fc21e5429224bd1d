"""Applying a changed config at SIGHUP or from the page, and keeping the connection and evidence.

All that is slow or can be refused happens first, in a thread, while the old config runs on. The
change itself is one step between two batches: each new engine goes on from the old one's records,
just as it would after a restart.
"""

import asyncio
import contextlib
import gc
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Protocol, TypeAlias

import msgspec

from unflap import InputError
from unflapd.config import Config
from unflapd.engine import Engine
from unflapd.runtime.loop import reload_signal
from unflapd.runtime.processor import Processor
from unflapd.text.logs import log

Followers: TypeAlias = Sequence[Callable[[Config], None]]

_NEED_A_RESTART = ("prefix", "state_dir", "broker", "http.listen", "cluster")


class Reloadable(Protocol):
    processors: list[Processor]

    def reconfigure(self, config: Config) -> None:
        """May raise InputError, if it has then changed nothing."""


def engines_like(checked: Engine, count: int) -> list[Engine]:
    """This many engines that share its models."""
    models = [feed.model for feed in checked.feeds]
    return [Engine(checked.config, models=models) for _ in range(count)]


class Reloader:
    def __init__(
        self,
        load: Callable[[], Config],
        check: Callable[[Config], Engine],
        path: Path | None = None,
    ) -> None:
        """`path` is the file that `load` reads, if the page may change and reload it."""
        self._hangup = reload_signal()  # before reading, so that no change is missed
        self.load = load
        self.check = check
        self.path = path
        self.first = self.current = load()
        self.reloads = 0  # that have succeeded
        self.failure = ""  # why the last reload failed
        self.lock = asyncio.Lock()  # held by whoever reloads, or writes the file

    async def follow(self, runtime: Reloadable, followers: Followers) -> None:
        """Until cancelled. `followers` get the new config once the engines have it."""
        self._runtime = runtime
        self._followers = followers
        while True:
            await self._hangup.wait()
            async with self.lock:
                self._hangup.clear()
                with contextlib.suppress(InputError):
                    await self.reload()

    async def reload(self) -> None:
        """Raises InputError with the `failure`, which has been logged."""
        processors = self._runtime.processors
        while not all(processor.restored for processor in processors):
            await asyncio.sleep(0.1)
        try:
            engines = await asyncio.to_thread(self._prepare, len(processors))
            _apply(engines, self._runtime, self._followers)
        except InputError as error:
            self.failure = str(error)
            log.error("not reloaded; the old config runs on", reason=self.failure)
            raise
        except Exception as error:
            self.failure = "there was an unexpected error; see the log, and restart when you can"
            log.error("unexpected error in a reload; restart when you can", error=repr(error))
            raise InputError(self.failure) from None
        self.current = engines[0].config
        self.reloads += 1
        self.failure = ""
        log.info("reloaded")

    def _prepare(self, count: int) -> list[Engine]:
        config = self.load()
        for key in _NEED_A_RESTART:
            if attrgetter(key)(config) != attrgetter(key)(self.first):
                raise InputError(f"a change to {key} takes a restart")
        return engines_like(self.check(config), count)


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
