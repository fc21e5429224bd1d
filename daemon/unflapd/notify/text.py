"""What a notification says. Whatever came from a device is only ever a value in it."""

from datetime import datetime

from unflapd.config.duration import say_duration
from unflapd.config.notify import Notify
from unflapd.engine import Alert, State

_LONGEST_VALUE = 300
_BREAK = "\N{ZERO WIDTH SPACE}"


def describe(settings: Notify, event: Alert | State, name: str) -> tuple[str, str]:
    """The title and the message for a region's state."""
    values = {
        "name": plain(name),
        "region": plain(event.region),
        "state": plain(event.state),
        "reason": plain(event.reason or ""),
        "episode": event.episode or "",
    }
    default = "{name} is {state}: {reason}." if event.reason else "{name} is {state}."
    if isinstance(event, Alert):
        values["id"], values["time"] = event.id, local_time(event.time)
        if event.previous and event.lasted is not None:
            values["previous"] = plain(event.previous)
            values["lasted"] = say_duration(event.lasted)
            default += " It was {previous} for {lasted}."
    else:
        values["time"] = local_time(event.since)
    known = _Values(values)
    return settings.title.format_map(known), (settings.message or default).format_map(known)


class _Values(dict[str, str]):
    def __missing__(self, key: str) -> str:
        return "unknown"


def describe_outage(name: str, since: float) -> tuple[str, str]:
    title = f"{plain(name)} is offline"
    return title, f"{title} since {local_time(since)}."


def plain(text: str) -> str:
    """One short line, without a mention or a link: some chats read any text as Markdown."""
    line = "".join(each if each.isprintable() else " " for each in text[:_LONGEST_VALUE])
    return line.replace("@", f"@{_BREAK}").replace("](", f"]{_BREAK}(")


def local_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time).astimezone():%Y-%m-%d %H:%M:%S %Z}"
