"""A real Home Assistant with its WebSocket API and its recorder, on loopback.

It needs a newer Python than this project does, so it runs as a script: FOLDER PORT OPTIONS.
It prints a token once it serves. Each line of its input is Python code as a JSON string, which
it runs and answers with a line. At the end of its input it shuts down in good order.
"""

import ast
import asyncio
import inspect
import json
import logging
import sys
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType
from unittest.mock import AsyncMock

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.components import http
from homeassistant.helpers import area_registry, device_registry, entity_registry, recorder
from homeassistant.setup import async_setup_component


def stay_on_loopback(port):
    """By default it listens everywhere, and looks for its address on the network."""
    for default in (http.config._DEFAULT_CONFIG, http.config._DEFAULT_CONFIG_LEGACY_PORT):
        default.update(server_host=["127.0.0.1"], server_port=port)
    http.async_get_source_ip = AsyncMock(return_value="127.0.0.1")


async def make_token(hass):
    kept = Path(hass.config.path("token"))
    if not kept.exists():
        user = await hass.auth.async_create_user("owner", group_ids=["system-admin"])
        refresh_token = await hass.auth.async_create_refresh_token(
            user,
            client_name="unflap",
            token_type="long_lived_access_token",
            access_token_expiration=timedelta(days=30),
        )
        await hass.auth._store._store.async_save(hass.auth._store._data_to_save())
        kept.write_text(hass.auth.async_create_access_token(refresh_token) + "\n")
    return kept.read_text().strip()


async def add_entry(hass, domain):
    """A config entry for devices to belong to. Its integration is not loaded."""
    entry = config_entries.ConfigEntry(
        domain=domain, title=domain, source="user", version=1, minor_version=1, unique_id=None,
        data={}, options={}, discovery_keys=MappingProxyType({}), subentries_data=None,
    )  # fmt: skip
    hass.config_entries._entries[entry.entry_id] = entry
    return entry


async def main(folder, port, options):
    options = json.loads(options)
    stay_on_loopback(int(port))
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    components = ["http", "websocket_api", "config"]
    if options["recorder"] is not None:
        recorder.async_initialize_recorder(hass)
        components += ["recorder", "history"]
    for component in components:
        assert await async_setup_component(hass, component, {"recorder": options["recorder"] or {}})
    token = await make_token(hass)
    names = {
        "hass": hass,
        "areas": area_registry.async_get(hass),
        "devices": device_registry.async_get(hass),
        "entities": entity_registry.async_get(hass),
        "add_entry": lambda domain: add_entry(hass, domain),
        "recorder": recorder,
    }
    hass.states.async_set("zone.home", "0")  # which every real one has
    await hass.async_start()
    print(token, flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        code = compile(json.loads(line), "<test>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        running = eval(code, names)
        if inspect.isawaitable(running):
            await running
        print("done", flush=True)
    await hass.async_stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main(*sys.argv[1:]))
