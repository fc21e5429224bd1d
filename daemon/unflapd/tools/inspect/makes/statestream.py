"""Home Assistant's `mqtt_statestream`: a topic for each state, and one for each attribute.

<base>/<domain>/<object id>/state
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from unflapd.tools.inspect.entity import Entity
from unflapd.tools.inspect.listening import Heard
from unflapd.tools.inspect.makes import discovery, home_assistant

_TOPIC = re.compile(r"(.+)/([a-z_]+)/([a-z0-9_]+)/([^/]+)")
_ATTRIBUTES = ("friendly_name", "device_class", "unit_of_measurement", "last_changed")
_MAY_BE_OWN = "it has the name of one of unflap's own entities"


def describe(heard: Heard) -> Iterator[Entity]:
    states = _claim_states(heard)
    own_ids = set(map(_object_id, discovery.own_names(heard)))
    for (base, domain, object_id), values in states.items():
        state = str(values.get("state", ""))
        entity = home_assistant.from_state(f"{domain}.{object_id}", state, values)
        entity.topic = f"{base}/{domain}/{object_id}/state"
        entity.origin = "statestream"
        # Without attributes, only the name gives our own away. Home Assistant numbers namesakes.
        stem = re.sub(r"_\d+$", "", object_id)
        if "friendly_name" not in values and own_ids & {object_id, stem}:
            entity.fault = _MAY_BE_OWN
        yield entity


def _claim_states(heard: Heard) -> dict[tuple[str, str, str], dict[str, Any]]:
    """The state and attributes for each base, domain and object id."""
    unclaimed = {}
    bases = set()
    for topic, levels in heard.matching(_TOPIC):
        if topic in heard.claimed:
            continue
        unclaimed[topic] = levels
        base, domain, _, attribute = levels
        if _is_statestream(heard, topic, domain, attribute):
            bases.add(base)

    states: dict[tuple[str, str, str], dict[str, Any]] = defaultdict(dict)
    for topic, (base, domain, object_id, attribute) in unclaimed.items():
        if base in bases:
            heard.claimed.add(topic)
            states[base, domain, object_id][attribute] = next(heard.documents(topic), "")
    return states


def _is_statestream(heard: Heard, topic: str, domain: str, attribute: str) -> bool:
    """ESPHome's topics look the same, but have no attributes, and say ON and OFF in capitals."""
    if domain not in ("binary_sensor", "sensor", "cover"):
        return False
    if domain == "binary_sensor" and attribute == "state":
        return heard.last(topic) in (b"on", b"off")
    return attribute in _ATTRIBUTES


def _object_id(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.casefold()).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[a-z0-9]+", letters))
