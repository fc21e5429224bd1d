"""Home Assistant's MQTT discovery: a device for each region, with its state and its commands."""

import json
import re
from collections.abc import Mapping

from xxhash import xxh3_64_hexdigest

from unflap.scorers.base import IDLE
from unflapd.engine import Appeared

BIRTH_TOPIC = "homeassistant/status"
BIRTH_DELAY = (0.5, 2.0)  # seconds; at random, so that not every device answers at once


def _template(expression: str, cleared: str = "None") -> str:
    """`cleared` is the result for the empty payload with which a retained state is removed."""
    return f"{{{{ ({expression}) if value_json is defined else {cleared} }}}}"


# A state that an older unflap left at the broker has neither `reason` nor `muted`.
_ATTRIBUTES = _template(
    "dict(reason=value_json.get('reason'), since=value_json.since) | tojson", cleared="'{}'"
)
_CONTROLS: dict[str, dict[str, str]] = {
    "mute": {
        "platform": "switch",
        "name": "Mute for an hour",
        "icon": "mdi:bell-off",
        "payload_on": '{"mute": "1h"}',
        "payload_off": '{"mute": "off"}',
        "value_template": _template("'ON' if value_json.get('muted') else 'OFF'"),
        "state_on": "ON",
        "state_off": "OFF",
    },
    "wrong": {
        "platform": "button",
        "name": "That was wrong",
        "icon": "mdi:thumb-down",
        "payload_press": '{"wrong": true}',
    },
    "relearn": {
        "platform": "button",
        "name": "Relearn",
        "icon": "mdi:refresh",
        "payload_press": '{"relearn": true}',
    },
}


def config_topic(prefix: str, region: str) -> str:
    return f"homeassistant/device/{_identifier(prefix, region)}/config"


def discovery(prefix: str, status: str, region: Appeared) -> dict[str, object]:
    identifier = _identifier(prefix, region.region)
    topic = f"{prefix}/{region.region}"
    state = {
        "unique_id": identifier,
        "name": None,  # it goes by the device's name
        "json_attributes_topic": f"{topic}/state",
        "json_attributes_template": _ATTRIBUTES,
        **_state_entity(region),
    }
    # A bare platform removes a component, which an earlier model may have left behind.
    components: dict[str, Mapping[str, object]] = {
        "binary_sensor": {"platform": "binary_sensor"},
        "sensor": {"platform": "sensor"},
        "relearn": {"platform": "button"},
        str(state["platform"]): state,
    }
    for key, control in _CONTROLS.items():
        if key != "relearn" or region.learns:
            components[key] = {
                "unique_id": f"{identifier}_{key}",
                "command_topic": f"{topic}/command",
                "availability": [{"topic": status}],  # an offline region can still be muted
                "entity_category": "config",
                **control,
            }
    name = region.name or region.region
    return {
        "device": {"identifiers": [identifier], "name": name, "manufacturer": "unflap"},
        "origin": {"name": "unflap"},
        "components": components,
        "state_topic": f"{topic}/state",
        "availability": [{"topic": status}, {"topic": f"{topic}/availability"}],
        "availability_mode": "all",
        "qos": 1,
    }


def _state_entity(region: Appeared) -> dict[str, object]:
    labels = region.labels
    if len(labels) == 2 and IDLE in labels:
        return {
            "platform": "binary_sensor",
            "device_class": region.device_class,
            "value_template": _template(f"'OFF' if value_json.state == '{IDLE}' else 'ON'"),
        }
    # After a change of model, a region keeps its old label until its next decision.
    options = json.dumps(labels, ensure_ascii=False)
    return {
        "platform": "sensor",
        "device_class": "enum",
        "options": labels,
        "value_template": _template(f"value_json.state if value_json.state in {options} else None"),
    }


def _identifier(prefix: str, region: str) -> str:
    """Only a few characters are allowed. The digest keeps `a b` and `a.b` apart."""
    path = f"{prefix}/{region}"
    readable = re.sub(r"[^a-zA-Z0-9_-]", "_", path)[:64]
    return f"{readable}_{xxh3_64_hexdigest(path.encode())}"
