import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from numpy import nan

from tests.unflapd.payloads.test_forms import assert_reads, read
from unflap import InputError
from unflapd.config import Source
from unflapd.payloads import Reader, says_online
from unflapd.payloads.messages import Mark, Refusal

SCORE = {"model": "score"}
GARAGE = {"model": "classes", "labels": ("closed", "open", "none")}
PERSON = "max(detections[?name=='person'].confidence)"


def reading(payload, **settings):
    return Reader(Source(**SCORE | settings), ()).read(payload.encode())


def refusal(payload, **settings):
    with pytest.raises(Refusal) as caught:
        reading(payload, **settings)
    return caught.value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((value, 1) for value in ("move", " MOVE", "Presence", 2, 2.0, ["car", "move"])),
        *((value, 0) for value in ("none", "None", "still", "ON", True, 1, [], ["car"])),
        *((value, nan) for value in ("unknown", "Unavailable", "", None)),
    ],
)
def test_on_names_the_words_that_are_on_and_every_other_is_off(value, expected):
    on = ("move", "presence", "2")
    for frames in (
        reading(json.dumps({"state": value}), on=on, field="state"),
        reading(json.dumps(value), on=on),
    ):
        assert_reads(frames, [expected])
        assert frames.on_off == (expected is not nan)


def test_on_reads_a_bare_word_and_a_boolean():
    assert_reads(reading("Open\n", on=("open",)), [1])
    assert_reads(reading('{"contact": false}', on=("false",), field="contact"), [1])


@pytest.mark.parametrize("word", ["move", "open", "not_home", "Geöffnet"])
def test_an_unknown_word_is_refused_with_advice_about_on_and_classes(word):
    reason = str(refusal(word))
    assert "`on`" in reason
    assert "classes" in reason
    assert "raw bytes" not in reason


def test_select_picks_from_a_list_of_detections():
    found = [{"name": "car", "confidence": 0.9}, {"name": "person", "confidence": 0.8}]
    frames = reading(json.dumps({"detections": found, "seq": 4, "end": "x"}), select=PERSON)
    assert_reads(frames, [0.8])
    assert frames.marks == [Mark(seq=4)]
    assert_reads(reading('{"detections": []}', select=PERSON + " || `0`"), [0])
    assert_reads(reading("unavailable", select=PERSON), [nan])
    assert reading('[{"n": 3}]', select="[0].n > `2`").on_off


@pytest.mark.parametrize(
    ("payload", "settings"),
    [
        ('{"voltage": 231}', {"field": "apower"}),
        ('{"detections": []}', {"select": PERSON}),
        ('{"battery": 90}', {"select": PERSON}),
        ('{"battery": 90}', {"field": "state", "on": ("open",)}),
        ('{"battery": 90}', GARAGE),
    ],
)
def test_a_message_without_the_reading_is_refused_as_such(payload, settings):
    assert refusal(payload, **settings).kind == "field"


@pytest.mark.parametrize("select", ["max(a)", "a[0] < a[1]", "a[::0]"])
def test_an_expression_that_fails_on_a_message_refuses_it(select):
    assert refusal('{"a": [1, "x"]}', select=select).kind == "select"


@pytest.mark.parametrize("select", ["a[", "a ||", "maximum(a)", "a | max(b, c)", "(" * 5000])
def test_a_bad_expression_fails_before_any_message(select):
    with pytest.raises(InputError, match="not valid JMESPath"):
        Reader(Source(select=select))


def test_jmespath_is_imported_only_when_it_is_used():
    code = "import sys, unflapd.payloads; sys.exit('jmespath' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ("OPEN", [0, 1, 0]),
        ("none", [0, 0, 1]),
        ("unavailable", [nan, nan, nan]),
        ("[0.7, 0.2, 0.1]", [0.7, 0.2, 0.1]),
        ("0.7,0.2,0.1", [0.7, 0.2, 0.1]),
        ('{"values": [0.7, 0.2, 0.1]}', [0.7, 0.2, 0.1]),
        ('{"Open": 0.2, "closed": 0.7, "battery": 90}', [0.7, 0.2, nan]),
    ],
)
def test_classes_give_a_number_for_each_label(payload, expected):
    frames = reading(payload, **GARAGE)
    assert_reads(frames, [expected])
    assert frames.on_off == (payload in ("OPEN", "none"))


def test_classes_may_be_numbered_or_differ_only_in_case():
    assert_reads(reading('{"n": 1}', model="classes", labels=("0", "1"), field="n"), [[0, 1]])
    assert_reads(reading("A", model="classes", labels=("a", "A")), [[0, 1]])


def test_classes_refuse_another_word_or_another_count():
    assert "not one of labels" in str(refusal("stuck", **GARAGE))
    assert refusal("[0.5, 0.5]", **GARAGE).kind == "shape"


def test_a_topic_for_each_label_carries_one_number():
    settings = GARAGE | {"topic": "ble/{region}/{label}", "field": "distance"}
    assert_reads(reading('{"distance": 2.5}', **settings), [2.5])


def test_a_field_keeps_valid_range_and_marks():
    frames = read('{"a": {"b": 9000}, "ts": 5}', (), field="a.b", valid_range=(0, 3000))
    assert_reads(frames, [nan])
    assert frames.marks == [Mark(ts=5)]


@pytest.mark.parametrize("payload", ["online", "Online\n", '"ON"', "1", '{"state": "online"}'])
def test_online_and_its_kin(payload):
    assert says_online(payload.encode())


def test_a_zwave_node_is_online_by_its_value_even_while_it_sleeps():
    assert says_online(b'{"time": 1, "value": true, "status": "Asleep", "nodeId": 5}')
    assert not says_online(b'{"time": 1, "value": false, "status": "Dead", "nodeId": 5}')


@pytest.mark.parametrize("payload", ["Offline", "stopped", "lost", "0", '{"state": false}'])
def test_any_other_word_is_offline(payload):
    assert not says_online(payload.encode())


@pytest.mark.parametrize("payload", [b"", b'{"battery": 90}', b"\x01\x02", b"[" * 5000])
def test_availability_that_is_no_word_is_refused(payload):
    with pytest.raises(Refusal, match="expected online or offline"):
        says_online(payload)


def test_the_examples_in_the_manual_read_as_it_says():
    page = (Path(__file__).parents[3] / "docs/payloads.md").read_text()
    rows = page.split("| The device sends | Settings |\n|---|---|\n")[1].split("\n\n")[0]
    found = []
    for row in rows.splitlines():
        payload, *settings = (text for _, text in re.findall(r"(`+)(.+?)\1", row))
        table = tomllib.loads("\n".join(settings).replace("\\|", "|"))
        found.append(reading(payload, **table).values[0].tolist())
    assert found == [412, 1, 0.8, [0, 1, 0]]
