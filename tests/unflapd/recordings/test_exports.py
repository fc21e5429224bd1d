"""Files that other programs write: logs of MQTT traffic, databases' exports, detectors' tables."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from tests.unflapd.recordings.reading import read, recording
from unflap import InputError
from unflapd.payloads.messages import Message
from unflapd.recordings.capture import capture_line, opening_line

FILES = Path(__file__).parent / "files"
NINE = datetime(2027, 1, 4, 9).timestamp()
NINE_UTC = datetime(2027, 1, 4, 9, tzinfo=UTC).timestamp()
HISTORY = """\
entity_id,state,last_changed
binary_sensor.shed,unavailable,2027-01-04T09:00:00.000Z
binary_sensor.shed,on,2027-01-04T10:00:00.000Z
cover.garage,open,2027-01-04T09:00:00.000Z
cover.garage,closed,2027-01-04T09:01:00.000Z
cover.garage,open,2027-01-04T09:02:00.000Z
sensor.washer,1,2027-01-04T09:00:00.000Z
sensor.washer,412.5,2027-01-04T09:00:10.000Z
"""


def messages(path, **options):
    return [item for item in recording(path, **options) if isinstance(item, Message)]


def heard(path):
    return [(each.topic, each.payload.decode(), each.clock) for each in messages(path)]


def test_a_log_without_times_keeps_every_line_and_its_topics_apart():
    assert [each[1] for each in heard(FILES / "one-topic.log")].count("OFF") == 6
    pairs = [[("shed/power", "0", second), ("yard/power", "1", second)] for second in range(4)]
    assert heard(FILES / "two-topics.log") == [each for pair in pairs for each in pair]


@pytest.mark.parametrize(
    "line",
    [
        "2027-01-04T09:00:0{s}+0100 {topic} {payload}",
        "179905320{s}.250000000 {topic} {payload}",
        "[2027-01-04 09:00:0{s}] {topic} {payload}",
        "09:00:0{s}\t{topic}\t{payload}",
        "Jan  4 09:00:0{s} {topic} {payload}",
        "[2027-01-04 09:00:0{s}] \x1b[32minfo\x1b[39m: \tz2m:mqtt: "
        "MQTT publish: topic '{topic}', payload '{payload}'\n[2027-01-04 09:00:09] info: z2m: x",
        "Zigbee2MQTT:info  2027-01-04 09:00:0{s}: "
        "MQTT publish: topic '{topic}', payload '{payload}'",
        '{{"tst":"2027-01-04T09:00:0{s}.000000Z+0100","topic":"{topic}","payload":{quoted}}}',
    ],
)
def test_a_log_with_times_is_read_as_messages(saved, line):
    sent = [
        ("z2m/Living room", '{"occupancy": true}', 0),
        ("z2m/Living room/availability", "online", 2),
        ("power", "21.5", 3),
        ("tele/plug/STATUS", "Connection lost", 7),
    ]
    lines = [line.format(topic=t, payload=p, quoted=json.dumps(p), s=s) for t, p, s in sent]
    assert heard(saved("\ufeff" + "\r\n".join(lines), "traffic.log")) == sent


def test_a_logged_payload_may_be_empty_or_span_lines(saved):
    log = saved("Client a sending CONNECT\na/grid 1,2\n3,4\na/gone (null)\na/old room ON\n")
    assert heard(log) == [("a/grid", "1,2\n3,4", 0), ("a/gone", "", 0), ("a/old room", "ON", 0)]
    assert heard(saved("hall ON\nyard 2\n")) == [("hall", "ON", 0), ("yard", "2", 0)]


def test_a_log_runs_past_midnight_and_its_clock_never_goes_back(saved):
    log = saved("23:59:59 a/b 1\n00:00:01 a/b 0\n00:00:00 a/b 1\n")
    assert [each.clock for each in messages(log)] == [0, 2, 2]
    list(backwards := recording(saved("09:05:00 a/b 1\n09:00:00 a/b 0\n")))
    assert "its times go back" in backwards.notes[0]


def test_a_long_line_that_only_looks_like_publishes_is_refused(saved):
    with pytest.raises(InputError, match="no frames"):
        messages(saved("MQTT publish: topic '" * 50_000))


def test_a_table_with_a_topic_column_has_a_region_for_each(saved):
    got = read(saved("topic,payload\nshed/power,0\nyard/power,5\n"))
    assert got.regions == ["shed_power", "yard_power"]


def test_influxdb_series_become_regions(saved):
    text = (FILES / "influx.csv").read_text()
    got = read(FILES / "influx.csv")
    assert got.values.tolist()[:5] == [0, 0, 400, 400, 0]
    assert got.times[:2] == [NINE_UTC, NINE_UTC + 10]
    both = read(saved(text + "\n" + text.replace(",power,", ",voltage,")))
    assert both.regions == [f"plug-{field}" for field in ("power", "voltage") for _ in got.values]


def test_a_detectors_label_is_its_class(saved):
    got = read(FILES / "detections.csv")
    assert (got.regions, got.labels, got.values.tolist()) == (["person"] * 4, [], [0.9] * 4)
    boxed = saved("camera,label,score,xmin\ndoor,person,0.9,10\ndoor,car,0.7,40\n")
    assert (read(boxed).regions, read(boxed).columns) == (["door-person", "door-car"], ("score",))
    lines = saved('{"label": "car", "confidence": 0.7}\n', "a.jsonl")
    assert read(lines, field="confidence").regions == ["car"]


def test_true_labels_beside_a_confidence_stay_labels(saved):
    assert read(saved("confidence,label\n0.1,idle\n0.9,busy\n")).labels == ["idle", "busy"]
    assert read(FILES / "detections.csv", label="label").labels == ["person"] * 4


def test_a_time_with_dashes_is_read_and_one_that_cannot_be_is_named(saved):
    assert read(FILES / "dashed-time.csv").times == [NINE, NINE + 1, NINE + 2]
    assert "ignored times like 'noon'" in read(saved("time,score\nnoon,0.5\n")).notes


def test_spellings_of_a_region_are_one_in_json_lines():
    assert read(FILES / "region-spelling.jsonl").regions == ["Shed"] * 3


def test_a_home_assistant_export_has_each_entity_with_its_times(saved):
    [shed] = read(FILES / "home-assistant-history.csv").chunks
    assert (shed.frames.values.tolist(), shed.frames.on_off) == ([0, 1, 0], True)
    assert shed.times[1] == NINE_UTC - 3600

    got = read(saved(HISTORY))
    assert [(each.region, each.frames.on_off) for each in got.chunks] == [
        ("binary_sensor.shed", True),
        ("sensor.washer", False),
    ]
    assert_array_equal(got.values, [nan, 1, 1, 412.5])
    assert "skipped the states of cover.garage" in got.notes


def test_states_that_are_words_are_read_by_on_or_as_classes(saved):
    path = saved("".join(line for line in HISTORY.splitlines(True) if "sensor" not in line))
    assert read(path, model="score", on=("open",)).values.tolist() == [1, 0, 1]
    classes = {"model": "classes", "labels": ("closed", "open")}
    assert read(path, **classes).values.tolist() == [[0, 1], [1, 0], [0, 1]]
    assert read(saved("open,x,closed\n0.9,5,0.1\n"), **classes).values.tolist() == [[0.1, 0.9]]
    with pytest.raises(InputError, match="list those that mean on"):
        read(saved("time,door\n2027-01-04 09:00:00,open\n"))


@pytest.mark.parametrize(
    "ts",
    [
        NINE_UTC + np.arange(2),
        (NINE_UTC + np.arange(2)).astype(int) * 1000,
        (NINE_UTC + np.arange(2)).astype(int) * 10**9,
        np.datetime64("2027-01-04T09:00:00.000") + np.arange(2) * 1000,
    ],
)
def test_an_arrays_times_may_be_in_any_unit(tmp_path, ts):
    np.savez(tmp_path / "a.npz", frames=np.zeros(2), ts=ts)
    assert read(tmp_path / "a.npz").times == pytest.approx([NINE_UTC, NINE_UTC + 1], abs=1e-3)


def test_a_time_beyond_any_calendar_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", frames=np.zeros(1), ts=[1e30])
    with pytest.raises(InputError, match="is not a time"):
        read(tmp_path / "a.npz")


def test_columns_pick_keys_from_a_captures_payloads(saved):
    lines = [Message("a", b'{"co2": 700, "lux": 3}', 1, 1), Message("a/up", b"{bad", 1, 1)]
    path = saved(opening_line(0) + b"".join(map(capture_line, lines)), "c.jsonl")
    first, second = messages(path, columns=("lux", "co2"))
    assert (json.loads(first.payload)["values"], second.payload) == ([3, 700], b"{bad")


@pytest.mark.parametrize("charset", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_the_user_and_never_guessed(saved, charset):
    path = saved("region,score\nKüche,0.5\n".encode(charset))
    with pytest.raises(InputError, match=r"not UTF-8 text \(near b.*--encoding"):
        read(path)
    assert read(path, charset=charset).regions == ["Küche"]
    with pytest.raises(InputError, match="not a text encoding"):
        read(path, charset="klingon")


def test_a_capture_keeps_qos_and_waited_and_is_always_utf8(saved):
    message = Message("tür", b"ON", 1, 1, qos=0, waited=4.5)
    assert messages(saved(opening_line(0) + capture_line(message)), charset="cp1252") == [message]
