"""A real Home Assistant with only its MQTT integration. It prints its entities as they change.

Each line of its input, such as `["press", "button hall Relearn"]`, calls a service on an entity.
It needs a newer Python than this project does, so it runs as a script: FOLDER BROKER_PORT.
"""

import asyncio
import json
import logging
import sys
from types import MappingProxyType

from homeassistant import bootstrap, config_entries, core, loader


async def main(folder, port):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    for unneeded in ("http", "file_upload"):
        hass.config.components.add(unneeded)

    def entities():
        return {f"{each.domain} {each.name}": each for each in hass.states.async_all()}

    @core.callback
    def report(_):
        found = {
            name: {"id": each.entity_id, "state": each.state, **each.attributes}
            for name, each in entities().items()
        }
        print(json.dumps(found), flush=True)

    hass.bus.async_listen("state_changed", report)
    await hass.async_start()
    entry = config_entries.ConfigEntry(
        domain="mqtt", title="mqtt", source="user", version=2, minor_version=1, unique_id=None,
        data={"broker": "127.0.0.1", "port": int(port), "protocol": "5"}, options={},
        discovery_keys=MappingProxyType({}), subentries_data=None,
    )  # fmt: skip
    await hass.config_entries.async_add(entry)
    while line := await asyncio.to_thread(sys.stdin.readline):
        service, name = json.loads(line)
        entity = entities()[name]
        await hass.services.async_call(entity.domain, service, {"entity_id": entity.entity_id})


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main(*sys.argv[1:]))
