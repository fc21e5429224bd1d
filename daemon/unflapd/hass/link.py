"""Attaches the reading of entities to a daemon's processor."""

import asyncio
from typing import TYPE_CHECKING

from unflap import InputError
from unflapd.config import Config
from unflapd.hass.bookmark import Bookmark
from unflapd.runtime.processor import Processor

if TYPE_CHECKING:
    from unflapd.hass.following import Follower


def check_link(config: Config) -> None:
    """Refuse entities that could never be read. Nothing is sent."""
    if not config.entities:
        return
    if config.hass is None:
        raise InputError(
            f"the entity {config.entities[0]!r} needs a [hass] table, with url and token_file"
        )
    from unflapd.hass.client import read_token, tls_context

    read_token(config.hass)
    tls_context(config.hass)


class HassLink:
    """Make it before the processor restores its state, and after the history is attached to it."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._follower: Follower | None = None
        self._task: asyncio.Task[None] | None = None
        processor.on_start.append(self._begin)
        processor.on_reload.append(self._begin)
        processor.on_adoption.append(self._repeat)

    def close(self) -> None:
        if self._follower and self._task:
            self._follower.detach()
            self._task.cancel()
        self._follower = self._task = None

    def _repeat(self) -> None:
        if self._follower:
            self._follower.repeat()

    def _begin(self) -> None:
        """A reload is like a restart: it catches up on the moment that it takes."""
        self.close()
        config = self._processor.engine.config
        bookmark = Bookmark(self._processor)
        if config.entities and config.hass:
            from unflapd.hass.following import Follower

            self._follower = Follower(self._processor, config.hass, bookmark)
            self._task = asyncio.create_task(self._follower.run())
        else:
            self._processor.reach_present()
