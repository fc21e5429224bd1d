"""rtl_433, which puts the name of the receiver's host into each sensor's topic.

rtl_433/<host>/devices/<model>/[<channel>/]<id>/<key>
"""

import re
from collections.abc import Iterable, Iterator

from unflapd.tools.inspect.entity import Entity

_RECEIVER = re.compile(r"rtl_433/[^/]+/devices/")


def join_receivers(entities: Iterable[Entity]) -> Iterator[Entity]:
    """Each sensor once, through whichever receiver hears it. Descriptions must come first."""
    keys: set[str] = set()
    for entity in entities:
        if receiver := _RECEIVER.match(entity.topic):
            entity.ids.add(entity.key)  # under which a config may have been offered it
            entity.topic = f"rtl_433/+/devices/{entity.topic[receiver.end() :]}"
            entity.hint("one_input", True, "whichever receiver hears it")
            if entity.guessed and entity.key in keys:
                continue
            keys.add(entity.key)
        yield entity
