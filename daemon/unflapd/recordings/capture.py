"""Captures: MQTT messages as they arrived, a JSON line each.

{"format": "unflap-capture", "version": 1, "time": 1767322800.0, "clock": 0.0}
{"time": 1767322800.2, "clock": 0.2, "topic": "hall/motion", "text": "ON", "retained": true}
{"time": 1767322801.0, "clock": 1.0}
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec

from unflap import InputError
from unflapd.config.limits import MAX_PAYLOAD_BYTES
from unflapd.payloads.messages import Message, Time
from unflapd.recordings.files import error_at, open_bytes

FORMAT = "unflap-capture"
VERSION = 1
_MAX_TEXT = 2**20
_JUMP = 1.0  # seconds of the time against the clock

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class _Line(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    format: str | None = None
    version: int | None = None
    time: Seconds
    clock: Seconds
    topic: str | None = None
    text: str | None = None
    base64: bytes | None = None
    retained: bool = False
    qos: Annotated[int, msgspec.Meta(ge=0, le=2)] = 1
    waited: Seconds = 0.0


_decode = msgspec.json.Decoder(_Line).decode


def parse_lines(texts: list[str]) -> list[_Line] | None:
    """Lines as unflap writes them are decoded in one step. None if any needs a closer look."""
    try:
        lines = list(map(_decode, texts))
    except (ValueError, RecursionError):
        return None
    return None if any(map(attrgetter("version"), lines)) else lines


def starts_capture(path: Path) -> bool:
    with open_bytes(path) as file:
        return FORMAT.encode() in file.read(40)


def opening_line(time: float) -> bytes:
    return msgspec.json.encode(_Line(format=FORMAT, version=VERSION, time=time, clock=0.0)) + b"\n"


def capture_line(item: Message | Time) -> bytes:
    line = _Line(time=item.time, clock=item.clock)
    if isinstance(item, Message):
        line.topic, line.retained = item.topic, item.retained
        line.qos, line.waited = item.qos, item.waited
        # One byte past the limit is refused just as the whole would be.
        line.base64 = item.payload[: MAX_PAYLOAD_BYTES + 1]
        if len(item.payload) <= _MAX_TEXT:
            with suppress(UnicodeDecodeError):
                line.text, line.base64 = item.payload.decode(), None
    return msgspec.json.encode(line) + b"\n"


def is_capture(first: Any) -> bool:
    """Whether the first line is a capture's. One cut from a longer capture has no opening."""
    return isinstance(first, dict) and (
        first.get("format") == FORMAT
        or {"time", "clock"} <= first.keys() <= {*_Line.__struct_fields__}
    )


def read_capture(path: Path, lines: Iterable[tuple[int, Any]]) -> Iterator[Message | Time]:
    """`lines` are numbered, and are from `parse_lines` or plain JSON."""
    last: _Line | None = None
    for number, parsed in lines:
        try:
            line = parsed if type(parsed) is _Line else _converted(parsed)
            if last:
                if line.clock < last.clock:
                    raise InputError(
                        "the clock goes back; give separate captures as separate files"
                    )
                jump = (line.time - last.time) - (line.clock - last.clock)
                if abs(jump) > _JUMP:
                    yield _interruption(last, line, jump)
            last = line
            yield _item(line)
        except (InputError, msgspec.ValidationError) as error:
            raise error_at(path, number, error) from None


def _interruption(before: _Line, after: _Line, jump: float) -> Time:
    """The time has run on while the clock stood, so nobody was listening. Or it was set back."""
    if jump < 0:
        return Time(before.time + jump, before.clock, step=jump)
    if after.waited:  # it was queued, so the outage ended just now
        return Time(after.time, after.clock, connected=True, away=jump)
    return Time(before.time + jump, before.clock, connected=True, away=jump)


def _converted(document: Any) -> _Line:
    if isinstance(document, dict) and document.get("version", VERSION) != VERSION:
        raise InputError(
            f"this is a version {document['version']!r} capture, "
            f"and this unflap reads version {VERSION}"
        )
    return msgspec.convert(document, _Line, strict=False)


def _item(line: _Line) -> Message | Time:
    payload = line.base64 if line.text is None else line.text.encode()
    if line.topic is None and payload is None:
        return Time(line.time, line.clock)
    if line.topic is None or payload is None:
        raise InputError("a message needs a topic, and its payload as text or base64")
    return Message(line.topic, payload, line.time, line.clock, line.retained, line.waited, line.qos)
