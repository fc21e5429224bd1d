"""Each make's way of describing its devices, turned into entities.

A module here only translates. It also claims the topics that it accounts for, so that nothing is
guessed from them.
"""

from unflapd.tools.inspect.entity import Entity
from unflapd.tools.inspect.listening import Heard
from unflapd.tools.inspect.makes import (
    discovery,
    frigate,
    home_assistant,
    shelly,
    statestream,
    tasmota,
    zigbee2mqtt,
    zwave,
)


def describe(heard: Heard, inventory: home_assistant.Inventory | None) -> list[Entity]:
    """The better description of a sensor comes first.

    That is Home Assistant's, which has the owner's names and areas, and last week's readings.
    Frigate's goes before it, since one source covers the cameras and zones still to come.
    """
    entities = list(frigate.describe(heard))
    if inventory:
        entities += home_assistant.describe(inventory)
    entities += [
        *discovery.describe(heard),
        *zigbee2mqtt.describe(heard),
        *zwave.describe(heard),
        *tasmota.describe(heard),
        *shelly.describe(heard),
        *statestream.describe(heard),
    ]
    return [entity for entity in entities if not zwave.is_repeated(heard, entity.topic)]


def usual_availability(topic: str) -> list[str]:
    """Where well-known firmware would say whether the sender of a topic is online."""
    levels = topic.split("/")
    if levels[-1] == "#":
        return []
    usual = [f"{levels[0]}/bridge/state", f"{topic}/availability"]  # zigbee2mqtt
    if len(levels) >= 4 and levels[-1] == "state":
        usual.append("/".join([*levels[:-3], "status"]))  # ESPHome
    if len(levels) == 3 and levels[0] in ("tele", "stat"):
        usual.append(f"tele/{levels[1]}/LWT")  # Tasmota
    return usual
