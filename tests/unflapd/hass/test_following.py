"""A processor with no broker follows a real Home Assistant."""

import asyncio
import contextlib
import json
import ssl
import time
from datetime import UTC, datetime

import pytest
import trustme

from tests.live import until
from tests.unflapd.hass.real import RealHass
from unflapd.config import Hass, load_config
from unflapd.engine import Alert, Engine, Trace
from unflapd.hass import catching_up, following
from unflapd.hass.client import Client, CommandRefusedError, HassError, connect
from unflapd.hass.link import HassLink
from unflapd.hass.recorded import RecordedStates
from unflapd.payloads.messages import Message
from unflapd.runtime.processor import COUNTED_NOTE, Processor
from unflapd.runtime.publications import Topics

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400


class House:
    """It keeps its records from one start to the next, as a daemon's store does."""

    def __init__(self, folder, table, *sources):
        (folder / "unflap.toml").write_text(f"source = [{', '.join(sources)}]\n{table}")
        self.config = load_config(folder / "unflap.toml")
        self.records = {}
        self.events = []

    @contextlib.contextmanager
    def running(self):
        self.processor = processor = Processor(Engine(self.config), Topics.of(self.config))
        processor.listeners.append(self.events.extend)
        with contextlib.closing(HassLink(processor)):
            processor.restore(self.records, [], time.time())
            yield
        self.records |= processor.checkpoint().records

    def alerts(self):
        return [event for event in self.events if type(event) is Alert]

    def states(self):
        return [(alert.region, alert.state) for alert in self.alerts()]

    def hear(self, topic, word):
        now = self.processor.now()
        self.processor.process(
            [Message(topic, word.encode(), now, self.processor.uptime.clock)], now
        )

    def pass_time(self, seconds):
        """On the engine's clock, which otherwise stands still without a broker."""
        self.processor.uptime.clock += seconds
        self.processor.process([], self.processor.now())

    def explain(self, region):
        return self.processor.engine.regions[region].explain(self.processor.uptime.clock)

    async def expect_caught_up(self):
        await until(lambda: not (self.processor.in_past or self.processor.faults))

    async def expect_online(self, region, online=True):
        def is_so():
            view = self.processor.engine.regions.get(region)
            return view and view.online is online and region not in self.processor.quiet

        await until(is_so, f"{region} to have online = {online}")


def switch(name, on_after="0.5s", off_after="0.5s"):
    return (
        f'{{entity = "binary_sensor.{name}", on_after = "{on_after}", off_after = "{off_after}"}}'
    )


class Cable:
    """Passes connections on to a port on loopback, unless it is cut."""

    def __init__(self, port):
        self.is_cut = False
        self._port = port
        self._writers = []

    async def serve(self, reader, writer):
        if self.is_cut:
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, far_writer]
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    def cut(self):
        self.is_cut = True
        for writer in self._writers:
            writer.close()

    async def _copy(self, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)


async def test_states_from_a_network_outage_count_by_their_own_times(hass, tmp_path, monkeypatch):
    """Home Assistant's clock is an hour behind."""
    render = Client.render

    async def render_slow_clock(client, template, returns, **variables):
        value = await render(client, template, returns, **variables)
        return value - HOUR if returns is float else value

    monkeypatch.setattr(Client, "render", render_slow_clock)
    hass.fill([("binary_sensor.shed", "off", time.time() - 2 * HOUR)])
    cable = Cable(hass.port)
    async with await asyncio.start_server(cable.serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        house = House(tmp_path, hass.table.replace(f":{hass.port}", f":{port}"), switch("shed"))
        with house.running():
            await house.expect_online("shed")
            cable.cut()
            await house.expect_online("shed", False)
            began = time.time()
            await asyncio.sleep(2.5)
            for state, second in (("on", 0.1), ("off", 0.2), ("on", 1), ("off", 2)):
                hass.set("binary_sensor.shed", state, at=began + second - HOUR)
            cable.is_cut = False
            await until(lambda: len(house.alerts()) == 2)
        cable.cut()
    times = [alert.time - began for alert in house.alerts()]
    assert times == pytest.approx([1, 2], abs=1), "as closely as the clocks could be compared"
    assert times[1] - times[0] == pytest.approx(1, abs=0.01)


async def test_the_time_for_which_home_assistant_was_down_is_no_evidence(tmp_path):
    """The washer rests when the power fails, and is running again when all is back.

    Home Assistant then starts once more, before the daemon does.
    """
    now = time.time()
    with RealHass(tmp_path / "hass") as hass:
        entity = "binary_sensor.washer"
        hass.fill([(entity, "on", now - 3 * HOUR), (entity, "off", now - 2 * HOUR)])
        for _ in range(2):
            hass.stop()
            hass.start()
            hass.set(entity, "on")
        house = House(tmp_path, hass.table, switch("washer", off_after="1h"))
        with house.running():
            earlier = {"entities": [entity], "regions": ["washer"], "process": "an earlier one"}
            house.processor.note("entity starts", earlier)
            for note in ("entities seen", COUNTED_NOTE):
                house.processor.note(note, now - 4 * HOUR)
        with house.running():
            await until(lambda: house.processor.recall(COUNTED_NOTE, 0.0) > now)
            await house.expect_online("washer")
    assert house.states() == [("washer", "active")]
    assert house.alerts()[0].time == pytest.approx(now - 3 * HOUR, abs=0.01, rel=0)


async def test_a_week_goes_on_where_it_was_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(catching_up, "_STATES_A_SLICE", 3)
    now = time.time()
    history = [
        ("binary_sensor.gate", ["on", "off"][n % 2], now - DAY + 300 * n) for n in range(200)
    ]
    with RealHass(tmp_path / "hass", {"exclude": {"entities": ["binary_sensor.secret"]}}) as hass:
        hass.fill(history)
        hass.set("binary_sensor.secret", "on", at=now - HOUR)
        house = House(tmp_path, hass.table, switch("gate"), switch("secret"))
        with house.running():
            await until(lambda: house.processor.engine.stats.alerts)
        before = house.processor.engine.stats.alerts
        assert house.events == []
        with house.running():
            await house.expect_online("gate")
    assert before < 200 == before + house.processor.engine.stats.alerts - 1
    assert house.states() == [("secret", "active")], "which the recorder leaves out"


async def test_a_state_that_only_the_broker_knew_is_ended_by_the_standing_reading(hass, tmp_path):
    hass.set("binary_sensor.attic", "off")
    house = House(tmp_path, hass.table, switch("attic"))
    with house.running():
        await until(lambda: house.processor.recall(COUNTED_NOTE, 0.0))
        await house.expect_online("attic")
        retained = {"state": "active", "since": "2020-01-01T00:00:00Z", "episode": "old"}
        house.processor.adopt("attic", json.dumps(retained).encode())
        await until(house.alerts)
    assert [(alert.state, alert.episode) for alert in house.alerts()] == [("idle", "old")]


@pytest.mark.parametrize("moment", ["before the week", "in the week"])
async def test_a_new_state_folder_gets_its_week_whatever_the_broker_retains(
    tmp_path, monkeypatch, moment
):
    monkeypatch.setattr(catching_up, "_STATES_A_SLICE", 1)
    now = time.time()
    history = [
        (f"binary_sensor.{name}", ["on", "off"][n % 2], now - DAY + 300 * n)
        for n in range(100)
        for name in ("ended", "wet")
    ]
    with RealHass(tmp_path / "hass") as hass:
        hass.fill([*history, ("binary_sensor.wet", "on", now - HOUR)])
        house = House(tmp_path, hass.table, switch("ended", off_after="0s"), switch("wet"))
        with house.running():
            house.processor.engine.carry_on(house.processor.engine.stats, trace := Trace())
            if moment == "in the week":
                await until(lambda: house.processor.engine.stats.alerts)
            since = datetime.fromtimestamp(now - HOUR, UTC).isoformat()
            retained = json.dumps({"state": "active", "since": since, "episode": "old"}).encode()
            for region in ("ended", "wet"):
                house.processor.adopt(region, retained)
            await until(house.alerts)
    assert [(it.region, it.state, it.episode) for it in house.alerts()] == [
        ("ended", "idle", "old")
    ]
    dated = [event.time for event in trace.events if type(event) is Alert]
    assert sorted(dated)[:200] == pytest.approx([row[2] for row in history], abs=0.01, rel=0)


def room(name, kind, **settings):
    place = f'entity = "binary_sensor.{name}"' if kind == "entity" else f'topic = "{name}"'
    settings = {"region": name, "model": "score", "house": "home", "off_after": "1s"} | settings
    return (
        "{" + ", ".join([place, *(f'{key} = "{value}"' for key, value in settings.items())]) + "}"
    )


async def test_a_restart_keeps_the_order_of_movements_in_a_house_with_topics(hass, tmp_path):
    """Somebody walks from the landing to the study, and sits still."""
    hass.set("binary_sensor.study", "off")
    house = House(tmp_path, hass.table, room("study", "entity"), room("landing", "topic"))
    with house.running():
        await house.expect_caught_up()
        house.hear("landing", "on")
        house.hear("landing", "off")
        house.pass_time(4)
        hass.set("binary_sensor.study", "on")
        hass.set("binary_sensor.study", "off")
        await until(lambda: house.pass_time(0) or len(house.alerts()) == 2)
        house.pass_time(2)
        await until(lambda: ("landing", "idle") in house.states())
        house.processor.note(COUNTED_NOTE, time.time() - 600)
    with house.running():
        await house.expect_caught_up()
        house.pass_time(2)
    assert house.states() == [("landing", "active"), ("study", "active"), ("landing", "idle")]


async def test_a_lost_connection_neither_ends_a_delay_nor_counts_twice(hass, tmp_path, monkeypatch):
    """The porch reads only an entity and waits. The hall also reads a topic, and goes on."""
    monkeypatch.setattr(following, "_LONGEST_RETRY", 0.1)
    for name in ("porch", "hall"):
        hass.set(f"binary_sensor.{name}", "off")
    cable = Cable(hass.port)
    async with await asyncio.start_server(cable.serve, "127.0.0.1", 0) as server:
        table = hass.table.replace(f":{hass.port}", f":{server.sockets[0].getsockname()[1]}")
        radar = '{topic = "radar", model = "score", region = "hall", off_after = "1m"}'
        house = House(tmp_path, table, switch("porch", on_after="8s"), switch("hall"), radar)
        with house.running():
            await house.expect_caught_up()
            house.hear("radar", "on")
            hass.set("binary_sensor.porch", "on")
            await until(lambda: house.pass_time(0) or house.explain("porch").startswith("on"))
            cable.cut()
            await house.expect_online("porch", False)
            hass.set("binary_sensor.porch", "off")
            house.hear("radar", "off")
            house.pass_time(59)
            await asyncio.sleep(2)
            cable.is_cut = False
            await house.expect_caught_up()
            assert house.states() == [("hall", "active")]
            house.pass_time(1.5)
        cable.cut()
    assert house.states() == [("hall", "active"), ("hall", "idle")]


async def test_an_https_address_is_verified(hass, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    cable = Cable(hass.port)
    async with await asyncio.start_server(cable.serve, "127.0.0.1", 0, ssl=context) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(HassError, match=r"cannot trust .* ca_file"):
            async with connect(Hass(url=url, token_file=hass.token_file)):
                pass
        trusting = Hass(url=url, token_file=hass.token_file, ca_file=tmp_path / "ca.pem")
        async with connect(trusting) as client:
            assert (await client.call("get_config"))["state"] == "RUNNING"
        cable.cut()


async def test_a_retained_episode_is_ended_although_the_first_start_was_cut_short(hass, tmp_path):
    hass.set("binary_sensor.barn", "off")
    house = House(tmp_path, hass.table, switch("barn"))
    with house.running():
        retained = {"state": "active", "since": "2020-01-01T00:00:00Z", "episode": "old"}
        house.processor.adopt("barn", json.dumps(retained).encode())
    with house.running():
        await until(house.alerts)
    assert [(alert.state, alert.episode) for alert in house.alerts()] == [("idle", "old")]


async def test_a_recorder_that_fails_does_not_keep_the_present_away(hass, tmp_path, monkeypatch):
    async def refuse(*_, **__):
        raise CommandRefusedError("history/history_during_period", "unknown_error", "Unknown error")

    monkeypatch.setattr(RecordedStates, "_query", refuse)
    hass.set("sensor.tank", "17.5", level="high")
    select = "state > `10` && level == 'high'"
    source = f'{{entity = "sensor.tank", select = "{select}", on_after = "0s"}}'
    house = House(tmp_path, hass.table, source)
    with house.running():
        await until(house.alerts)
    assert house.states() == [("tank", "active")]


async def test_an_outage_is_taken_only_once_home_assistant_has_started(tmp_path):
    """Until then it may lack the entity, and so the unit of what the recorder has."""
    source = '{entity = "sensor.heater", threshold = 100, unit = "W", off_after = "0.1s"}'
    with RealHass(tmp_path / "hass") as hass:
        hass.set("sensor.heater", "2.0", unit_of_measurement="kW")
        house = House(tmp_path, hass.table, source)
        with house.running():
            await until(house.alerts)
        hass.set("sensor.heater", "2.2", unit_of_measurement="kW")
        hass.stop()
        hass.start()
        hass.run("hass.set_state(type(hass.state).starting)")
        with house.running():
            await until(lambda: house.processor.faults)
            hass.set("sensor.heater", "2.1", unit_of_measurement="kW")
            hass.run("hass.set_state(type(hass.state).running)")
            await house.expect_caught_up()
    assert house.states() == [("heater", "active")]


async def test_a_region_gets_its_week_once_a_mistyped_entity_is_put_right(tmp_path):
    now = time.time()
    with RealHass(tmp_path / "hass") as hass:
        hass.fill(
            [("binary_sensor.loft", "on", now - DAY), ("binary_sensor.loft", "off", now - HOUR)]
        )
        mistyped = House(tmp_path, hass.table, '{entity = "binary_sensor.lfot", region = "loft"}')
        with mistyped.running():
            await until(lambda: mistyped.processor.faults)
        house = House(tmp_path, hass.table, switch("loft"))
        house.records = mistyped.records
        with house.running():
            await house.expect_caught_up()
    assert house.processor.engine.stats.alerts == 2
    assert house.states() == []
