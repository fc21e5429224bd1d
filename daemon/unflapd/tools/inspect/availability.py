"""Where well-known firmware says whether a device is online."""

from unflapd.config import topics
from unflapd.messages import Message


def conventional_topics(pattern: str) -> list[str]:
    levels = pattern.split("/")
    if levels[-1] == "#":
        return []
    found = [f"{pattern}/availability"]  # zigbee2mqtt
    if len(levels) >= 4 and levels[-1] == "state":
        found.append("/".join([*levels[:-3], "status"]))  # ESPHome
    if len(levels) == 3 and levels[0] in ("tele", "stat"):
        found.append(f"tele/{levels[1]}/LWT")  # Tasmota
    if levels[0] == "frigate":
        found.append("frigate/available")
    return found


def availability_topic(pattern: str, heard: list[Message]) -> str | None:
    """The conventional topic on which the device was heard to be online, if any."""
    online = {message.topic for message in heard if b"online" in message.payload[:100].lower()}
    for candidate in conventional_topics(pattern):
        if any(topics.match(candidate, topic) is not None for topic in online):
            return candidate
    return None
