"""From a file as it was saved to its alerts, through the command."""

import gzip
import json
from pathlib import Path

import pytest

from tests.unflapd.entry_point import unflap
from unflapd.payloads.messages import Message
from unflapd.recordings.capture import capture_line, opening_line

FILES = Path(__file__).parent / "files"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch, in_amsterdam):
    monkeypatch.chdir(tmp_path)


def onsets(path, options=""):
    """Each region's, in UTC."""
    figures = unflap(f"replay --json --published out.jsonl {options}", path).json()
    times = {region: [] for region in figures["regions"]}
    for line in map(json.loads, Path("out.jsonl").read_text().splitlines()):
        if line["topic"].endswith("/alert") and line["payload"]["state"] == "active":
            times[line["payload"]["region"]].append(line["payload"]["time"][11:16])
    return times


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "home-assistant-thermostat.csv",
            "",
            {"binary_sensor.hall_motion": ["08:10", "08:40"], "climate.hall": []},
        ),
        ("influx-1.csv", "--set threshold=10", {"W-washer": ["08:10"], "W-dryer": []}),
        ("thingspeak-feeds.csv", "", {"thingspeak-feeds": ["07:01"]}),
        ("utc-in-header.csv", "--columns 2 --set threshold=100", {"utc-in-header": ["09:10"]}),
        ("openhab-events.log", "", {"Hall_Motion": ["08:01", "08:10"]}),
        ("tasmota-console.log", "--set field=ENERGY.Power", {"tele_plug_SENSOR": ["08:05"]}),
        (
            "inverter-units-row.csv",
            "--columns Power --set threshold=100",
            {"inverter-units-row": ["03:05"]},
        ),
        ("seconds-no-header.csv", "--columns 2 --time 1", {"seconds-no-header": ["00:10"]}),
        ("region-with-hash.csv", "", {"Plug _2": ["07:01"]}),
    ],
)
def test_an_ordinary_file_gives_its_alerts(name, options, expected):
    assert onsets(FILES / name, f"--set off_after=2m {options}") == expected


def test_a_span_with_an_empty_label_is_active():
    spans = FILES / "intervals-empty-label.csv"
    table = FILES / "intervals-empty-label.table.csv"
    for threshold, is_found in (10.5, True), (9000, False):
        options = f"--set threshold={threshold} --set off_after=2m"
        figures = unflap(f"replay --json {options} --intervals", spans, table).json()
        assert figures["online"]["event_f1"] == is_found


def test_a_source_that_counts_seconds_asks_for_the_times_or_says_that_there_are_none():
    ran = unflap("replay --model cycle --columns 2", FILES / "seconds-no-header.csv")
    assert ran.status == 2
    assert "give --time 1 for seconds" in ran.err
    Path("a.csv").write_text("watts\n0\n900\n0\n")
    assert "found no times" in unflap("replay a.csv --model cycle").err
    assert "found no times" not in unflap("replay a.csv --model score").err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ts,a,b\n1800000000,1.5,2.5\n", "any of a, b; choose one with --columns"),
        ("ts,a\n1800000000,1.5\n1800000001,oops\n1800000002,1\n", "'oops' is not a plain number"),
        ("ts,door\n1800000000,open\n", "list those that mean on"),
        ('{"watts": 5}\n', "set field"),
        ('{"values": [1, 2]}\n', "found 2 values"),
        ('a/b {"watts": 5}\n', "set field"),
    ],
)
def test_no_refusal_blames_a_grid_that_nobody_chose(text, cause):
    Path("a.txt").write_text(text)
    ran = unflap("replay a.txt")
    assert ran.status == 2
    assert cause in ran.err
    assert "12x12" not in ran.err


@pytest.mark.parametrize("text", ["watts\n5\n", "a/b 5\n"])
def test_a_config_without_a_model_is_told_which_to_set(text):
    Path("a.txt").write_text(text)
    Path("c.toml").write_text('[[source]]\ntopic = "a/{region}"\n')
    assert 'set model = "score"' in unflap("replay a.txt --config c.toml").err


@pytest.mark.parametrize(
    "line", ["{time},{word}", "{time} home/door {word}", '{{"ts": {time}, "score": "{word}"}}']
)
def test_a_word_in_on_that_never_occurs_is_mentioned(line):
    words = enumerate(["closed", "Open", "closed"], 1_800_000_000)
    Path("a.txt").write_text("".join(line.format(time=t, word=word) + "\n" for t, word in words))
    ran = unflap('replay a.txt --set on=["open","ajar"]')
    assert ran.status == 0
    assert "'ajar', but no reading is that word" in ran.err
    assert "'open'" not in ran.err


DETECTIONS = [
    {"ts": 1_800_000_000 + 60 * minute, "camera": camera, "zone": zone, "score": score}
    for minute, camera, zone, score in [
        (0, "door", "porch", 0),
        (0, "door", "street", 1),
        (1, "roof", "porch", 1),
        (2, "door", "porch", 1),
        (3, "roof", "porch", 0),
        (9, "door", "porch", 0),
    ]
]


def save_detections(name):
    if name.endswith(".csv"):
        lines = [",".join(DETECTIONS[0]), *(",".join(map(str, row.values())) for row in DETECTIONS)]
    else:
        lines = map(json.dumps, DETECTIONS)
    Path(name).write_text("\n".join(lines) + "\n")


def configure(region):
    other = '[[source]]\ntopic = "plugs/{plug}"\nmodel = "cycle"\n'
    cameras = f'topic = "cams/{{camera}}/{{zone}}"\nregion = "{region}"\nmodel = "score"\n'
    Path("c.toml").write_text(f'{other}[[source]]\n{cameras}off_after = "10s"\n')


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    ("region", "expected"),
    [
        (
            "{zone}-at-{camera}",
            {"porch-at-door": ["08:02"], "street-at-door": ["08:00"], "porch-at-roof": ["08:01"]},
        ),
        ("{zone}", {"porch": ["08:01"], "street": ["08:00"]}),  # each camera is an input
    ],
)
def test_columns_fill_the_named_levels_of_their_source(name, region, expected):
    save_detections(name)
    configure(region)
    assert onsets(name, "--config c.toml") == expected


def test_spans_name_their_regions_by_the_same_columns():
    save_detections("a.csv")
    configure("{zone}-at-{camera}")
    Path("spans.csv").write_text("start,end,zone,camera\n1m,3m,porch,roof\n")
    for options, right, wrong in [
        ("--config c.toml", "porch-at-roof", "porch-at-door"),
        ("--set off_after=10s", "roof-porch", "door-porch"),
    ]:
        regions = unflap(f"replay a.csv --intervals spans.csv --json {options}").json()["regions"]
        assert regions[right]["online"]["event_f1"] == 1
        assert regions[wrong]["online"]["event_f1"] == 0


def test_spans_name_their_regions_by_the_columns_of_by():
    rows = ["0,hall,0", "0,shed,0", "60,hall,1", "120,hall,0", "180,shed,0"]
    Path("a.csv").write_text("time_s,room,motion\n" + "\n".join(rows) + "\n")
    Path("spans.csv").write_text("start,end,room\n60,120,hall\n")
    options = "--by room --set off_after=10s --intervals spans.csv --json"
    figures = unflap(f"replay a.csv {options}").json()
    assert figures["truth"]["episodes"] == 1
    assert figures["missed"] == 0


def test_a_capture_may_be_compressed():
    sent = [Message("hall", word, 1.8e9 + at, at) for at, word in [(0, b"ON"), (9, b"OFF")]]
    capture = opening_line(1.8e9) + b"".join(map(capture_line, sent))
    Path("a.jsonl.gz").write_bytes(gzip.compress(capture))
    assert onsets("a.jsonl.gz") == {"hall": ["08:00"]}


def test_home_assistants_export_goes_to_the_sources_of_its_entities():
    Path("c.toml").write_text("""
[hass]
url = "http://localhost:8123"

[[source]]
entity = "binary_sensor.hall_motion"
region = "hall"
off_after = "2m"

[[source]]
entity = "climate.hall"
region = "heating"
field = "hvac_action"
on = ["heating", "cooling"]

[[source]]
entity = "sensor.washer"
model = "cycle"
""")
    export = FILES / "home-assistant-thermostat.csv"
    assert onsets(export, "--config c.toml") == {"hall": ["08:10", "08:40"], "heating": ["08:00"]}
    notes = unflap("replay --config c.toml", export).err
    assert "no states of sensor.washer" in notes
    assert "lists 'cooling'" in notes
    assert "lists 'heating'" not in notes
    other = unflap("replay --config c.toml", FILES / "home-assistant-history.csv")
    assert "none of the entities that the config reads" in other.err


def test_an_export_of_states_counts_seconds_whichever_entity_comes_first():
    header, *rows = (FILES / "home-assistant-history.csv").read_text().splitlines(True)
    Path("a.csv").write_text("".join([header, "sensor.power,0.2,2027-01-04T06:00:00Z\n", *rows]))
    assert onsets("a.csv") == {"sensor.power": [], "binary_sensor.shed": ["08:00"]}


MIXED = """\
entity_id,state,last_changed
binary_sensor.hall,on,2027-01-04T08:00:00Z
person.ann,home,2027-01-04T08:05:00Z
sensor.washer,900,2027-01-04T08:10:00Z
"""


def test_only_chooses_entities_or_topics():
    Path("a.csv").write_text(MIXED)
    assert onsets("a.csv", "--only *Washer") == {"sensor.washer": ["08:10"]}
    assert "person.ann" not in unflap("replay a.csv --only *washer").err
    assert "none of binary_sensor.hall, person.ann" in unflap("replay a.csv --only washer").err
    Path("a.log").write_text("1800000000 a/1 ON\n1800000000 b/1 ON\n1800000009 a/1 ON\n")
    assert onsets("a.log", "--only a/*") == {"a_1": ["08:00"]}


def configure_entities(*entities):
    sources = [f'[[source]]\nentity = "{entity}"\non_after = "5s"\n' for entity in entities]
    Path("c.toml").write_text('[hass]\nurl = "http://localhost:8123"\n' + "".join(sources))


def test_the_last_change_in_an_export_gets_its_alert():
    Path("a.csv").write_text(MIXED)
    configure_entities("sensor.washer")
    assert onsets("a.csv", "--config c.toml") == {"washer": ["08:10"]}


def test_only_chooses_among_the_entities_of_a_config():
    Path("a.csv").write_text(MIXED)
    configure_entities("binary_sensor.hall", "sensor.washer")
    assert onsets("a.csv", "--config c.toml --only binary*") == {"hall": ["08:00"]}
    assert "--only matches none" in unflap("replay a.csv --config c.toml --only x").err


def test_a_switch_that_on_leaves_out_is_mentioned():
    Path("a.csv").write_text(MIXED)
    assert "counts as off for binary_sensor.hall" in unflap('replay a.csv --set on=["home"]').err
    assert "counts as off" not in unflap('replay a.csv --set on=["on","home"]').err


def test_spans_ask_for_times_and_name_the_regions_that_they_miss():
    Path("a.csv").write_text("time,score\n0,0\n60,1\n120,0\n")
    Path("spans.csv").write_text("start,end,region\n0,90,hall\n")
    assert "give --time time" in unflap("replay a.csv --intervals spans.csv").err
    ran = unflap("replay a.csv --time time --intervals spans.csv")
    assert "it names hall, but the regions are a" in ran.err


def test_newest_first_runs_through_the_hour_that_comes_twice():
    rows = ["01:50,0", "02:10,1", "02:30,0", "02:50,0", "02:10,0", "02:20,1", "02:50,0", "03:10,0"]
    Path("a.csv").write_text("time,x\n" + "".join(f"2027-10-31 {row}\n" for row in rows[::-1]))
    assert onsets("a.csv", "--set off_after=1m") == {"a": ["00:10", "01:20"]}


def write_column(caption, name="a.csv"):
    rows = "2027-01-04T09:00Z,0\n2027-01-04T09:10Z,300\n2027-01-04T09:20Z,0\n"
    Path(name).write_text(f"time,{caption}\n{rows}")


@pytest.mark.parametrize(
    ("caption", "expected"),
    [("Power (W)", []), ("power_w", []), ("Power [kW]", ["09:10"]), ("phase_A", ["09:10"])],
)
def test_a_unit_in_the_header_is_converted_to_the_sources(caption, expected):
    write_column(caption)
    assert onsets("a.csv", "--set unit=kW --set threshold=1 --set off_after=1m") == {"a": expected}


@pytest.mark.parametrize(("caption", "unit"), [("Temperature (°F)", "°C"), ("Energy (kWh)", "W")])
def test_a_header_with_a_unit_that_cannot_be_converted_is_refused(caption, unit):
    write_column(caption)
    ran = unflap(f"replay a.csv --set unit={unit} --set threshold=8 --set off_after=1m")
    assert ran.status == 2
    assert f"column {caption}" in ran.err
    assert "cannot be converted" in ran.err


TWO_SOURCES = """
[[source]]
topic = "hall/motion"
region = "hall"
model = "score"
[[source]]
topic = "plug/watts"
region = "washer"
model = "cycle"
"""


@pytest.mark.parametrize(
    ("name", "topic"), [("Washer.csv", "plug/watts"), ("b.csv", "hall/motion")]
)
def test_a_table_says_which_source_it_went_to(name, topic):
    Path("c.toml").write_text(TWO_SOURCES)
    write_column("watts", name)
    assert f"the source {topic!r}" in unflap(f"replay {name} --config c.toml").err


def test_a_source_that_a_log_has_nothing_for_is_named():
    Path("c.toml").write_text(TWO_SOURCES)
    Path("a.log").write_text("1800000000 hall/motion ON\n1800000001 plug/wats 5\n")
    ran = unflap("replay a.log --config c.toml")
    assert ran.status == 0
    assert "has no message for plug/watts\n" in ran.err
