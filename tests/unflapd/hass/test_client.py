import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.ports import free_port
from unflapd.config.schema import Hass
from unflapd.hass.client import CommandRefusedError, HassError, TokenRefusedError, connect


@pytest.mark.slow
async def test_commands_are_answered_or_refused(hass):
    hass.run("""
        entry = await add_entry("zha")
        device = devices.async_get_or_create(
            config_entry_id=entry.entry_id, identifiers={("zha", "1")}, name="Lamp"
        )
        devices.async_update_device(device.id, area_id=areas.async_create("Hall").id)
        entities.async_get_or_create("light", "zha", "1", device_id=device.id, config_entry=entry)
    """)
    async with connect(hass.settings) as client:
        with pytest.raises(CommandRefusedError) as refusal:
            await client.call("no/such_command")
        assert refusal.value.code == "unknown_command"
        (area,) = await client.call("config/area_registry/list")
        (device,) = await client.call("config/device_registry/list")
        (entity,) = await client.call("config/entity_registry/list")
    assert (entity["device_id"], device["area_id"]) == (device["id"], area["area_id"])


@pytest.mark.slow
async def test_a_whole_url_and_a_token_in_the_environment_serve_an_app(hass, monkeypatch):
    settings = Hass(url=f"ws://127.0.0.1:{hass.port}/api/websocket", token_env="SUPERVISOR_TOKEN")
    monkeypatch.setenv("SUPERVISOR_TOKEN", hass.token)
    async with connect(settings) as client:
        assert "recorder" in (await client.call("get_config"))["components"]

    monkeypatch.setenv("SUPERVISOR_TOKEN", "mistyped")
    with pytest.raises(TokenRefusedError) as refusal:
        async with connect(settings):
            pass
    assert "mistyped" not in str(refusal.value)


async def test_an_address_at_which_nothing_listens_is_named(monkeypatch):
    monkeypatch.setenv("UNFLAP_HASS_TOKEN", "any")
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(HassError, match=f"cannot reach Home Assistant at {url}"):
        async with connect(Hass(url=url)):
            pass


async def test_a_proxy_without_home_assistant_behind_it_is_no_wrong_address(monkeypatch):
    async def answer(request):
        return web.Response(status=502)

    monkeypatch.setenv("UNFLAP_HASS_TOKEN", "any")
    async with RawTestServer(answer) as proxy:
        with pytest.raises(HassError, match=r"cannot reach Home Assistant at .*: HTTP 502"):
            async with connect(Hass(url=f"http://127.0.0.1:{proxy.port}")):
                pass
