import time

import pytest

from tests.live import until
from tests.unflapd.notify.bench import alert, table
from unflapd.engine import Availability, Forgotten, State
from unflapd.notify import alertmanager as module


def target(server, *lines):
    return table(server.url, 'kind = "alertmanager"', *lines)


def regions(server):
    return sorted(each["labels"].get("region", "") for each in server.firing())


def waiting(bench):
    (own,) = bench.notifications.targets.values()
    return sum(backlog.waiting for backlog in own.backlogs)


async def test_an_episode_is_one_alert_from_onset_to_clearing(bench, alertmanager):
    onset = alert("washer", "washing", reason="over 8 W")
    labels = {"alertname": "unflap", "region": "washer", "episode": onset.id}
    async with bench.running(target(alertmanager)):
        bench.tell(onset)
        await until(lambda: alertmanager.passed_on("firing") == [labels])
        await until(lambda: not waiting(bench))
        (firing,) = alertmanager.firing()
        assert firing["annotations"]["description"] == "washer is washing: over 8 W."
        bench.tell(alert("washer", "spinning", onset.id))
        await until(lambda: alertmanager.firing()[0]["annotations"]["state"] == "spinning")
        assert len(alertmanager.firing()) == 1
    async with bench.running(target(alertmanager)):
        bench.tell(alert("washer", "idle", onset.id))
        await until(lambda: alertmanager.passed_on("resolved") == [labels] and not bench.kept)


async def test_an_episode_that_ends_right_after_a_restart_is_resolved(bench, alertmanager):
    onset = alert()
    async with bench.running(target(alertmanager)):
        bench.tell(onset)
        await until(lambda: alertmanager.passed_on("firing") and not waiting(bench))
        bench.commit()
    async with bench.running(target(alertmanager)):
        bench.tell(alert("hall", "idle", onset.id))
        await until(lambda: alertmanager.passed_on("resolved"))


async def test_an_alertmanager_that_has_forgotten_hears_it_again(bench, alertmanager, monkeypatch):
    monkeypatch.setattr(module, "RENEWAL", 0.1)
    async with bench.running(target(alertmanager)):
        bench.tell(alert())
        await until(alertmanager.firing)
        alertmanager.stop()
        alertmanager.start()
        await until(lambda: regions(alertmanager) == ["hall"])


async def test_episodes_that_it_missed_still_reach_its_receiver(bench, alertmanager, monkeypatch):
    monkeypatch.setattr(module, "_MOST_UNHEARD", 2)
    async with bench.running(target(alertmanager)):
        for region in "abcde":
            onset = alert(region, time=time.time() - 3600)
            bench.tell(onset, alert(region, "idle", onset.id, time=time.time() - 1800))
        await until(lambda: len(alertmanager.passed_on("firing")) == 3 and not bench.kept)
    assert regions(alertmanager) == ["", "a", "b"]
    summaries = [each["annotations"]["summary"] for each in alertmanager.firing()]
    assert "3 more episodes ended while Alertmanager was out of reach" in summaries


async def test_a_muted_episode_fires_once_the_mute_is_over(bench, alertmanager):
    onset = alert("quiet", muted=True)
    async with bench.running(target(alertmanager)):
        bench.tell(onset, alert("loud"))
        await until(lambda: regions(alertmanager) == ["loud"])
        bench.tell(State("quiet", "active", onset.time, onset.id))
        await until(lambda: regions(alertmanager) == ["loud", "quiet"])


@pytest.mark.parametrize("ending", [Availability("hall", True), Forgotten("hall")], ids=repr)
async def test_an_offline_region_is_an_alert_of_its_own(bench, alertmanager, ending):
    async with bench.running(target(alertmanager, 'offline_after = "10ms"')):
        bench.tell(Availability("hall", False))
        (labels,) = await until(lambda: alertmanager.passed_on("firing"))
        assert (labels["alertname"], labels["region"]) == ("unflap_offline", "hall")
        bench.tell(ending)
        await until(lambda: not alertmanager.firing() and not bench.kept)
