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
_LEAST_JUMP = 1.0  # seconds by which the time and the clock must part to mean an interruption

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class _CaptureLine(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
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


_decode = msgspec.json.Decoder(_CaptureLine).decode


def parse_lines(texts: list[str]) -> list[_CaptureLine] | None:
    """Lines as unflap writes them are decoded in one step. None if any needs a closer look."""
    try:
        lines = list(map(_decode, texts))
    except (ValueError, RecursionError):
        return None
    if any(map(attrgetter("version"), lines)):
        return None
    return lines


def starts_capture(path: Path) -> bool:
    with open_bytes(path) as file:
        return FORMAT.encode() in file.read(40)


def opening_line(time: float) -> bytes:
    line = _CaptureLine(format=FORMAT, version=VERSION, time=time, clock=0.0)
    return msgspec.json.encode(line) + b"\n"


def capture_line(item: Message | Time) -> bytes:
    line = _CaptureLine(time=item.time, clock=item.clock)
    if isinstance(item, Message):
        line.topic = item.topic
        line.retained = item.retained
        line.qos = item.qos
        line.waited = item.waited
        # One byte past the limit is refused just as the whole would be.
        line.base64 = item.payload[: MAX_PAYLOAD_BYTES + 1]
        if len(item.payload) <= _MAX_TEXT:
            with suppress(UnicodeDecodeError):
                line.text = item.payload.decode()
                line.base64 = None
    return msgspec.json.encode(line) + b"\n"


def is_capture(first: Any) -> bool:
    """Whether the first line is a capture's. One cut from a longer capture has no opening."""
    if not isinstance(first, dict):
        return False
    if first.get("format") == FORMAT:
        return True
    return {"time", "clock"} <= first.keys() <= set(_CaptureLine.__struct_fields__)


def read_capture(path: Path, lines: Iterable[tuple[int, Any]]) -> Iterator[Message | Time]:
    """`lines` are numbered, and are from `parse_lines` or plain JSON."""
    last: _CaptureLine | None = None
    for number, line in lines:
        try:
            if type(line) is not _CaptureLine:
                line = _converted(line)
            if last:
                if line.clock < last.clock:
                    raise InputError(
                        "the clock goes back; give separate captures as separate files"
                    )
                jump = (line.time - last.time) - (line.clock - last.clock)
                if abs(jump) > _LEAST_JUMP:
                    yield _interruption(last, line, jump)
            last = line
            yield _item(line)
        except (InputError, msgspec.ValidationError) as error:
            raise error_at(path, number, error) from None


def _interruption(before: _CaptureLine, after: _CaptureLine, jump: float) -> Time:
    """The time has run on while the clock stood, so nobody was listening. Or it was set back."""
    if jump < 0:
        return Time(before.time + jump, before.clock, step=jump)
    if after.waited:  # it was queued, so the outage ended just now
        return Time(after.time, after.clock, connected=True, away=jump)
    return Time(before.time + jump, before.clock, connected=True, away=jump)


def _converted(document: Any) -> _CaptureLine:
    if isinstance(document, dict) and document.get("version", VERSION) != VERSION:
        raise InputError(
            f"this is a version {document['version']!r} capture, "
            f"and this unflap reads version {VERSION}"
        )
    return msgspec.convert(document, _CaptureLine, strict=False)


def _item(line: _CaptureLine) -> Message | Time:
    payload = line.base64
    if line.text is not None:
        payload = line.text.encode()
    if line.topic is None and payload is None:
        return Time(line.time, line.clock)
    if line.topic is None or payload is None:
        raise InputError("a message needs a topic, and its payload as text or base64")
    return Message(line.topic, payload, line.time, line.clock, line.retained, line.waited, line.qos)
