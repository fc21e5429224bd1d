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
from itertools import chain, islice
from typing import Any

import msgspec

from unflap import InputError
from unflapd.config.limits import MAX_PAYLOAD_BYTES
from unflapd.payloads.messages import Message, Time
from unflapd.payloads.words import ONLINE
from unflapd.recordings import columns, times
from unflapd.recordings.cells import Kind, kind_of
from unflapd.recordings.files import RecordingFile, error_at
from unflapd.recordings.items import Item

UNTIMED_STEP = 1.0  # seconds between a topic's messages, in a log without times
_JITTER = 1.0
_TIME_KEYS = ("tst", *columns.TIME_KEYS)
_FIRST_ENTRIES = 20  # a device that has just started logs some without a time
_MOST_SET_BACK = 2 * 3600  # a time of day that goes back further is on the next day

_STAMP = (
    r"\d{10,19}(?:\.\d+)?"
    r"|(?:\d{1,4}[-/.]\d\d?[-/.]\d{2,4},?[T _]|[A-Z][a-z]{2} +\d\d? )?"
    r"\d\d?[-:]\d\d[-:]\d\d(?:[.,]\d+)?(?: [AP]M)?Z?(?: ?[-+]\d\d:?\d\d)?"
)
_LINE = re.compile(rf"(?:\[?({_STAMP})\]?:?[ \t]+(?:[-:|] )?)?([^\s,;\"\[{{]+)([ \t].*)?")
_PUBLISH = "MQTT publish: topic '"
_TASMOTA = re.compile(rf"\s*(?:({_STAMP})\S* )?(?:MQT|RSL): (\S.{{0,200}}?) = (.*)")
_TASMOTA_DATE = re.compile(r'"Time":"(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d)')
_CHATTER = re.compile(r"#|Client \S+ (sending|received) |Subscribed \(mid")
_YEARLESS = re.compile(r"([A-Z][a-z]{2}) +(\d\d?) (.*)")  # as `ts` and syslog write it


@dataclass
class _Entry:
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
    found = [_LINE.fullmatch(line.rstrip()) for line in lines if not _CHATTER.match(line)]
    if not found or not found[0]:
        return None
    topics = [
        bool(line and line[3] and _is_topic(line[2]) and not _is_header(line[2])) for line in found
    ]
    # Topics of one level look like a table's first column, but a table would have a header.
    pairs = [bool(each and _is_name(each[2]) and _is_reading(each[3] or "x")) for each in found]
    if all(pairs) or (any(topics) and (pairs[0] or topics[0])):
        return lambda recording: _messages(recording, _subscriber(recording))
    return None


def _plain_spaces(line: str) -> str:
    """A log that was copied from a web page may have no-break spaces."""
    return line.replace("\N{NO-BREAK SPACE}", " ")


def _is_header(word: str) -> bool:
    """Such as `Date/Time`."""
    return "date" in columns.words(word)


def is_message(document: Any) -> bool:
    return isinstance(document, dict) and {"topic", "payload"} <= document.keys()


def read_json_log(recording: RecordingFile, parsed: Iterable[tuple[int, Any]]) -> Iterator[Item]:
    """The lines of `mosquitto_sub -F %j` or `%J`."""

    def entry(number: int, line: Any) -> _Entry:
        if not is_message(line) or not isinstance(line["topic"], str):
            raise error_at(recording.path, number, "a message needs a topic and a payload")
        folded = {key.lower(): value for key, value in line.items()}
        stamp = next((str(folded[key]) for key in _TIME_KEYS if folded.get(key) is not None), None)
        payload = "" if line["payload"] is None else line["payload"]
        text = payload if isinstance(payload, str) else msgspec.json.encode(payload).decode()
        retained, qos = bool(line.get("retain")), int(line.get("qos") != 0)
        return _Entry(number, stamp, line["topic"], text, retained, qos)

    return _messages(recording, (entry(*each) for each in parsed))


def _zigbee2mqtt(recording: RecordingFile) -> Iterator[_Entry]:
    for number, line in enumerate(recording.lines(), 1):
        start, _, publish = _plain_spaces(line).partition(_PUBLISH)
        topic, found, rest = publish.partition("', payload '")
        payload, closed, _ = rest.rpartition("'")
        if found and closed:
            stamp = re.search(_STAMP, start)
            yield _Entry(number, stamp and stamp[0], topic, payload)
        elif publish:
            recording.note(f"skipped line {number}, which is cut off")


def _tasmota(recording: RecordingFile) -> Iterator[_Entry]:
    """Its console gives only the time of day, but most payloads have the date."""
    last_stamp = ""
    for number, line in enumerate(recording.lines(), 1):
        if published := _TASMOTA.match(_plain_spaces(line)):
            stamp, topic, payload = published.groups()
            if dated := _TASMOTA_DATE.search(payload):
                stamp = dated[1]
            elif stamp and stamp.startswith("00:00:") and not re.match("23:|00:00", last_stamp):
                stamp = None  # it has restarted, and does not know the time yet
            last_stamp = (stamp or last_stamp).rpartition("T")[2]
            # The mark asks the broker to retain it. The message itself is new.
            yield _Entry(number, stamp, topic, payload.rstrip().removesuffix(" (retained)"))


def _tasmota_start(lines: Sequence[str]) -> float:
    """A time somewhat before the first line's."""
    dated = _TASMOTA_DATE.search("".join(lines))
    return times.epoch(dated[1], True) - times.DAY / 2 if dated else 0.0


def _subscriber(recording: RecordingFile) -> Iterator[_Entry]:
    """The lines of `mosquitto_sub -v`. One that starts with no topic continues a payload."""
    entry = None
    for number, line in enumerate(recording.lines(), 1):
        if not line.strip() or _CHATTER.match(line):
            continue
        found = _LINE.fullmatch(line.rstrip())
        if found and (found[1] or _is_topic(found[2]) or (_is_name(found[2]) and found[3])):
            if entry:
                yield entry
            entry = _Entry(number, found[1], *_split(found[2] + (found[3] or "")))
        elif entry and len(entry.payload) <= MAX_PAYLOAD_BYTES:
            entry.payload += "\n" + line.rstrip("\n")
    if entry:
        yield entry


def _split(text: str) -> tuple[str, str]:
    """A topic runs up to a tab or a JSON object, or over words that are followed by a reading."""
    if "\t" in text:
        topic, _, payload = text.partition("\t")
    elif found := re.fullmatch(r'([^"{\[]+?) (\{.*)', text):
        topic, payload = found.groups()
    else:
        topic, _, payload = text.partition(" ")
        words, _, last = payload.rpartition(" ")
        if _is_name(words) and ("/" in words or _is_reading(last)):
            topic, payload = f"{topic} {words}", last
    return topic, "" if payload == "(null)" else payload.strip()


def _is_name(text: str) -> bool:
    return text[:1].isalpha() and kind_of(text.split()[0]) is Kind.TEXT


def _is_topic(text: str) -> bool:
    is_file = text.lower().endswith((".png", ".jpg", ".jpeg"))
    return (
        "/" in text and not is_file and any(map(str.isalpha, text)) and kind_of(text) is Kind.TEXT
    )


def _is_reading(text: str) -> bool:
    word = text.strip().lower()
    if word[:1] == "{" or word in (*ONLINE, "offline"):
        return True
    return len(word.split()) == 1 and kind_of(word) in (Kind.NUMBER, Kind.FLAG, Kind.EMPTY)


def _messages(
    recording: RecordingFile, entries: Iterable[_Entry], time: float = 0.0
) -> Iterator[Item]:
    """`time` is some hours before the first message, if its date is known from elsewhere."""
    entries = iter(entries)
    first_entries = list(islice(entries, _FIRST_ENTRIES))
    first = next((entry for entry in first_entries if entry.stamp), None)
    entries = chain(first_entries, entries)
    if first is None:
        yield from _a_step_apart(recording, entries)
        return
    start = time = _time_of(first, recording, time)
    clock = 0.0
    for entry in entries:
        time = _time_of(entry, recording, time)
        if time - start < clock - _JITTER:
            recording.note("its times go back, so some messages count as coming all at once")
        clock = max(clock, time - start)
        yield entry.message(time, clock)
    yield Time(time, clock)


def _a_step_apart(recording: RecordingFile, entries: Iterable[_Entry]) -> Iterator[Item]:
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


def _time_of(entry: _Entry, recording: RecordingFile, previous: float) -> float:
    if not entry.stamp:
        return previous
    try:
        return times.second_time_round(_seconds(entry.stamp, recording, previous), previous)
    except InputError as error:
        raise error_at(recording.path, entry.line, error) from None


def _seconds(stamp: str, recording: RecordingFile, previous: float) -> float:
    if re.fullmatch(r"\d+(\.\d+)?", stamp):
        return times.checked(times.from_count(float(stamp)))
    if yearless := _YEARLESS.fullmatch(stamp):
        return times.before(recording.path.stat().st_mtime, *yearless.groups())
    if not times.has_date(stamp):
        seconds = times.epoch(stamp.replace("-", ":", 2), True)
        return times.next_at(seconds, max(previous - _MOST_SET_BACK, 0))
    # Mosquitto 2.0 writes both a Z and the offset of its local time.
    stamp = re.sub(r"Z(?=[-+])", "", stamp)
    if times.is_ambiguous(stamp):
        raise InputError(f"{stamp} could be day/month or month/day; write it like 2024-01-31")
    return times.epoch(stamp, times.day_comes_first([stamp]) is not False)
