"""Owners rename entities, and have no reason to think of this app's config when they do.

The source is pointed at the new id, and its region keeps its name. A rename that happens while the
app is not listening is not followed.
"""

import asyncio
import re
import signal
from pathlib import Path

import msgspec

from unflap import InputError
from unflapd.app.settings import AppSettings
from unflapd.config import load_config
from unflapd.config.loading import read_config
from unflapd.hass.client import connect
from unflapd.text.logs import log


class _Update(msgspec.Struct):
    entity_id: str
    old_entity_id: str | None = None


class _Event(msgspec.Struct):
    data: _Update


async def follow_renames(settings: AppSettings, config_lock: asyncio.Lock) -> None:
    """Until it is cancelled."""
    while True:
        try:
            async with connect(settings.hass) as client:
                updates = await client.subscribe(
                    "subscribe_events", event_type="entity_registry_updated"
                )
                log.info("following renamed entities")
                while True:
                    event: _Event = await client.event(updates, _Event)
                    update = event.data
                    if update.old_entity_id:
                        async with config_lock:
                            _rename(settings.config_file, update.old_entity_id, update.entity_id)
        except InputError:  # the daemon says so if it needs Home Assistant
            await asyncio.sleep(settings.poll_seconds)


def _rename(path: Path, old: str, new: str) -> None:
    from unflapd.config.editing import edit_source, rewrite_config

    try:
        config = load_config(path)
        before = read_config(path)
        # So that a source which the owner deletes stays away.
        text = re.sub(rf"^(# offered: ){re.escape(old)}\b", rf"\g<1>{new}", before, flags=re.M)
        for index, source in enumerate(config.sources):
            if source.entity == old:  # its region keeps its name, which automations rely on
                text = edit_source(text, index, {"entity": new, "region": source.template}).text
        if text != before:
            rewrite_config(path, before, text)
    except (InputError, OSError) as error:
        log.warning("cannot follow a renamed entity", old=old, new=new, reason=str(error))
        return
    if old in config.entities:
        log.info("an entity has a new id", old=old, new=new)
        signal.raise_signal(signal.SIGHUP)
