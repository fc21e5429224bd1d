import shutil
import subprocess

import pytest

from tests.brokers import require
from tests.unflapd.app.stand_in import Supervisor
from tests.unflapd.hass.real import RealHass
from tests.unflapd.web.conftest import browse  # noqa: F401

# Run in Home Assistant.
SET_UP = """
from homeassistant.setup import async_setup_component
assert await async_setup_component(hass, "persistent_notification", {})

async def add_motion_sensor(room):
    entry = await add_entry("zha")
    device = devices.async_get_or_create(
        config_entry_id=entry.entry_id, identifiers={("zha", room)}, name="Motion sensor"
    )
    devices.async_update_device(device.id, area_id=areas.async_get_or_create(room).id)
    entities.async_get_or_create(
        "binary_sensor", "zha", room, device_id=device.id, suggested_object_id=room
    )
"""


@pytest.fixture(scope="package")
def hass(tmp_path_factory):
    with RealHass(tmp_path_factory.mktemp("hass")) as running:
        running.run(SET_UP)
        yield running


@pytest.fixture
async def supervisor(tmp_path, hass):
    async with Supervisor(tmp_path / "app", hass) as running:
        yield running
    assert "Traceback" not in running.log, running.log
    assert running.token not in running.log


@pytest.fixture
def guarded(mosquitto, tmp_path):
    """A Mosquitto that takes only logins, as its app does. `set_password` restarts it."""
    tool = require(shutil.which("mosquitto_passwd"), "mosquitto_passwd")
    passwords = tmp_path / "passwords"

    def write(password):
        passwords.unlink(missing_ok=True)
        subprocess.run([tool, "-b", "-c", passwords, "addons", password], check=True)

    def set_password(password):
        broker.stop()
        write(password)
        broker.start()

    write("first secret")
    broker = mosquitto(f"password_file {passwords}", anonymous=False)
    broker.set_password = set_password
    return broker
