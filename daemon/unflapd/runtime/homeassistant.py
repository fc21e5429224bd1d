"""Home Assistant's MQTT discovery: a device with one entity for each region."""

import re

from xxhash import xxh3_64_hexdigest

from unflap.scorers.base import IDLE

BIRTH_TOPIC = "homeassistant/status"
BIRTH_DELAY = (0.5, 2.0)  # seconds; at random, so that not every device answers at once


def config_topic(prefix: str, region: str) -> str:
    return f"homeassistant/device/{_identifier(prefix, region)}/config"


def discovery(prefix: str, status: str, region: str, labels: tuple[str, ...]) -> dict[str, object]:
    identifier = _identifier(prefix, region)
    entity: dict[str, object] = {"unique_id": identifier, "name": None}
    if len(labels) == 2 and IDLE in labels:
        platform, other = "binary_sensor", "sensor"
        entity["value_template"] = f"{{{{ 'OFF' if value_json.state == '{IDLE}' else 'ON' }}}}"
    else:
        platform, other = "sensor", "binary_sensor"
        entity["value_template"] = "{{ value_json.state }}"
        entity |= {"device_class": "enum", "options": labels}
    return {
        "device": {"identifiers": [identifier], "name": region, "manufacturer": "unflap"},
        "origin": {"name": "unflap"},
        # A bare platform removes a component, which an earlier model may have left behind.
        "components": {platform: {"platform": platform, **entity}, other: {"platform": other}},
        "state_topic": f"{prefix}/{region}/state",
        "availability": [{"topic": status}, {"topic": f"{prefix}/{region}/availability"}],
        "availability_mode": "all",
        "qos": 1,
    }


def _identifier(prefix: str, region: str) -> str:
    """Only a few characters are allowed. The digest keeps `a b` and `a.b` apart."""
    path = f"{prefix}/{region}"
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '_', path)[:64]}_{xxh3_64_hexdigest(path.encode())}"
