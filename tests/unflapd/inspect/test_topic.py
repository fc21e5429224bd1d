"""`unflap inspect TOPIC`, on topics that nothing describes."""

import json
import tomllib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.unflapd.inspect import house
from tests.unflapd.inspect.commands import command, retain
from tests.unflapd.payloads.samples import AMG, FORMS, MLX, TOF, compact, csv, image
from tests.unflapd.traffic import assert_episodes, play, shelly_status
from unflapd.config import Broker, Config
from unflapd.tools.inspect import raw


def stream(payloads, topic="lab/unit", interval=0.1):
    return [(n * interval, topic, payload) for n, payload in enumerate(payloads)]


@pytest.fixture
def ask(inspect):
    """Inspect the topic of some traffic."""

    def run(live, topic=None, **options):
        return inspect(live=live, topic=topic or live[0][1], **options)

    return run


@pytest.mark.parametrize("name", FORMS)
def test_an_idle_device_gets_a_config_that_sees_one_visit(name, ask):
    config = ask(stream(FORMS[name].stream([False] * 12))).config
    visit = stream(FORMS[name].stream([False] * 60 + [True] * 20 + [False] * 60), interval=1)
    alerts, refused = play(config, visit, until=400)
    assert_episodes(alerts["lab-unit"], (60, 10, 80, 181))
    assert not refused


def test_the_report_has_rate_form_shape_range_and_a_picture(ask):
    frame = AMG[1].copy()
    frame[0, 0] = np.nan
    text = ask(stream([frame.astype(">f4").tobytes()] * 5)).shown
    for fact in ("10.0 a second", "raw bytes, dtype >f4", "8x8 grid", "21 to 26.5", "5 missing"):
        assert fact in text
    assert "dtype uint8, shape [16, 16]" in text
    picture = text[: text.index("  the last frame")].splitlines()[-8:]
    assert picture[0].startswith("  ??")
    assert [bool(set(row) & set("%@")) for row in picture] == [2 <= n < 5 for n in range(8)]


@pytest.mark.parametrize("dtype", ["uint8", "<i2", ">i2", "<f4", ">f4", "<f8"])
@pytest.mark.parametrize("frame", [AMG[1], MLX[1]], ids=["8x8", "24x32"])
def test_raw_bytes_are_told_apart_by_their_content(dtype, frame):
    scale = {"uint8": 4, "<i2": 100, ">i2": 100}.get(dtype, 1)
    noisy = scale * (frame + np.random.default_rng(0).normal(0, 0.3, (5, *frame.shape)))
    assert raw.candidates([f.astype(dtype).tobytes() for f in noisy])[0][:2] == (dtype, frame.shape)


def test_round_floats_are_not_taken_for_their_many_zero_bytes():
    assert raw.candidates([AMG[1].astype("<f8").tobytes()])[0].dtype == "<f8"


def test_a_batch_of_raw_frames_is_not_taken_for_one_large_frame():
    frames = MLX[1] + np.random.default_rng(0).normal(0, 0.3, (3, 24, 32))
    assert raw.candidates([frames.astype("<f4").tobytes()])[0].shape == (24, 32)


def test_raw_bytes_that_happen_to_be_letters(ask):
    source = ask(stream([np.uint8(4 * AMG[0]).tobytes()] * 3)).source
    assert (source.encoding, source.dtype, source.shape) == (None, "uint8", (8, 8))


def test_distances_count_downwards_and_zero_is_no_reading(ask):
    source = ask(stream([csv(TOF[0])], "hall/vl53l5cx")).source
    assert source.polarity == "lower"
    assert 0 < source.valid_range[0] < 1


def test_a_large_image_is_shrunk(ask):
    source = ask(stream([image(np.zeros((480, 640)), "JPEG")])).source
    assert (source.shape, source.polarity) == ((48, 64), "any")


def test_the_field_is_the_one_that_people_alert_on_and_can_be_overruled(ask):
    heard = stream([compact(battery_low=False, lux=n, occupancy=False) for n in (30, 40)])
    found = ask(heard)
    assert found.source.field == "occupancy"
    assert "field lux: a number, 30 to 40" in found.shown
    assert "Check" not in found.text

    chosen = ["field=lux", "threshold=100", "region=porch", "stale_after=2h", "decisions=true"]
    source = ask(heard, settings=chosen).source
    assert (source.field, source.threshold, source.region) == ("lux", 100, "porch")
    assert (source.stale_after, source.decisions) == (7200, True)


def test_settings_in_frames_take_the_place_of_the_delays(ask):
    found = ask(stream(["0.1", "0.2"] * 5), settings=["penalty=2"])
    assert found.source.penalty == 2
    assert found.config.counts_frames(found.source)


def test_settings_in_frames_also_take_the_place_of_a_band(ask):
    source = ask(stream(["2", "3", "400", "410"] * 3), settings=["penalty=2"]).source
    assert (source.penalty, source.hysteresis) == (2, None)


@pytest.mark.parametrize("topic", ["tv/power", "washer/power"])
@pytest.mark.parametrize("settings", [[], ["unit=kW"], ["unit=mW"]])
def test_a_plugs_threshold_is_in_the_unit_that_its_readings_are_converted_to(ask, topic, settings):
    config = ask(stream(["0.5 W"], topic), settings=settings).config
    day = [(0, topic, "0.5 W"), (100, topic, "900 W"), (200, topic, "1.2 kW"), (3000, topic, "1 W")]
    alerts, refused = play(config, day, 9000)
    assert not refused
    assert_episodes(*alerts.values(), (100, 99, 3000, 3600))


def test_the_field_that_holds_the_time_is_not_taken_for_the_reading(ask):
    heard = stream([{"at": 1_800_000_000 + n, "level": 7} for n in range(5)])
    found = ask(heard, settings=["time_field=at"])
    assert (found.source.field, found.source.time_field) == ("level", "at")
    assert "which field" not in found.text


def test_a_score_ignores_a_blip_and_bridges_a_gap_as_its_comments_say(ask):
    found = ask(stream(["0.1"]))
    assert 'on_after = "2s"  # ignores a shorter blip' in found.text
    assert 'off_after = "5s"  # bridges a shorter gap' in found.text
    changes = [(0, 0.1), (10, 0.9), (11.9, 0.1), (50, 0.9), (60, 0.1), (64.9, 0.9), (80, 0.1)]
    alerts, _ = play(found.config, [(at, "lab/unit", score) for at, score in changes], 100)
    assert_episodes(alerts["lab-unit"], (52, 0.1, 85, 0.1))


def test_a_whole_house_is_written_without_tick_and_counts_seconds(inspect):
    found = inspect(house.RETAINED)
    assert "tick" not in found.text
    assert not any(map(found.config.counts_frames, found.sources))


def test_a_closed_contact_is_idle(ask):
    topic = "zigbee2mqtt/0x00158d"
    config = ask(stream([{"battery": 90, "contact": True, "tamper": False}], topic)).config
    day = [(t, topic, {"contact": closed}) for t, closed in [(0, True), (50, False), (70, True)]]
    assert_episodes(play(config, day, 100)[0]["0x00158d"], (50, 1, 70, 3))


def test_a_contact_that_says_on_while_open_is_not_inverted(ask):
    assert not ask(stream(["OFF"], "shed/binary_sensor/contact/state")).source.invert


@pytest.mark.parametrize(
    ("topic", "payload", "field"),
    [
        ("tele/plug/SENSOR", {"ENERGY": {"ApparentPower": 9, "Power": 0}}, "ENERGY.Power"),
        ("zigbee2mqtt/plug", {"child_lock": False, "power": 1, "state": "ON"}, "power"),
        ("shellies/plug/relay/0/power", "1.00", None),
        ("plug/status/switch:0", {"id": 0, "output": True, "apower": 0.0}, "apower"),
        ("plug/events/rpc", shelly_status("plug", output=True, apower=0), "params.switch:0.apower"),
        (
            "plug/events/rpc",
            shelly_status("shellyplus1pm-1", output=True),
            "params.switch:0.apower",
        ),
        ("meter", shelly_status("plug", output=True, apower=1), "params.switch:0.apower"),
    ],
)
def test_a_plug_heard_at_rest_is_read_by_its_power_and_is_not_always_active(
    topic, payload, field, ask
):
    found = ask(stream([payload], topic))
    assert (found.source.field, found.source.model) == (field, "cycle")
    assert play(found.config, stream([payload] * 5, topic, 60), 300)[0] == {}


def test_frigates_events_lead_to_its_counts(ask):
    person = {"camera": "porch", "label": "person", "false_positive": False, "score": 0.8}
    source = ask(
        stream([{"type": "new", "before": person, "after": person}], "frigate/events")
    ).source
    assert (source.topic, source.field) == ("frigate/{camera}/person", None)


def test_one_silent_camera_or_device_is_known_from_its_description(inspect):
    assert inspect(house.RETAINED, topic="frigate/porch/person").regions == ["porch-person"]
    assert inspect(house.RETAINED, topic="zigbee2mqtt/Front door").source.invert
    assert inspect(house.RETAINED, topic="tele/+/SENSOR").regions == ["tv", "washer"]


def test_a_described_measurement_takes_the_users_threshold(inspect):
    chosen = ["field=humidity", "threshold=75"]
    source = inspect(house.RETAINED, topic="zigbee2mqtt/Bathroom climate", settings=chosen).source
    assert (source.field, source.threshold, source.unit) == ("humidity", 75, "%")


@pytest.mark.parametrize(
    ("rest", "busy"),
    [("closed", "open"), ({"presence_state": "none"}, {"presence_state": "move"})],
)
def test_well_known_words_are_states(rest, busy, ask):
    alerts, _ = play(ask(stream([rest])).config, stream([rest, busy, rest], interval=50), 400)
    assert_episodes(alerts["lab-unit"], (50, 1, 100, 181))


@pytest.mark.parametrize(
    ("payloads", "doubt"),
    [
        (["0", "1", "0"], "cannot tell a count from a measurement"),
        (["21.5", "21.6"], "cannot tell the threshold"),
        (["OFF"], "cannot tell what this senses"),
        ([{"lux": 30, "level": 400}], "cannot tell which field"),
    ],
)
def test_when_it_cannot_tell_it_says_so(payloads, doubt, ask):
    found = ask(stream(payloads))
    assert doubt in found.text
    assert doubt in found.shown


def test_the_threshold_lies_between_two_levels_whatever_one_glitch_says(ask):
    heard = stream(map(str, [2, 3, 2, 2, 400, 410, 65535, 405, 2]))
    assert 190 < ask(heard).source.threshold < 220


def test_only_a_steady_stream_is_taken_for_samples(ask):
    assert ask(stream(["0.1", "0.2"] * 5)).source.reports == "samples"
    assert ask(stream(["0.1", "0.2"] * 5, interval=300)).source.reports == "samples"
    assert ask(stream(["0.1"])).source.reports is None
    assert ask(stream(["0", "2", "1", "0", "1"])).source.reports is None


def test_alike_devices_share_a_source_and_unlike_ones_do_not(ask):
    alike = stream(["ON"], "cam/a/motion") + stream(["OFF"], "cam/b/motion")
    assert ask(alike, "cam/+/motion").source.topic == "cam/{region}/motion"
    assert ask(alike, "{site}/{camera}/motion").source.topic == "{site}/{camera}/motion"

    others = stream([csv(AMG[0])], "cam/a-motion") + stream(["hello"], "cam/log")
    found = ask(alike + others, "cam/#")
    assert {source.region: source.model for source in found.sources} == {
        "cam-a-motion": "presence",
        "cam-a-motion-2": "score",
        "cam-b-motion": "score",
    }
    assert "'hello'" in found.shown


def test_a_region_that_is_named_takes_all_the_topics(ask):
    heard = stream(["ON"], "den/pir") + stream(["OFF"], "den/radar")
    found = ask(heard, "den/+", settings=["region=den", "device_class=presence"])
    assert [(source.region, source.device_class) for source in found.sources] == [
        ("den", "presence")
    ] * 2


def test_unflaps_own_output_is_left_out(ask):
    heard = stream(["0.2"], "unflap/a/frame") + stream(['{"frame": 3}'], "unflap/a/alert")
    assert ask(heard, "#").regions == ["a"]


def test_a_conventional_availability_topic_is_used_if_heard(ask):
    heard, pattern = stream(["ON"], "attic/binary_sensor/pir/state"), "+/binary_sensor/pir/state"
    assert ask(heard, pattern).source.availability_topic is None
    found = ask(heard, pattern, retained={"attic/status": "online"})
    assert found.source.availability_topic == "{region}/status"

    found = ask(stream(["7"], "tele/a/SENSOR"), "tele/+/SENSOR", retained={"tele/a/LWT": "Online"})
    assert found.source.availability_topic == "tele/{region}/LWT"


def test_odd_characters_stay_text(ask):
    topic, key = '/küche/[red]"a\\b" 🙂', 'a"\n\x1b[2J\x7f'
    found = ask(stream([json.dumps({key: 0.5})], topic))
    assert (found.source.topic, found.source.field) == (topic, key)
    assert "[red]" in found.shown
    assert "\x1b" not in found.shown + found.text


def test_the_broker_is_kept_without_its_client_id_or_password(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("UNFLAP_PASSWORD", "sesame")
    (tmp_path / "secret").write_text("sesame")
    login = {"url": "mqtts://hub", "username": "me", "password_file": tmp_path / "secret"}
    base = Config(prefix="site/a", broker=Broker(**login, client_id="daemon"))
    found = ask(stream(["ON"]), base=base)
    assert (found.config.prefix, found.config.broker) == ("site/a", Broker(**login))
    assert "sesame" not in found.text


@pytest.mark.parametrize(
    ("payload", "problem"),
    [
        (csv(AMG[0], ".1f", ""), "no separator"),
        ("1,2,3", "unflap train"),
        ("nan", "no reading"),
        ({"params": {"ts": 1800000000.5}, "battery": 90}, "only housekeeping"),
    ],
)
def test_what_cannot_be_read_is_not_guessed(payload, problem, ask):
    found = ask(stream([payload] * 3))
    assert not found.sources
    assert problem in found.shown


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.binary() | st.binary(min_size=64, max_size=64), min_size=1, max_size=3)
    | st.lists(st.floats().map(str), min_size=1)
    | st.lists(st.lists(st.floats(), min_size=9, max_size=9).map(json.dumps), min_size=1)
    | st.lists(st.dictionaries(st.text(), st.floats() | st.text()).map(json.dumps), min_size=1)
)
def test_any_messages_give_a_config_or_a_reason(ask, payloads):
    found = ask(stream(payloads))
    assert bool(found.sources) != ("Left out" in found.shown)
    assert "lab/unit" in found.shown


@pytest.mark.slow
async def test_two_commands_lead_from_a_device_to_an_alert(broker, peers, daemons):
    peer, form, topic = await peers(broker.port), FORMS["mlx floats"], "/thermal/office"
    empty_room = iter(form.stream([False] * 3000))
    status, config, errors = await command(
        *("inspect", "/thermal/+", "--broker", broker.url, "--count", "5", "--seconds", "60"),
        meanwhile=lambda: peer.publish(topic, next(empty_room)),
    )
    assert status == 0, errors
    assert "24x32 grid" in errors
    assert tomllib.loads(config)["broker"] == {"url": broker.url}

    await daemons(broker.url, config).start()
    for payload in form.stream([False] * 60 + [True] * 20 + [False] * 20):
        peer.publish(topic, payload)
    alerts = await peer.expect("unflap/office/alert", 2)
    assert [alert["state"] for alert in alerts] == ["active", "idle"]


async def test_retained_messages_are_enough(broker, peers):
    retained = {"zigbee2mqtt/bridge/state": {"state": "online"}}
    retained |= {"zigbee2mqtt/hall/availability": {"state": "online"}}
    await retain(await peers(broker.port), retained | {"zigbee2mqtt/hall": {"occupancy": False}})
    arguments = "zigbee2mqtt/hall", "--broker", broker.url, "--seconds", "0.5"
    _, config, _ = await command("inspect", *arguments)
    (source,) = tomllib.loads(config)["source"]
    assert source["availability_topic"] == list(retained)
    assert (source["region"], source["field"], source["off_after"]) == ("hall", "occupancy", "3m")


async def test_silence_on_a_topic_is_an_error_and_writes_no_config(broker):
    arguments = "a/b", "--broker", broker.url, "--seconds", "0.1"
    status, config, errors = await command("inspect", *arguments)
    assert (status, config) == (2, "")
    assert "heard nothing" in errors
