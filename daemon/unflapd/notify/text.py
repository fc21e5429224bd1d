"""What a notification says. Whatever came from a device is only ever a value in it."""

import math
import re
from datetime import datetime

from unflap.scorers.base import IDLE
from unflapd.config.duration import say_duration
from unflapd.config.notify import Notify
from unflapd.engine import Alert, State
from unflapd.notify.regions import Regions
from unflapd.notify.words import FORGOTTEN, GENERIC

_LONGEST_VALUE = 300
_BREAK = "\N{ZERO WIDTH SPACE}"
# Reasons that only restate the headline, such as "contact off for 2 s" next to "is open".
_SAYS_IT_AGAIN = re.compile(r"(\w+ )?(on|off)( for .*)?|finished after .*")


def describe(settings: Notify, event: Alert | State, regions: Regions) -> tuple[str, str]:
    """The title and the message for a region's state."""
    words = regions.words(event.region)
    values = _values(event, regions, words.now(event.state))
    if words is FORGOTTEN and event.state == IDLE:  # the table's own words would claim too much
        return values["headline"], "{headline}: {reason}.".format_map(values)

    default = "{headline}."
    if event.reason and (words.on == GENERIC.on or not _SAYS_IT_AGAIN.fullmatch(event.reason)):
        default = "{headline}: {reason}."
    if isinstance(event, State):
        values["lasted"] = _age(event.since, regions)
        return _fill(settings, default, values)

    if event.previous and event.lasted is not None:
        values["previous"] = plain(event.previous)
        values["lasted"] = values["previous_lasted"] = say_duration(event.lasted)
        values["before"] = plain(words.before(event.previous))
        default += " It {before} for {previous_lasted}."
    if settings.repeat != math.inf and event.state != IDLE:
        # The reminders use the same template. "Open for {lasted}" must not begin with the hours
        # for which the door was closed.
        values["lasted"] = _age(event.time, regions)
    return _fill(settings, default, values)


def describe_ongoing(
    settings: Notify, state: State, regions: Regions, id: str, is_reminder: bool
) -> tuple[str, str]:
    """The same for an episode that began a while ago."""
    words = regions.words(state.region)
    predicate = words.still(state.state) if is_reminder else words.now(state.state)
    values = _values(state, regions, predicate)
    values["id"] = id
    values["lasted"] = _age(state.since, regions)
    return _fill(settings, "{headline}. It began {lasted} ago.", values)


def describe_outage(name: str, since: float) -> tuple[str, str]:
    name = plain(name)
    return f"{name} is offline", f"{name} has been offline since {local_time(since)}."


class _Values(dict[str, str]):
    def __missing__(self, key: str) -> str:
        return "unknown"


def _values(event: Alert | State, regions: Regions, predicate: str) -> _Values:
    name = plain(regions.name(event.region))
    values = _Values(
        headline=f"{name} {plain(predicate)}",
        name=name,
        region=plain(event.region),
        state=plain(event.state),
        reason=plain(event.reason),
        episode=event.episode or "",
    )
    if isinstance(event, Alert):
        values["id"] = event.id
        values["time"] = local_time(event.time)
    else:
        values["time"] = local_time(event.since)
    return values


def _age(since: float, regions: Regions) -> str:
    return say_duration(max(regions.now() - since, 0))


def _fill(settings: Notify, default: str, values: _Values) -> tuple[str, str]:
    message = settings.message or default
    return settings.title.format_map(values), message.format_map(values)


def plain(text: str) -> str:
    """One short line, without a mention or a link: some chats read any text as Markdown."""
    line = text[:_LONGEST_VALUE]
    if not line.isprintable():
        line = "".join(letter if letter.isprintable() else " " for letter in line)
    return line.replace("@", f"@{_BREAK}").replace("](", f"]{_BREAK}(")


def local_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time).astimezone():%Y-%m-%d %H:%M:%S %Z}"
