"""Z-Wave JS UI without discovery. It retains each value, on a topic that says what the value is:

<prefix>/[<location>/]<node>/<command class>/<endpoint>/<property>[/<key>]
"""

import re
from collections.abc import Iterator

from unflapd.tools.inspect.entity import BINARY_SENSOR, Category, Entity
from unflapd.tools.inspect.listening import Heard

# A node's name or number can look like a command class, but a property is a word or all numbers.
_VALUE = re.compile(r"(.+?)/(\d+|[a-z_]+)/(?:endpoint_)?\d+/(\D.*|[\d/]+)")
_GATEWAY = re.compile(r"(.+)/(?:_CLIENTS/ZWAVE_GATEWAY[^/]*|driver)/status")
# Command classes, by number or with "named topics".
_NOTIFICATION = ("113", "notification")
_BINARY = ("48", "sensor_binary", "156", "sensor_alarm")
_BARRIER = ("102", "barrier_operator")
_MULTILEVEL = ("49", "sensor_multilevel")
_METER = ("50", "meter")
_WATTS = "value/66049"
# The variables of a notification that tell of the alarm itself, and not of tests or maintenance.
_SENSED = ("Sensor_status", "Heat_sensor_status", "Combustible_gas_status", "Toxic_gas_status")
_CLASSES = {
    "Heat_Alarm": "heat",
    "Home_Security": "safety",
    "Water": "moisture",
    # The older Alarm Sensor numbers its types.
    "state/1": "smoke",
    "state/2": "carbon_monoxide",
    "state/4": "heat",
    "state/5": "moisture",
}
_DOOR_IS_OPEN = ["22", "5632", "5633"]  # open, open in the regular way, tilted


def describe(heard: Heard) -> Iterator[Entity]:
    gateways = heard.claim(_GATEWAY)
    for topic, (node, command_class, value) in heard.matching(_VALUE):
        node_status = f"{node}/status"
        if not node.startswith("zwave/") and b'"nodeId"' not in heard.last(node_status):
            continue
        heard.claimed.update((topic, node_status, f"{node}/lastActive", f"{node}/nodeinfo"))
        if value.endswith("/set"):
            continue

        levels = node.split("/")
        location = levels[1:-1]
        device = levels[-1]
        gateway = [status for status, (prefix,) in gateways if node.startswith(f"{prefix}/")]
        entity = Entity(
            topic=topic,
            field_path="value" if heard.last(topic).startswith(b"{") else "",
            availability=[node_status, *gateway],
            name=value.replace("/", " "),
            device=device.replace("_", " "),
            device_id=node,
            area=" ".join(location).replace("_", " "),
            origin="zwave",
            hardware={node_id(number) for number in heard.values(node_status, "nodeId")},
            incidental=True,
        )
        _add_meaning(entity, command_class, value)
        yield entity


def is_repeated(heard: Heard, topic: str) -> bool:
    """`Door_state_simple` says what `Door_state` does, and discovery describes both."""
    return topic.endswith("/Door_state") and f"{topic}_simple" in heard.messages


def node_id(number: str) -> str:
    return f"zwave node {number}"


def _add_meaning(entity: Entity, command_class: str, value: str) -> None:
    if command_class in _NOTIFICATION:
        entity.domain = BINARY_SENSOR  # 0 is idle, and any other number an event
        subject, _, variable = value.partition("/")
        if variable in ("Door_state", "Door_state_simple"):
            entity.name = "door"
            entity.settings["on"] = _DOOR_IS_OPEN
        elif variable == "Motion_sensor_status":
            entity.name = "motion"
        elif variable in _SENSED:
            entity.name = subject
            entity.device_class = _CLASSES.get(subject, "")
        else:
            entity.category = Category.DIAGNOSTIC
    elif command_class in _BINARY:
        entity.domain = BINARY_SENSOR
        entity.device_class = _CLASSES.get(value, "")
        entity.name = "sensor" if value == "Any" else entity.device_class or value
    elif command_class in _BARRIER and value == "currentState":
        entity.domain = BINARY_SENSOR  # 0 is closed
        entity.device_class = "garage_door"
        entity.name = "door"
    elif command_class in _METER and value == _WATTS:
        entity.name = "power"
    elif command_class not in _MULTILEVEL:
        entity.domain = "switch"
