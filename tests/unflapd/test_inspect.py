import asyncio
import io
import json
import sys
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from tests.unflapd.payloads.samples import AMG, FORMS, MLX, TOF, compact, csv, image
from unflapd.config import Broker, Config, load_config
from unflapd.messages import Message
from unflapd.payloads import Reader
from unflapd.tools.inspect import proposal, raw, report

IDLE = [False] * 12


def messages(payloads, topic="lab/door", interval=0.1, retained=False):
    encoded = (p.encode() if isinstance(p, str) else p for p in payloads)
    return [Message(topic, p, 0, n * interval, retained) for n, p in enumerate(encoded)]


def shown(findings):
    console = Console(file=io.StringIO(), width=200)
    for finding in findings:
        report.show(console, finding)
    return console.file.getvalue()


@pytest.fixture
def propose(tmp_path):
    """The config that inspect writes for some messages, loaded again, and its report."""

    def run(heard, pattern=None, settings=(), base=None):
        pattern, base = pattern or heard[0].topic, base or Config()
        findings = proposal.study(pattern, heard, proposal.chosen_settings(settings), base.prefix)
        path = tmp_path / "proposed.toml"
        path.write_text(proposal.write_config(pattern, findings, heard, base), "utf-8")
        return load_config(path), shown(findings)

    return run


@pytest.mark.parametrize("name", FORMS)
def test_an_idle_device_gets_a_config_that_sees_one_visit(name, propose):
    form = FORMS[name]
    (source,) = propose(messages(form.stream(IDLE)))[0].sources
    model = source.load_model()
    reader = Reader(source, model.scorer.shape)
    visit = form.stream([False] * 60 + [True] * 20 + [False] * 20)
    frames = np.concatenate([reader.read(payload).values for payload in visit])
    assert frames.shape[1:] == form.idle.shape
    path = model.offline(model.costs(frames))
    assert np.diff(path, prepend=0)[np.diff(path, prepend=0) != 0].tolist() == [1, -1]


def test_the_report_has_rate_form_shape_range_and_a_picture(propose):
    frame = AMG[1].copy()
    frame[0, 0] = np.nan
    _, text = propose(messages([frame.astype(">f4").tobytes()] * 5))
    for fact in ("10.0 a second", "raw bytes, dtype >f4", "8x8 grid", "21 to 26.5", "5 missing"):
        assert fact in text
    assert "dtype uint8, shape [16, 16]" in text
    picture = text.splitlines()[-9:-1]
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


def test_raw_bytes_that_happen_to_be_letters(propose):
    (source,) = propose(messages([np.uint8(4 * AMG[0]).tobytes()] * 3))[0].sources
    assert (source.encoding, source.dtype, source.shape) == (None, "uint8", (8, 8))


def test_distances_count_downwards_and_zero_is_no_reading(propose):
    (source,) = propose(messages([csv(TOF[0])], "hall/vl53l5cx"))[0].sources
    assert source.polarity == "lower"
    assert 0 < source.valid_range[0] < 1


def test_a_large_image_is_shrunk(propose):
    (source,) = propose(messages([image(np.zeros((480, 640)), "JPEG")]))[0].sources
    assert (source.shape, source.polarity) == ((48, 64), "any")


def test_the_field_is_the_one_that_people_alert_on_and_can_be_overruled(propose):
    heard = messages([compact(battery_low=False, lux=n, occupancy=False) for n in (30, 40)])
    config, text = propose(heard)
    assert config.sources[0].field == "occupancy"
    assert "field lux: a number, 30 to 40" in text

    chosen = ["field=lux", "threshold=100", "region=porch", "stale_after=2h", "decisions=true"]
    (source,) = propose(heard, settings=chosen)[0].sources
    assert (source.field, source.threshold, source.region) == ("lux", 100, "porch")
    assert (source.stale_after, source.decisions) == (7200, True)


def test_the_threshold_lies_between_two_levels_whatever_one_glitch_says(propose):
    heard = messages(map(str, [2, 3, 2, 2, 400, 410, 65535, 405, 2]))
    assert 190 < propose(heard)[0].sources[0].threshold < 220


def test_only_sources_that_may_report_on_change_get_a_tick(propose):
    def tick(*args, **options):
        return propose(messages(*args, **options))[0].sources[0].tick

    assert tick(["0.1", "0.2"] * 5) is None
    assert tick(["0.1", "0.2"] * 5, interval=300) is None
    assert tick(["0.1"], retained=True) == 1
    assert tick(["0", "2", "1", "0", "1"]) == 1


def test_alike_devices_share_a_source_and_unlike_ones_do_not(propose):
    alike = messages(["ON"], "cam/a/motion") + messages(["OFF"], "cam/b/motion")
    assert [s.topic for s in propose(alike, "cam/+/motion")[0].sources] == ["cam/{region}/motion"]

    others = messages([csv(AMG[0])], "cam/a-motion") + messages(["hello"], "cam/log")
    config, text = propose(alike + others, "cam/#")
    assert {source.region: source.model for source in config.sources} == {
        "cam-a-motion": "presence",
        "cam-a-motion-2": "score",
        "cam-b-motion": "score",
    }
    assert "'hello' is not a number" in text


def test_unflaps_own_output_is_left_out(propose):
    heard = messages(["0.2"], "unflap/a/frame") + messages(['{"frame": 3}'], "unflap/a/alert")
    assert [source.region for source in propose(heard, "#")[0].sources] == ["a"]


def test_a_conventional_availability_topic_is_used_if_heard(propose):
    heard = messages(["ON"], "attic/binary_sensor/pir/state")
    pattern = "+/binary_sensor/pir/state"
    assert propose(heard, pattern)[0].sources[0].availability_topic is None
    heard += messages(["online"], "attic/status")
    assert propose(heard, pattern)[0].sources[0].availability_topic == "{region}/status"

    heard = messages(["7"], "tele/a/SENSOR") + messages(["Online"], "tele/a/LWT")
    assert propose(heard, "tele/+/SENSOR")[0].sources[0].availability_topic == "tele/{region}/LWT"


def test_odd_characters_stay_text(propose):
    topic, key = '/küche/[red]"a\\b" 🙂', 'a"\n\x1b[2J\x7f'
    config, text = propose(messages([json.dumps({key: 0.5})], topic))
    assert (config.sources[0].topic, config.sources[0].field) == (topic, key)
    assert "[red]" in text
    assert "\x1b" not in text


def test_the_broker_is_kept_without_its_client_id(propose, tmp_path):
    login = {"url": "mqtts://hub", "username": "me", "password_file": tmp_path / "secret"}
    base = Config(prefix="site/a", broker=Broker(**login, client_id="daemon"))
    config, _ = propose(messages(["ON"]), base=base)
    assert (config.prefix, config.broker) == ("site/a", Broker(**login))


@pytest.mark.parametrize(
    ("payload", "problem"),
    [(csv(AMG[0], ".1f", ""), "no separator"), ("1,2,3", "unflap train"), ("nan", "no reading")],
)
def test_what_cannot_be_read_is_not_guessed(payload, problem):
    (finding,) = proposal.study("#", messages([payload] * 3), {}, "unflap")
    assert finding.advice is None
    assert problem in finding.problem


@pytest.mark.filterwarnings("error")
@given(
    st.lists(st.binary() | st.binary(min_size=64, max_size=64), min_size=1, max_size=3)
    | st.lists(st.floats().map(str), min_size=1)
    | st.lists(st.lists(st.floats(), min_size=9, max_size=9).map(json.dumps), min_size=1)
    | st.lists(st.dictionaries(st.text(), st.floats() | st.text()).map(json.dumps), min_size=1)
)
def test_any_messages_give_a_config_or_a_reason(payloads):
    heard = messages(payloads)
    (finding,) = findings = proposal.study("#", heard, {}, "unflap")
    written = tomllib.loads(proposal.write_config("#", findings, heard, Config()))
    assert ("source" in written) != bool(finding.problem)
    assert "lab/door" in shown(findings)


async def inspect(*arguments, meanwhile=lambda: None):
    """Run the command, and return its exit status, output and errors."""
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    command = sys.executable, "-m", "unflapd", "inspect", *arguments
    process = await asyncio.create_subprocess_exec(*command, **pipes)
    finished = asyncio.ensure_future(process.communicate())
    while not (await asyncio.wait([finished], timeout=0.02))[0]:
        meanwhile()
    return process.returncode, *(stream.decode() for stream in finished.result())


async def test_two_commands_lead_from_a_device_to_an_alert(broker, peers, daemons):
    peer, form, topic = await peers(broker.port), FORMS["mlx floats"], "/thermal/office"
    empty_room = iter(form.stream([False] * 3000))
    status, config, errors = await inspect(
        "/thermal/+",
        *("--broker", broker.url, "--count", "5", "--seconds", "60"),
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
    peer = await peers(broker.port)
    peer.publish("zigbee2mqtt/hall/availability", {"state": "online"}, retain=True)
    peer.publish("zigbee2mqtt/hall", {"occupancy": False}, retain=True).wait_for_publish()
    _, config, _ = await inspect("zigbee2mqtt/hall", "--broker", broker.url, "--seconds", "0.5")
    (source,) = tomllib.loads(config)["source"]
    assert source["availability_topic"] == "zigbee2mqtt/hall/availability"
    assert (source["region"], source["field"], source["tick"]) == ("hall", "occupancy", "1s")


async def test_silence_is_an_error_and_writes_no_config(broker):
    status, config, errors = await inspect("a/b", "--broker", broker.url, "--seconds", "0.1")
    assert (status, config) == (2, "")
    assert "heard nothing" in errors
