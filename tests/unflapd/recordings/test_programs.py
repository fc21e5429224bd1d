"""Each program's way of writing the same readings is read rightly, or refused with advice."""

import gzip
import json
from datetime import UTC, datetime

import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from tests.unflapd.recordings.reading import read, recording
from unflap import InputError
from unflapd.payloads.messages import Message

pytestmark = pytest.mark.usefixtures("in_amsterdam")

NINE = datetime(2027, 6, 3, 9, tzinfo=UTC).timestamp()  # 11:00 in Amsterdam
NANOS = [int(NINE + 60 * minute) * 10**9 for minute in range(2)]


def series(got):
    """Each region's readings, with their minutes after nine."""
    readings = {}
    for region, time, value in zip(got.regions, got.times, got.values.tolist(), strict=True):
        readings.setdefault(region, []).append((round((time - NINE) / 60), value))
    return readings


WASHER = [(0, 0), (1, 1200)]
DRYER = [(0, 5)]
EXPORTS = {
    "Home Assistant, with a humidifier and a water heater": (
        """\
entity_id,state,last_changed,action,current_humidity,humidity,current_temperature,operation_mode,temperature
humidifier.bath,on,2027-06-03T09:00:00.000Z,drying,70,50
water_heater.tank,eco,2027-06-03T09:00:00.000Z,,,,48,eco,55
sensor.washer,0,2027-06-03T09:00:00.000Z
sensor.washer,1200,2027-06-03T09:01:00.000Z
sensor.version,2027.6.1,2027-06-03T09:00:00.000Z
sensor.address,10.0.0.7,2027-06-03T09:00:00.000Z
person.ann,"Work, north",2027-06-03T09:00:00.000Z
""",
        {"humidifier.bath": [(0, 1)], "sensor.washer": WASHER},
    ),
    "Home Assistant, with states that are mostly dates": (
        "entity_id,state,last_changed\n"
        + "event.bell,2027-06-01T07:00:00.000+00:00,2027-06-01T07:00:00.000Z\n" * 3
        + "sensor.dryer,5,2027-06-03T09:00:00.000Z\n",
        {"sensor.dryer": DRYER},
    ),
    "Home Assistant's database": (
        f"entity_id|state|last_changed_ts|last_updated_ts\nsensor.washer|0|{NINE - 600}|{NINE}\n"
        f"sensor.washer|1200||{NINE + 60}\n",
        {"sensor.washer": WASHER},
    ),
    "InfluxDB 1, with several tags and a header for each series": (
        f"""\
name,tags,time,mean
W,"domain=sensor,room=back\\ yard",{NANOS[0]},0
W,"domain=sensor,room=back\\ yard",{NANOS[1]},1200
name,tags,time,mean
m/s,room=roof,{NANOS[0]},5
""",
        {"W-sensor-back yard": WASHER, "m_s-roof": DRYER},
    ),
    "InfluxDB 1, with tags as columns": (
        f"name,tags,time,domain,entity_id,value\nW,,{NANOS[0]},sensor,washer,0\n"
        f"W,,{NANOS[0]},sensor,dryer,5\nW,,{NANOS[1]},sensor,washer,1200\n",
        {"washer": WASHER, "dryer": DRYER},
    ),
    "InfluxDB 1's shell": (
        f"""\
name: W
tags: entity_id=washer
time                value
----                -----
{NANOS[0]} 0
{NANOS[1]} 1200

name: W
tags: entity_id=dryer
time                value
----                -----
{NANOS[0]} 5
""",
        {"W-washer": WASHER, "W-dryer": DRYER},
    ),
    "InfluxDB 2, without annotations and with a field of words": (
        """\
,result,table,_time,_value,_field,_measurement
,_result,0,2027-06-03T09:00:00Z,Dryer plug,friendly_name_str,W
,_result,1,2027-06-03T09:00:00Z,5,value,W
""",
        {"W-value": DRYER},
    ),
    "InfluxDB 2, pivoted": (
        """\
#group,false,false,false,true,true,false
,result,table,_time,_measurement,plug,power
,,0,2027-06-03T09:00:00Z,home,washer,0
,,0,2027-06-03T09:01:00Z,home,washer,1200
,,1,2027-06-03T09:00:00Z,home,dryer,5
""",
        {"home-washer": WASHER, "home-dryer": DRYER},
    ),
    "a meter with packed times and kilowatts": (
        "Zeit;Leistung [kW]\n20270603110000;0\n20270603110100;1,2\n",
        {"log": WASHER},
    ),
    "Grafana, formatted": (
        '"Time","Washer"\n2027-06-03 11:00:00,0 W\n2027-06-03 11:01:00,1.20 kW\n',
        {"log": WASHER},
    ),
    "Grafana, with series as rows": (
        'sep=;\nSeries;Time;Value\n"washer";"2027-06-03T11:00:00+02:00";0\n'
        '"washer";"2027-06-03T11:01:00+02:00";1200\n"dryer";"2027-06-03T11:00:00+02:00";5\n',
        {"washer": WASHER, "dryer": DRYER},
    ),
    "ThingSpeak": (
        "created_at,entry_id,field1\n2027-06-03 09:00:00 UTC,71,0\n"
        "2027-06-03 11:01:00 CEST,73,1200\n",
        {"log": WASHER},
    ),
    "Adafruit IO": (
        "id,value,feed_id,created_at,lat,lon,ele\n0EX1,0,2481,2027-06-03 09:00:00 UTC,,,\n"
        "0EX2,1200,2481,2027-06-03 09:01:00 UTC,,,\n",
        {"log": WASHER},
    ),
    "a logger with two rows below its header": (
        '"TOA5","Shed","CR1000","4711"\n"TIMESTAMP","RECORD","Fan"\n"TS","RN","1/min"\n"","","Avg"\n'
        '"2027-06-03 11:00:00",0,0\n"2027-06-03 11:01:00",1,1200\n',
        {"log": WASHER},
    ),
    "a logger that gives its format of dates": (
        ",Power\nMM/DD/YYYY hh:mm,[W]\n06/03/2027 11:00,0\n06/03/2027 11:01,1200\n",
        {"log": WASHER},
    ),
    "numbered senders": (
        f"ts,sensor_id,value\n{NINE},1,0\n{NINE},2,5\n{NINE + 60},1,1200\n",
        {"1": WASHER, "2": DRYER},
    ),
    "openHAB 2": (
        """\
2027-06-03 11:00:00.001 [ome.event.ItemCommandEvent] - Item 'Washer' received command 7
2027-06-03 11:00:00.002 [vent.ItemStateChangedEvent] - Washer changed from NULL to 0
2027-06-03 11:00:00.003 [GroupItemStateChangedEvent] - All changed from 1 to 5 through Washer
2027-06-03 11:01:00.004 [vent.ItemStateChangedEvent] - Washer changed from 0 to 1200
""",
        {"Washer": WASHER, "All": DRYER},
    ),
    "openHAB 5": (
        "".join(
            f"2027-06-03 11:0{minute}:00.001 [INFO ] [openhab.event.{event}] - {text}\n"
            for minute, event, text in [
                (0, "ThingStatusInfoChangedEvent", "Thing 'a:b' changed from OFFLINE to ONLINE"),
                (0, "ItemStateChangedEvent ", "Item 'Washer' changed from 3 W to 0 W"),
                (0, "ItemStatePredictedEvent", "Item 'Washer' predicted to become 9"),
                (0, "ItemStateChangedEvent ", "Item 'Door' changed from OPEN to CLOSED"),
                (
                    1,
                    "ItemStateChangedEvent ",
                    "Item 'Washer' changed from 0 W to 1.2 kW (source: a)",
                ),
            ]
        ),
        {"Washer": WASHER},
    ),
}


@pytest.mark.parametrize("program", EXPORTS)
@pytest.mark.parametrize("packed", [False, True])
def test_an_export_gives_each_series_with_its_times(saved, program, packed):
    text, expected = EXPORTS[program]
    path = saved(gzip.compress(text.encode()), "log.csv.gz") if packed else saved(text)
    assert series(read(path, model="cycle")) == expected


def test_a_damaged_gz_file_is_refused(saved):
    packed = gzip.compress(b"score\n" + b"0.5\n" * 100)
    for damaged in (packed[:-12], b"score\n0.5\n"):
        with pytest.raises(InputError, match=r"a\.csv\.gz: it cannot be unpacked"):
            read(saved(damaged, "a.csv.gz"))


def test_a_thermostats_attribute_can_be_the_reading(saved):
    text, _ = EXPORTS["Home Assistant, with a humidifier and a water heater"]
    got = read(saved(text), columns=("current_humidity",))
    assert series(got)["humidifier.bath"] == [(0, 70)]


def test_a_unit_that_may_change_with_the_reading_is_asked_about(saved):
    with pytest.raises(InputError, match=r'line 3: column Washer: .*set unit = "kW"'):
        read(saved(EXPORTS["Grafana, formatted"][0]))
    assert "--set unit=kW" in read(saved(EXPORTS["openHAB 5"][0])).notes


@pytest.mark.parametrize("blank", ["", "undefined"])
def test_series_that_were_joined_by_time_keep_only_their_own_rows(saved, blank):
    rows = [(0, 0, blank), (30, blank, 5), (60, 1200, 5), (120, blank, blank)]
    text = "Time,a,b\n" + "".join(f"{(NINE + at) * 1000:.0f},{a},{b}\n" for at, a, b in rows)
    got = read(saved(text), columns=("a",))
    assert_array_equal(got.values, [0, 1200, nan])


@pytest.mark.parametrize(
    ("header", "clock"),
    [
        ("Date/time UTC,W", "09:00"),
        ("timestamp_utc,W", "09:00"),
        ('"Date Time, GMT-05:00",W', "04:00"),
        ("Time (UTC+5:30),W", "14:30"),
        ("Time (UTC +1),W", "10:00"),
        ("Time [America/New_York],W", "05:00"),
        ("Time (CEST),W", "11:00"),
        ("Time,Power\nUTC,W", "09:00"),
        ("# Time zone: Asia/Tokyo\nTime,W", "18:00"),
        ("Time UTC,W", "12:00+03:00"),
        ("Local time,Outcome", "11:00"),
    ],
)
def test_a_zone_may_stand_in_the_header(saved, header, clock):
    for day in ("2027-06-03", "3 Jun 2027"):
        assert read(saved(f"{header}\n{day} {clock},5.5\n")).times == [NINE]


@pytest.mark.parametrize(
    "text", ["Time (CST),W\n2027-06-03 09:00,5", "t,W\n2027-06-03 09:00 IST,5"]
)
def test_an_abbreviation_of_another_zone_is_not_guessed_at(saved, text):
    with pytest.raises(InputError, match=r"ST, which is not the local zone; .*TZ="):
        read(saved(text + "\n"))


@pytest.mark.parametrize(
    "wording",
    [
        ("[D][sensor:094]: 'Power': Sending state {}0000 W with 1 decimals of accuracy", "ON"),
        ("[D][sensor:094]: 'Power' >> {} W", "ON"),
        ("[S][sensor]: 'Power' >> {} W", "OFF"),
    ],
)
@pytest.mark.parametrize(
    "switch", ["': Sending state", "': Sending initial state", "': New state is", "':", "' >>"]
)
def test_esphomes_log_in_each_of_its_wordings(saved, wording, switch):
    sensor, state = wording
    lines = [
        "INFO Reading configuration plug.yaml...",
        "[23:59:50][C][sensor:015]: Sensor 'Power'",
        f"\x1b[0;36m[23:59:58]{sensor.format('0.0')}\x1b[0m",
        "[23:59:59][D][hlw8012:082]: Got power=7.0W, voltage=230.0V",
        f"[00:00:01.500][D][binary_sensor:036]: 'Ann's desk{switch} {state}",
        "[00:00:02][D][text_sensor:064]: 'Mode': Sending state 'eco'",
        f"[00:00:08]{sensor.format('412.5')}",
    ]
    got = read(saved("\n".join(lines) + "\n", "logs.txt"))
    assert got.regions == ["Power", "Power", "Ann's desk"]
    assert got.values.tolist() == [0, 412.5, state == "ON"]
    assert [time - got.times[0] for time in got.times] == [0, 10, 3.5]


def test_tasmotas_console_takes_its_date_from_the_payloads_and_survives_a_restart(saved):
    log = """\
00:00:04.001 WIF: Connected
00:00:05.120 MQT: tele/plug/LWT = Online (retained)
10:59:00.000 MQT: stat/plug/POWER = ON
11:00:00.101 MQT: tele/plug/SENSOR = {"Time":"2027-06-03T11:00:00","ENERGY":{"Power":0}}
11:00:30.000 CMD: Restart 1
00:00:05.120 MQT: tele/plug/LWT = Online (retained)
11:01:00.000 RSL: POWER = OFF
"""
    messages = [item for item in recording(saved(log)) if isinstance(item, Message)]
    assert [(message.topic, message.payload[:7], message.time - NINE) for message in messages] == [
        ("tele/plug/LWT", b"Online", -60),
        ("stat/plug/POWER", b"ON", -60),
        ("tele/plug/SENSOR", b'{"Time"', 0),
        ("tele/plug/LWT", b"Online", 0),
        ("POWER", b"OFF", 60),
    ]


@pytest.mark.parametrize(
    "line",
    [
        "2027-06-03 11:0{n}:00,123 INFO {name} went from {n} to 5",
        "2027-06-03_11:0{n}:00 {name} power: {n}",
        "Jun  3 11:0{n}:00 pi app[71]: {name} is {n}",
        "2027-06-03 11:0{n}:00 INFO home/{name} {n}",
        "2027-06-03 11:0{n}:00.120  Status: ({name}) has reported",
        "[11:0{n}:00] {name}: power={n}W",
        "2027-06-03 11:0{n}:00 {name} took {n} seconds{more}",
        "W,entity_id={name} value={n} 1811926800000000000",
    ],
)
def test_a_log_of_an_unknown_kind_is_refused_with_those_that_are_known(saved, line):
    names = ["washer", "dryer"] * 3
    text = "".join(
        line.format(n=n, name=name, more=" or 2" * (n % 3)) + "\n" for n, name in enumerate(names)
    )
    with pytest.raises(InputError, match="the logs of mosquitto_sub, zigbee2mqtt"):
        read(saved(text, "a.log"))


def test_the_words_of_an_unknown_log_can_be_chosen_as_columns(saved):
    path = saved("2027-06-03_11:00:00 washer power: 0\n2027-06-03_11:00:00 dryer power: 5\n")
    with pytest.raises(InputError, match=r"2: washer, 3: power:, 4: 0.*--columns.*--by"):
        read(path)
    got = read(path, columns=("4",), by=("2",))
    assert series(got) == {"washer": [(0, 0)], "dryer": DRYER}


@pytest.mark.parametrize(
    ("header", "rows", "advice"),
    [
        ("ts,room,value", ["0,a,1.5", "1,b,2", "2,a,3"], "'room'"),
        ("ts,watts,plug", ["0,1.5,a", "0,2,b", "1,3,a"], "'plug'"),
        ("ts,plug,watts", ["0,a,1.5", "1,a,2", "0,b,3"], "'plug'"),
        ("ts,device,metric,value", ["0,a,W,1.5", "1,a,V,2", "2,a,W,3"], "'device,metric'"),
    ],
)
def test_series_are_not_run_together_unasked(saved, header, rows, advice):
    path = saved(header + "\n" + "".join(f"180000000{row}\n" for row in rows))
    with pytest.raises(InputError, match=f"give --by {advice} for a region each"):
        read(path)
    assert len({*read(path, by=tuple(advice.strip("'").split(","))).regions}) == 2
    assert read(path, by=()).regions == ["log"] * 3


def test_a_numbered_column_that_untangles_the_times_is_asked_about(saved):
    path = saved("ts,node,watts\n" + "".join(f"180000000{n // 2},{n % 2},5\n" for n in range(4)))
    with pytest.raises(InputError, match="give --by 'node'"):
        read(path, columns=("watts",))


@pytest.mark.parametrize(("column", "senders"), [("room", "abaabb" * 2), ("node_id", "1212")])
def test_series_that_take_turns_are_asked_about(saved, column, senders):
    rows = [f"{1_800_000_000 + second},{sender},1.5\n" for second, sender in enumerate(senders)]
    path = saved(f"ts,{column},watts\n" + "".join(rows))
    with pytest.raises(InputError, match=f"--by '{column}' for a region each"):
        read(path)


@pytest.mark.parametrize(
    ("header", "row", "choices"),
    [
        ("battery,door,user", "98,open,ann", "door or user"),
        ("room,door", "hall,open", "room or door"),
        ("room,motion", "hall,on", "room or motion"),
    ],
)
def test_with_on_several_columns_of_words_are_asked_about(saved, header, row, choices):
    path = saved(f"ts,{header}\n1800000000,{row}\n1800000001,{row}\n")
    with pytest.raises(InputError, match=f"could be {choices}; choose with --columns"):
        read(path, on=("open", "on"))


def test_a_state_in_words_is_not_passed_over_for_another_number(saved):
    path = saved("ts,battery,state\n1800000000,98,closed\n1800000001,97,open\n")
    with pytest.raises(InputError, match="could be battery or state; choose with --columns"):
        read(path)
    with pytest.raises(InputError, match="list those that mean on"):
        read(path, columns=("state",))
    assert read(path, on=("open",)).values.tolist() == [0, 1]


def test_a_column_of_remarks_is_no_reason_to_ask(saved):
    rows = ["0,idle,1.5", "1,wash,900", "2,wash,800", "3,idle,2"]
    path = saved("ts,mode,watts\n" + "".join(f"180000000{row}\n" for row in rows))
    assert read(path).values.tolist() == [1.5, 900, 800, 2]


@pytest.mark.parametrize(
    ("name", "text", "option", "step"),
    [
        ("a.csv", "up,x\n100,5.5\n350,5.5\n", "up", 250),
        ("a.csv", "up,x\n100,5.5\n350,5.5\n", "1:ms", 0.25),
        ("a.csv", "Time,x\nmin,W\n1,5.5\n3,5.5\n", None, 120),
        ("a.csv", "a,b,x\n09:00,09:00,5.5\n09:01,09:02,5.5\n", "b", 120),
        ("a.jsonl", '{"up": 100, "score": 1}\n{"up": 350, "score": 1}\n', "up:ms", 0.25),
    ],
)
def test_the_column_of_times_and_its_unit_can_be_named(saved, name, text, option, step):
    first, second = read(saved(text, name), time=option).times
    assert second - first == pytest.approx(step)


def test_the_hour_that_comes_twice_stays_in_order(saved):
    clocks = ["01:50", "02:10", "02:40", "02:20", "02:50", "03:10"]
    table = read(saved("time,x\n" + "".join(f"2027-10-31 {clock},5.5\n" for clock in clocks)))
    log = recording(saved("".join(f"2027-10-31 {clock}:00 a/b 1\n" for clock in clocks)))
    for times in table.times, [item.time for item in log if isinstance(item, Message)]:
        assert [(time - times[0]) / 60 for time in times] == [0, 20, 50, 90, 120, 140]


STAMPS = ["2027-06-03T09:00:00Z", "2027-06-03T09:01:00Z"]
DOCUMENTS = {
    "sensor.washer": [
        [
            {
                "entity_id": "sensor.washer",
                "state": "0",
                "attributes": {"friendly_name": "Washer", "voltage": 230},
                "last_changed": STAMPS[0],
            },
            {"state": "1200", "last_changed": STAMPS[1]},
        ],
        [],
    ],
    "feeds": {
        "channel": {"id": 9, "created_at": "2020-01-01T00:00:00Z"},
        "feeds": [
            {"created_at": STAMPS[0], "entry_id": 1, "field1": "0", "field2": None},
            {"created_at": STAMPS[1], "entry_id": 2, "field1": "1200", "field2": None},
        ],
    },
    "list": [{"time": STAMPS[0], "plug": {"W": 0}}, {"time": STAMPS[1], "plug": {"W": 1200}}],
}


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_one_json_document_of_records_is_a_table(saved, name, indent):
    path = saved(json.dumps(DOCUMENTS[name], indent=indent), f"{name}.json")
    assert series(read(path)) == {name: WASHER}


def test_a_broken_document_is_not_blamed_on_its_first_line(saved):
    text = json.dumps(DOCUMENTS["list"], indent=2).replace("1200", "1200,")
    with pytest.raises(InputError, match="trailing comma"):
        read(saved(text, "a.json"))


def test_lines_that_each_hold_records_are_still_payloads(saved):
    line = json.dumps({"score": 1, "track": [{"time": STAMPS[0], "x": 5}]})
    assert read(saved(f"{line}\n{line}\n", "a.json")).values.tolist() == [1, 1]


def test_a_date_as_javascript_prints_it_is_a_time(saved):
    row = "Thu Jun 03 2027 05:0{}:00 GMT-0400 (Eastern Daylight Time),{}\n"
    assert series(read(saved(row.format(0, 0) + row.format(1, 1200)))) == {"log": WASHER}


def test_a_spreadsheet_says_true_and_false_in_its_own_language(saved):
    got = read(saved("Tür;label\nWAHR;FALSCH\nFALSCH;WAHR\n"))
    assert (got.values.tolist(), got.labels) == ([1, 0], ["idle", "active"])


def test_several_series_with_units_ask_for_one(saved):
    with pytest.raises(InputError, match="one of washer, dryer with --columns"):
        read(saved("Time,washer,dryer\n2027-06-03 11:00:00,1.2 kW,0 W\n"))


def test_zigbee2mqtt_loses_no_line_in_silence(saved):
    line = "[2027-06-03 11:00:00] info: z2m:mqtt: MQTT publish: topic 'z/a', payload '1'\n"
    log = recording(saved(line.replace(" ", "\N{NO-BREAK SPACE}") + line[:-3]))
    assert [(item.topic, item.time) for item in log if type(item) is Message] == [("z/a", NINE)]
    assert log.notes == ["skipped line 2, which is cut off"]


def test_home_assistants_file_notifier_is_read_despite_its_wide_title(saved):
    title = "Home Assistant notifications (Log started: 2027-06-03T08:00:00.123456+00:00)"
    text = f"{title}\n{'-' * 80}\n{STAMPS[0]} 0\n{STAMPS[1]} 1200\n"
    assert series(read(saved(text, "washer.txt"))) == {"washer": WASHER}


@pytest.mark.parametrize(("column", "senders"), [("room", "abab"), ("metadata_id", "1212")])
def test_series_may_be_named_after_the_reading(saved, column, senders):
    rows = [f"{1_800_000_000 + second},1.5,{sender}\n" for second, sender in enumerate(senders)]
    path = saved(f"ts,power,{column}\n" + "".join(rows))
    with pytest.raises(InputError, match=f"--by '{column}' for a region each"):
        read(path)


def test_a_table_for_each_phase_is_not_run_together(saved):
    table = "Phase {0}\nTime, Wh\n2027-06-03 09:00, {1}\n2027-06-03 10:00, {1}\n"
    path = saved(table.format("A", 900.5) + table.format("B", 0.5))
    with pytest.raises(InputError, match="line 6: another table starts at the same time"):
        read(path)
    assert read(path, by=()).values.tolist() == [900.5, 900.5, 0.5, 0.5]


def test_unreadable_dates_are_named_whatever_their_column_is_called(saved):
    rows = [f'"June 03, 2027 at 09:0{minute}AM",5.5\n' for minute in range(3)]
    assert "ignored times like 'June 03, 2027 at 09:00AM'" in read(saved("".join(rows))).notes


def test_times_that_a_spreadsheet_has_rounded_are_refused(saved):
    with pytest.raises(InputError, match=r"times like 1.81201E\+12 have lost their last digits"):
        read(saved("timestamp,watts\n1.81201E+12,0.5\n1.81201E+12,900\n1.81202E+12,0.5\n"))
    assert read(saved("ts,watts\n1.8e+09,0.5\n1.80000006e+09,900\n")).times == [1.8e9, 1.8e9 + 60]


def test_numbers_that_may_be_a_spreadsheets_days_are_not_only_offered_as_seconds(saved):
    rows = "46541.375,0.5\n46541.5,900\n"
    assert "if they are a spreadsheet's dates, name it Date" in read(saved("Time,W\n" + rows)).notes
    first, second = read(saved("Date,W\n" + rows)).times
    assert second - first == 3 * 3600


def test_a_row_without_a_time_is_mentioned(saved):
    text = f"time,watts\n{STAMPS[0]},900\n{STAMPS[1]},0.5\n"
    assert "no time" not in read(saved(text)).notes
    assert "some rows have no time" in read(saved(text + ",900.5\n")).notes


@pytest.mark.parametrize("key", ["ts", "date", "Timestamp"])
def test_a_logged_message_has_its_time_under_any_usual_key(saved, key):
    lines = [json.dumps({"topic": "a/b", "payload": 5, key: stamp}) + "\n" for stamp in STAMPS]
    log = recording(saved("".join(lines), "flow.jsonl"))
    assert [item.clock for item in log if isinstance(item, Message)] == [0, 60]


def test_a_record_may_have_its_date_under_any_key(saved):
    records = [{"d": STAMPS[0], "u": "0"}, {"d": STAMPS[1], "u": "1200"}]
    path = saved(json.dumps({"result": records, "status": "OK"}), "domoticz.json")
    assert series(read(path)) == {"domoticz": WASHER}
