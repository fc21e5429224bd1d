"""Which sources and devices a topic belongs to."""

from typing import NamedTuple

import msgspec

from unflap import InputError
from unflapd.config import topics
from unflapd.engine.feed import Feed
from unflapd.messages import Refusal

_ONLINE = {"online": True, "true": True, "on": True, "1": True}
_ONLINE |= {"offline": False, "false": False, "off": False, "0": False}
_LONGEST_AVAILABILITY = 200


class Route(NamedTuple):
    feed: Feed
    device: str | None  # None on an availability topic that speaks for all of the source's devices
    availability: bool


def find_routes(feeds: list[Feed], topic: str) -> tuple[Route, ...]:
    """Several sources may read one topic, each its own field."""
    routes = []
    for feed in feeds:
        source = feed.source
        pattern = source.availability_topic
        if pattern and (level := topics.match(pattern, topic)) is not None:
            routes.append(Route(feed, source.region or level or None, True))
        elif (level := topics.match(source.topic, topic)) is not None:
            try:
                topics.check_name(source.region or level)
            except InputError as error:
                raise Refusal("name", str(error)) from None
            routes.append(Route(feed, source.region or level, False))
    return tuple(routes)


class _Report(msgspec.Struct):
    state: str


def says_online(payload: bytes) -> bool:
    """Read an availability topic: a bare word, or zigbee2mqtt's {"state": word}."""
    text = payload[:_LONGEST_AVAILABILITY].decode(errors="replace").strip()
    try:
        word = msgspec.json.decode(text, type=_Report).state if text[:1] == "{" else text
        return _ONLINE[word.strip('"').lower()]
    except (msgspec.DecodeError, KeyError):
        raise Refusal("availability", f"expected online or offline, found {text[:40]!r}") from None
