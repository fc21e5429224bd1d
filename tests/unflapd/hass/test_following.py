"""A processor with no broker follows a real Home Assistant."""

import asyncio
import contextlib
import json
import time

import pytest

from tests.live import until
from tests.unflapd.hass.real import RealHass
from unflapd.config import load_config
from unflapd.engine import Alert, Engine
from unflapd.hass import catching_up
from unflapd.hass.client import Client, CommandError
from unflapd.hass.link import Link
from unflapd.hass.recorded import Recorded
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
        with contextlib.closing(Link(processor)):
            processor.restore(self.records, [], time.time())
            yield
        self.records |= processor.checkpoint().records

    def alerts(self):
        return [event for event in self.events if type(event) is Alert]

    def states(self):
        return [(alert.region, alert.state) for alert in self.alerts()]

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

    async def render_slow_clock(client, template, **variables):
        return await render(client, template, **variables) - HOUR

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
    """The washer rests when the power fails, and is running again when all is back."""
    now = time.time()
    with RealHass(tmp_path / "hass") as hass:
        entity = "binary_sensor.washer"
        hass.fill([(entity, "on", now - 3 * HOUR), (entity, "off", now - 2 * HOUR)])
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


async def test_a_recorder_that_fails_does_not_keep_the_present_away(hass, tmp_path, monkeypatch):
    async def refuse(*_, **__):
        raise CommandError("history/history_during_period", "unknown_error", "Unknown error")

    monkeypatch.setattr(Recorded, "_query", refuse)
    hass.set("sensor.tank", "17.5", level="high")
    select = "state > `10` && level == 'high'"
    source = f'{{entity = "sensor.tank", select = "{select}", on_after = "0s"}}'
    house = House(tmp_path, hass.table, source)
    with house.running():
        await until(house.alerts)
    assert house.states() == [("tank", "active")]
