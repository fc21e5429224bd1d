"""Other tools' logs of MQTT traffic, read as messages: `mosquitto_sub`, zigbee2mqtt and Tasmota.

shed/motion ON
2027-01-04T09:00:00+0100 zigbee2mqtt/Living room {"occupancy":true}
{"tst":"2027-01-04T09:00:00.000000+0100","topic":"shed/motion","qos":0,"retain":0,"payload":"ON"}
[2027-01-04 09:00:00] info: z2m:mqtt: MQTT publish: topic 'zigbee2mqtt/hall', payload '{"a":1}'
09:00:00.101 MQT: tele/plug/SENSOR = {"Time":"2027-01-04T09:00:00","ENERGY":{"Power":0}}

The first two forms do not mark where a topic ends, and topics may hold spaces. `_split` says how
they are told apart.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec

from unflap import InputError
from unflapd.config.limits import MAX_PAYLOAD_BYTES
from unflapd.payloads.messages import Message, Time
from unflapd.payloads.words import ONLINE
from unflapd.recordings import columns, times
from unflapd.recordings.cells import Kind, kind_of
from unflapd.recordings.files import error_at
from unflapd.recordings.images import SUFFIXES as IMAGE_SUFFIXES
from unflapd.recordings.items import Item
from unflapd.recordings.recording_file import RecordingFile

UNTIMED_STEP = 1.0  # seconds between a topic's messages, in a log without times
_JITTER = 1.0  # seconds by which times may go back without a note
_FIRST_ENTRIES = 20  # a device that has just started logs some without a time
_MOST_SET_BACK = 2 * 3600  # a time of day that goes back further is on the next day

_STAMP = (
    r"\d{10,19}(?:\.\d+)?"
    r"|(?:\d{1,4}[-/.]\d\d?[-/.]\d{2,4},?[T _]|[A-Z][a-z]{2} +\d\d? )?"
    r"\d\d?[-:]\d\d[-:]\d\d(?:[.,]\d+)?(?: [AP]M)?Z?(?: ?[-+]\d\d:?\d\d)?"
)
_LINE = re.compile(
    rf"(?:\[?(?P<stamp>{_STAMP})\]?:?[ \t]+(?:[-:|] )?)?"
    r'(?P<first_word>[^\s,;"\[{]+)(?P<rest>[ \t].*)?'
)
_BEFORE_JSON = re.compile(r'(?P<topic>[^"{\[]+?) (?P<payload>\{.*)')
_ANY_STAMP = re.compile(_STAMP)
_COUNT = re.compile(r"\d+(\.\d+)?")
_PUBLISH = "MQTT publish: topic '"
_TASMOTA = re.compile(rf"\s*(?:({_STAMP})\S* )?(?:MQT|RSL): (\S.{{0,200}}?) = (.*)")
_TASMOTA_DATE = re.compile(r'"Time":"(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d)')
_CHATTER = re.compile(r"#|Client \S+ (sending|received) |Subscribed \(mid")
_YEARLESS = re.compile(r"([A-Z][a-z]{2}) +(\d\d?) (.*)")  # as `ts` and syslog write it


@dataclass
class _LoggedMessage:
    line: int
    stamp: str | None
    topic: str
    payload: str
    retained: bool = False
    qos: int = 1  # as for a capture that does not say

    def message(self, time: float, clock: float) -> Message:
        return Message(self.topic, self.payload.encode(), time, clock, self.retained, qos=self.qos)


def log_reader(lines: Sequence[str]) -> Callable[[RecordingFile], Iterator[Item]] | None:
    """The reader for a file that starts with these lines, if it is a log."""
    copied = list(map(_plain_spaces, lines))
    if any(_PUBLISH in line or "Starting Zigbee2MQTT" in line for line in copied):
        return lambda recording: _messages(recording, _zigbee2mqtt(recording))
    if any(map(_TASMOTA.match, copied)):
        return lambda recording: _messages(recording, _tasmota(recording), _tasmota_start(lines))
    if _is_subscriber_log(lines):
        return lambda recording: _messages(recording, _subscriber(recording))
    return None


def _is_subscriber_log(lines: Sequence[str]) -> bool:
    matches = []
    for line in lines:
        if not _CHATTER.match(line):
            matches.append(_LINE.fullmatch(line.rstrip()))
    if not matches:
        return False
    # A topic without a slash looks like a table's first column, but a table would have a header.
    if all(map(_has_name_and_reading, matches)):
        return True
    starts_as_log = _has_name_and_reading(matches[0]) or _has_topic_and_payload(matches[0])
    return starts_as_log and any(map(_has_topic_and_payload, matches))


def _has_name_and_reading(line: re.Match[str] | None) -> bool:
    if not line or not line["rest"]:
        return False
    return _is_name(line["first_word"]) and _is_reading(line["rest"])


def _has_topic_and_payload(line: re.Match[str] | None) -> bool:
    if not line or not line["rest"]:
        return False
    is_header = "date" in columns.words(line["first_word"])  # such as `Date/Time`
    return _is_topic(line["first_word"]) and not is_header


def _plain_spaces(line: str) -> str:
    """A log that was copied from a web page may have no-break spaces."""
    return line.replace("\N{NO-BREAK SPACE}", " ")


def is_message(document: Any) -> bool:
    return isinstance(document, dict) and {"topic", "payload"} <= document.keys()


def read_json_log(recording: RecordingFile, parsed: Iterable[tuple[int, Any]]) -> Iterator[Item]:
    """The lines of `mosquitto_sub -F %j` or `%J`."""
    return _messages(recording, _json_log(recording, parsed))


def _json_log(
    recording: RecordingFile, parsed: Iterable[tuple[int, Any]]
) -> Iterator[_LoggedMessage]:
    for number, line in parsed:
        if not is_message(line) or not isinstance(line["topic"], str):
            raise error_at(recording.path, number, "a message needs a topic and a payload")
        stamp = None
        time_key = columns.time_key(tuple(line))
        if time_key and line[time_key] is not None:
            stamp = str(line[time_key])
        payload = line["payload"]
        if payload is None:
            payload = ""
        elif not isinstance(payload, str):
            payload = msgspec.json.encode(payload).decode()
        entry = _LoggedMessage(number, stamp, line["topic"], payload, bool(line.get("retain")))
        if line.get("qos") == 0:
            entry.qos = 0
        yield entry


def _zigbee2mqtt(recording: RecordingFile) -> Iterator[_LoggedMessage]:
    for number, line in enumerate(recording.lines(), 1):
        start, _, publish = _plain_spaces(line).partition(_PUBLISH)
        topic, _, rest = publish.partition("', payload '")
        payload, closing_quote, _ = rest.rpartition("'")
        if closing_quote:
            stamp = _ANY_STAMP.search(start)
            yield _LoggedMessage(number, stamp[0] if stamp else None, topic, payload)
        elif publish:
            recording.note(f"skipped line {number}, which is cut off")


def _tasmota(recording: RecordingFile) -> Iterator[_LoggedMessage]:
    """Its console gives only the time of day, but most payloads have the date."""
    last_time_of_day = ""
    for number, line in enumerate(recording.lines(), 1):
        published = _TASMOTA.match(_plain_spaces(line))
        if not published:
            continue
        stamp, topic, payload = published.groups()
        dated = _TASMOTA_DATE.search(payload)
        if dated:
            stamp = dated[1]
        elif stamp and stamp.startswith("00:00:"):
            is_near_midnight = last_time_of_day.startswith(("23:", "00:00"))
            if not is_near_midnight:
                stamp = None  # it has restarted, and does not know the time yet
        if stamp:
            _, _, last_time_of_day = stamp.rpartition("T")
        # "(retained)" asks the broker to retain it. The message itself is new.
        yield _LoggedMessage(number, stamp, topic, payload.rstrip().removesuffix(" (retained)"))


def _tasmota_start(lines: Sequence[str]) -> float:
    """A time somewhat before the first line's."""
    dated = _TASMOTA_DATE.search("".join(lines))
    if not dated:
        return 0.0
    return times.unambiguous_epoch(dated[1]) - times.DAY / 2


def _subscriber(recording: RecordingFile) -> Iterator[_LoggedMessage]:
    """The lines of `mosquitto_sub -v`. One that starts with no topic continues a payload."""
    entry = None
    for number, line in enumerate(recording.lines(), 1):
        if not line.strip() or _CHATTER.match(line):
            continue
        parts = _LINE.fullmatch(line.rstrip())
        if parts and _starts_a_message(parts):
            if entry:
                yield entry
            topic, payload = _split(parts["first_word"] + (parts["rest"] or ""))
            entry = _LoggedMessage(number, parts["stamp"], topic, payload)
        elif entry and len(entry.payload) <= MAX_PAYLOAD_BYTES:
            entry.payload += "\n" + line.rstrip("\n")
    if entry:
        yield entry


def _starts_a_message(line: re.Match[str]) -> bool:
    if line["stamp"] or _is_topic(line["first_word"]):
        return True
    return _is_name(line["first_word"]) and bool(line["rest"])


def _split(text: str) -> tuple[str, str]:
    """A topic runs up to a tab or a JSON object, or over words that are followed by a reading."""
    before_json = "{" in text and _BEFORE_JSON.fullmatch(text)
    if "\t" in text:
        topic, _, payload = text.partition("\t")
    elif before_json:
        topic, payload = before_json.groups()
    else:
        topic, _, payload = text.partition(" ")
        words, _, last_word = payload.rpartition(" ")
        if _is_name(words) and ("/" in words or _is_reading(last_word)):
            topic = f"{topic} {words}"
            payload = last_word
    if payload == "(null)":  # as mosquitto_sub prints an empty payload
        return topic, ""
    return topic, payload.strip()


def _is_name(text: str) -> bool:
    return text[:1].isalpha() and kind_of(text.split()[0]) is Kind.TEXT


@lru_cache(1024)
def _is_topic(text: str) -> bool:
    if "/" not in text or text.lower().endswith(IMAGE_SUFFIXES):
        return False
    return any(map(str.isalpha, text)) and kind_of(text) is Kind.TEXT


def _is_reading(text: str) -> bool:
    word = text.strip().lower()
    if word[:1] == "{" or word in (*ONLINE, "offline"):
        return True
    return len(word.split()) == 1 and kind_of(word) in (Kind.NUMBER, Kind.FLAG, Kind.EMPTY)


def _messages(
    recording: RecordingFile, entries: Iterable[_LoggedMessage], time: float = 0.0
) -> Iterator[Item]:
    """`time` is some hours before the first message, if its date is known from elsewhere."""
    entries = iter(entries)
    first_entries = list(islice(entries, _FIRST_ENTRIES))
    first = next((entry for entry in first_entries if entry.stamp), None)
    entries = chain(first_entries, entries)
    if first is None:
        yield from _a_step_apart(recording, entries)
        return
    start = _time_of(first, recording, time)
    time = start
    clock = 0.0
    for entry in entries:
        time = _time_of(entry, recording, time)
        if time - start < clock - _JITTER:
            recording.note("its times go back, so some messages count as coming all at once")
        clock = max(clock, time - start)
        yield entry.message(time, clock)
    yield Time(time, clock)


def _a_step_apart(recording: RecordingFile, entries: Iterable[_LoggedMessage]) -> Iterator[Item]:
    counts = Counter[str]()
    clock = 0.0
    for entry in entries:
        clock = max(clock, counts[entry.topic] * UNTIMED_STEP)
        counts[entry.topic] += 1
        yield entry.message(clock, clock)
    if counts:
        recording.note(
            "the log has no times, so each topic's messages were put a second apart; "
            "mosquitto_sub -F '%I %t %p' writes times"
        )
        yield Time(clock + UNTIMED_STEP, clock + UNTIMED_STEP)


def _time_of(entry: _LoggedMessage, recording: RecordingFile, previous: float) -> float:
    if not entry.stamp:
        return previous
    try:
        seconds = _seconds(entry.stamp, recording, previous)
        return times.second_time_round(seconds, previous)
    except InputError as error:
        raise error_at(recording.path, entry.line, error) from None


def _seconds(stamp: str, recording: RecordingFile, previous: float) -> float:
    # Mosquitto 2.0 writes both a Z and the offset of its local time.
    stamp = stamp.replace("Z+", "+").replace("Z-", "-")
    seconds = times.from_iso(stamp)
    if seconds is not None:
        return seconds
    if _COUNT.fullmatch(stamp):
        return times.checked(times.from_count(float(stamp)))
    yearless = _YEARLESS.fullmatch(stamp)
    if yearless:
        return times.guess_year(recording.path.stat().st_mtime, *yearless.groups())
    if times.has_date(stamp):
        return times.unambiguous_epoch(stamp)
    time_of_day = times.epoch(stamp.replace("-", ":", 2))
    return times.next_at(time_of_day, max(previous - _MOST_SET_BACK, 0))
