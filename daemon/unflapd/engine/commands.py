"""What people tell a region, as JSON on its command topic."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from unflap import InputError
from unflapd.config.duration import Duration, say_duration
from unflapd.engine.events import Disputed
from unflapd.engine.region import Region
from unflapd.payloads.messages import Message, Refusal

LONGEST_MUTE = 366 * 86400.0
_MAX_BYTES = 1000
_EXAMPLES = '{"mute": "1h"}, {"mute": "off"}, {"relearn": true} or {"wrong": "<alert id>"}'


class Command(msgspec.Struct, forbid_unknown_fields=True):
    mute: str | None = None
    relearn: bool = False
    wrong: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}-\d{1,20}\Z")] | bool = False


def check(regions: Mapping[str, Region[Any]], name: str, payload: bytes) -> Command:
    """The command, if the region can obey all of it."""
    command = _parse(payload)
    region = regions.get(name)
    if region is None:
        reason = f"there is no region {name[:40]!r}; one begins with its first reading"
        raise Refusal("command", reason)
    if command.mute is not None:
        _mute_seconds(command.mute)
    if command.wrong is True and region.last_alert is None:
        raise Refusal("command", f"{name!r} has had no alert")
    if command.relearn and not any(input.feed.learns for input in region.inputs):
        raise Refusal("command", f"{name!r} learns nothing; only presence, cycle and a house do")
    return command


def obey(regions: Mapping[str, Region[Any]], name: str, message: Message) -> None:
    command = check(regions, name, message.payload)
    region = regions[name]
    # Chosen first, since the rest of the command may raise another alert.
    wrong_alert = region.last_alert if command.wrong is True else command.wrong
    if command.mute is not None:
        seconds = _mute_seconds(command.mute)
        until = None
        if seconds:
            until = message.time + seconds
        region.mute(until, message.time, message.clock)
    if command.relearn:
        region.relearn(message.time, message.clock)
    if wrong_alert:
        region.emit(Disputed(name, wrong_alert, message.time))


def _parse(payload: bytes) -> Command:
    try:
        command = msgspec.json.decode(payload[:_MAX_BYTES], type=Command)
    except msgspec.ValidationError as error:
        raise Refusal("command", f"expected {_EXAMPLES}: {str(error)[:80]!r}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Refusal("command", f"a command is JSON, such as {_EXAMPLES}") from None
    if command == Command():
        raise Refusal("command", f"it asks for nothing; expected {_EXAMPLES}")
    return command


def _mute_seconds(written: str) -> float:
    if written.strip().lower() == "off":
        return 0.0
    try:
        seconds = Duration.parse(written[:40])
    except InputError as error:
        raise Refusal("command", f"mute: {error}") from None
    if seconds > LONGEST_MUTE:
        raise Refusal("command", f"a mute lasts at most {say_duration(LONGEST_MUTE)}")
    return seconds
