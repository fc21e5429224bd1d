"""One sensor that is heard on several topics is one input."""

import pytest

from tests.unflapd.engine.bench import Bench, source
from unflap import InputError

GATEWAYS = {"topic": "+/ble/shed", "one_input": True}
TWO_TOPICS = {"topic": "east/ble/shed", "also_topic": "west/ble/shed"}


def shed(**settings):
    return Bench(source(region="shed", off_after="1s", **settings))


@pytest.mark.parametrize("settings", [GATEWAYS, TWO_TOPICS])
def test_the_latest_message_wins_also_after_a_restart(settings):
    bench = shed(**settings)
    bench.send("ON", topic="east/ble/shed").send("ON", topic="west/ble/shed").restart()
    assert bench.send("OFF", topic="west/ble/shed").wait(5).alerts == ["active", "idle"]


def test_without_it_each_topic_is_an_input():
    bench = shed(topic="+/ble/shed")
    bench.send("ON", topic="east/ble/shed").send("ON", topic="west/ble/shed")
    assert bench.send("OFF", topic="west/ble/shed").wait(5).alerts == ["active"]


@pytest.mark.parametrize(
    "settings", [{"topic": "a", "one_input": True}, {"topic": "a/+", "also_topic": "b"}]
)
def test_a_setting_that_could_not_work_is_refused(settings):
    with pytest.raises(InputError, match=r"one_input|also_topic"):
        shed(**settings)


def test_an_entitys_number_that_is_restated_is_no_second_sample():
    bench = Bench(source(entity="sensor.heater", threshold=100))
    bench.send({"state": 0}, {"state": 500}, {"state": 500}, topic="sensor.heater")
    assert bench.wait(30).alerts == []
    assert bench.wait(40).alerts == ["active"]
