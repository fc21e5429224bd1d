import pytest

from tests.unflapd.history.house import House


@pytest.fixture
def houses(tmp_path, monkeypatch):
    # Simulated days come faster than they are written, and the page would not wait for them.
    monkeypatch.setattr("unflapd.web.past._WRITER_WAIT", 120)
    made = []

    def make(*settings, **options):
        made.append(House(tmp_path, *settings, **options))
        return made[-1]

    yield make
    for house in made:
        house.recorder.writer.close(patience=None)


@pytest.fixture
def washer(houses):
    """A blip of 25 s at 600, and a wash from 1,200 to 4,800 with a pause of 4 min in it."""
    house = houses().hold("plug", 1, 600).hold("plug", 300, 25).hold("plug", 1, 575)
    house.hold("plug", 2000, 1800).hold("plug", 3, 240).hold("plug", 400, 1560)
    return house.hold("plug", 1, 5000)
