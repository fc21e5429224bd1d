import pytest

from tests.unflapd.hass.real import RealHass


@pytest.fixture(scope="package")
def hass(tmp_path_factory):
    """One for all tests, since it is slow to start. Each test uses entities of its own."""
    with RealHass(tmp_path_factory.mktemp("hass")) as running:
        yield running
